"""Reads a weight file into NumPy arrays. Neither format can hold code."""

import io
import zipfile

import ml_dtypes  # also registers bfloat16 with NumPy, which safetensors looks up by name
import numpy as np
import safetensors
from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_bytes

_SAFETENSORS_FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


def read_safetensors(path: epath.Path) -> dict[str, np.ndarray]:
    """Reads a file's floating-point tensors as float32. The others are index buffers, not weights."""
    try:
        tensors = safetensors.deserialize(read_bytes(path))
    except safetensors.SafetensorError as error:
        raise InputError(f"{path}: not a safetensors file: {error}.") from error
    arrays = {}
    for name, tensor in tensors:
        if tensor["dtype"] in _SAFETENSORS_FLOATS:
            values = np.frombuffer(tensor["data"], _SAFETENSORS_FLOATS[tensor["dtype"]])
            arrays[name] = values.reshape(tensor["shape"]).astype(np.float32, copy=False)
    return arrays


def read_npz(path: epath.Path) -> dict[str, np.ndarray]:
    """Reads every array of an `.npz` file, in the type that it was stored in."""
    try:
        arrays = dict(np.lib.npyio.NpzFile(io.BytesIO(read_bytes(path)), allow_pickle=False))
    except (ValueError, zipfile.BadZipFile, EOFError) as error:
        raise InputError(f"{path}: not an .npz file of plain arrays: {error}.") from error
    # NumPy stores bfloat16 as two untyped bytes.
    return {name: array.view(ml_dtypes.bfloat16) if array.dtype == "V2" else array for name, array in arrays.items()}
