"""Reads a weight file into NumPy arrays. Neither format can hold code."""

import io
import math
import pathlib
import zipfile
from collections.abc import Sequence

import ml_dtypes  # also registers bfloat16 with NumPy, which safetensors looks up by name
import numpy as np
import safetensors
from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_bytes
from flexrel_jax.input_pipeline.support.local_copies import LocalCopies

_ALIGNMENT = 64  # bytes
_SAFETENSORS_FLOATS = ("F64", "F32", "F16", "BF16")


def read_safetensors(path: epath.Path) -> dict[str, np.ndarray]:
    """Reads a file's floating-point tensors as float32. The others are index buffers, not weights."""
    return {name: array.astype(np.float32, copy=False) for name, array in read_stored_tensors(path).items()}


def read_stored_tensors(path: epath.Path) -> dict[str, np.ndarray]:
    """Like `read_safetensors`, but leaves each in its stored type, for a caller that will copy them anyway."""
    try:
        return LocalCopies().open(str(path), _read_floats)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path}: not a safetensors file: {error}.") from error


def _read_floats(path: pathlib.Path) -> dict[str, np.ndarray]:
    with safetensors.safe_open(path, "numpy") as file:
        names = [name for name in file.offset_keys() if file.get_slice(name).get_dtype() in _SAFETENSORS_FLOATS]
        return {name: file.get_tensor(name) for name in names}


def stack_float32(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Stacks arrays in float32, at an address that JAX on a CPU can use as it is. It would copy any other."""
    shape = (len(arrays), *arrays[0].shape)
    size = math.prod(shape) * np.float32().itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return np.stack(arrays, out=memory[start : start + size].view(np.float32).reshape(shape), casting="unsafe")


def read_npz(path: epath.Path) -> dict[str, np.ndarray]:
    """Reads every array of an `.npz` file, in the type that it was stored in."""
    try:
        arrays = dict(np.lib.npyio.NpzFile(io.BytesIO(read_bytes(path)), allow_pickle=False))
    except (ValueError, zipfile.BadZipFile, EOFError) as error:
        raise InputError(f"{path}: not an .npz file of plain arrays: {error}.") from error
    # NumPy stores bfloat16 as two untyped bytes.
    return {name: array.view(ml_dtypes.bfloat16) if array.dtype == "V2" else array for name, array in arrays.items()}
