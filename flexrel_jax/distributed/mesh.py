"""Arranges devices as replica x FSDP x tensor, and places weights and batches on them."""

import contextlib
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import humanize
import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from flexrel_jax.config.schema import MeshConfig
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.models.axes import BATCH_AXES, MESH_AXES, partition_spec
from flexrel_jax.models.config import ComputeConfig, ModelConfig
from flexrel_jax.models.weights import Weights

logger = logging.getLogger(__name__)

_MAX_DEFAULT_FSDP = 16  # cuts the full model's state to 0.4 GB a chip, and keeps each gather on a short ring
_LARGE_ARRAY_BYTES = 4 * 2**20
_IMAGES_PER_ACCELERATOR = 16
_BYTES_FOR_A_CALL = 3 * 2**30  # on each device: a 16 GB chip also holds the weights, and perhaps a run's state

AnyMesh = Mesh | AbstractMesh  # an abstract one has no devices, and stands for accelerators


class MeshShape(NamedTuple):
    """The number of devices along each axis."""

    replica: int
    fsdp: int
    tensor: int


def mesh_shape(config: MeshConfig, model: ModelConfig, devices: int, slices: int = 1) -> MeshShape:
    """Chooses the sizes that the config leaves at 0, so that the mesh takes every device."""
    if config.fsdp:
        fsdp = config.fsdp
    elif config.replica:
        fsdp = devices // (config.replica * config.tensor)
    else:
        room_in_a_slice = max(1, devices // slices // config.tensor)
        fsdp = math.gcd(room_in_a_slice, _MAX_DEFAULT_FSDP, model.encoder.size.width, model.decoder.width)
    replica = config.replica or devices // (fsdp * config.tensor)
    shape = MeshShape(replica, fsdp, config.tensor)
    if math.prod(shape) != devices:
        asked = f"replica={config.replica}, fsdp={config.fsdp}, tensor={config.tensor}"
        raise InputError(
            f"The mesh ({asked}) does not multiply to the {devices} device(s). An axis of 0 takes the rest."
        )
    return shape


def build_mesh(config: MeshConfig, model: ModelConfig, devices: Sequence[Any]) -> Mesh:
    """Arranges all of a job's devices for training.

    Replicas span slices (on GPUs, hosts), so that only the gradient sum crosses the slow links.
    """
    slices = len({getattr(device, "slice_index", 0) for device in devices})
    shape = mesh_shape(config, model, len(devices), slices)
    if slices == 1:
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    elif shape.replica % slices == 0:
        within_a_slice = shape._replace(replica=shape.replica // slices)
        across_slices = MeshShape(replica=slices, fsdp=1, tensor=1)
        grid = mesh_utils.create_hybrid_device_mesh(
            within_a_slice, across_slices, devices, allow_split_physical_axes=True
        )
    elif devices[0].platform == "tpu":
        raise InputError(f"mesh.replica must be a multiple of the {slices} slices, not {shape.replica}.")
    else:
        grid = np.array(devices).reshape(shape)
    return _named_mesh(grid)


def local_mesh() -> Mesh:
    """Arranges this process's devices as replicas, for work that hosts do independently."""
    return replica_mesh(jax.local_devices())


def replica_mesh(devices: Sequence[Any]) -> Mesh:
    return _named_mesh(np.array(devices).reshape(-1, 1, 1))


def _named_mesh(grid: np.ndarray) -> Mesh:
    return Mesh(grid, MESH_AXES, axis_types=(AxisType.Auto,) * len(MESH_AXES))


def abstract_mesh(shape: MeshShape) -> AbstractMesh:
    """Describes accelerators that are not here. A program can be traced and lowered for them, and not compiled."""
    return AbstractMesh(tuple(shape), MESH_AXES, axis_types=(AxisType.Auto,) * len(MESH_AXES))


def tracing_for(mesh: AnyMesh) -> contextlib.AbstractContextManager[Any]:
    """Tells the model, within a `with` block, which mesh it is traced for, so that it pins its activations there."""
    return jax.sharding.use_abstract_mesh(mesh.abstract_mesh)


def is_cpu(mesh: AnyMesh) -> bool:
    return isinstance(mesh, Mesh) and mesh.devices.flat[0].platform == "cpu"


def bytes_for_a_call(mesh: AnyMesh) -> int:
    """Returns the working memory that inference may plan to use on each device. A CPU's devices share theirs."""
    return _BYTES_FOR_A_CALL // mesh.size if is_cpu(mesh) else _BYTES_FOR_A_CALL


def images_at_once(mesh: AnyMesh, bytes_per_image: int, most_per_device: int = 0) -> int:
    """Returns a batch size for inference that fits. Unless told otherwise a CPU takes one, as it gains nothing."""
    wanted = most_per_device or (1 if is_cpu(mesh) else _IMAGES_PER_ACCELERATOR)
    fitting = max(1, bytes_for_a_call(mesh) // bytes_per_image)
    return mesh.size * min(wanted, fitting)


def compute_for(compute: ComputeConfig, mesh: AnyMesh) -> ComputeConfig:
    """Replaces each "auto" in the settings by the choice for the mesh's hardware."""
    if isinstance(mesh, AbstractMesh):
        return compute.resolve("tpu")
    device = mesh.devices.flat[0]
    capability = str(getattr(device, "compute_capability", ""))  # "9.0" on NVIDIA, "gfx942" on AMD
    nvidia_capability = float(capability) if capability[:1].isdigit() else 0.0
    return compute.resolve(device.platform, nvidia_capability)


def replicated(mesh: AnyMesh) -> NamedSharding:
    """Returns the sharding that puts a whole copy on every device."""
    return NamedSharding(mesh, PartitionSpec())


def by_batch(mesh: AnyMesh) -> NamedSharding:
    """Returns the sharding that splits an array's first axis, its rows, among the devices."""
    return NamedSharding(mesh, PartitionSpec(BATCH_AXES))


def batch_shards(mesh: AnyMesh) -> int:
    """Returns the number of parts that `by_batch` splits a batch into."""
    return math.prod(mesh.shape[axis] for axis in BATCH_AXES)


def local_rows(mesh: Mesh, batch_size: int) -> list[int]:
    """Returns the rows of the global batch that are on this process's devices."""
    rows: set[int] = set()  # devices along the tensor axis hold the same rows
    for index in by_batch(mesh).addressable_devices_indices_map((batch_size,)).values():
        if index:
            (row_slice,) = index
            rows.update(range(batch_size)[row_slice])
    return sorted(rows)


def sharded_shapes(described: Mapping[str, nn.Partitioned], mesh: AnyMesh) -> dict[str, jax.ShapeDtypeStruct]:
    """Gives each weight its shape and its sharding, from the logical axes that the model declares for it."""
    shapes = {}
    for name, weight in described.items():
        spec = partition_spec(weight.names, weight.value.shape, dict(mesh.shape))
        shapes[name] = jax.ShapeDtypeStruct(weight.value.shape, weight.value.dtype, sharding=NamedSharding(mesh, spec))
    shards_weights = mesh.size > mesh.shape["replica"]
    if shards_weights:
        _warn_of_large_replicated_weights(shapes, mesh)
    return shapes


def _warn_of_large_replicated_weights(shapes: Mapping[str, jax.ShapeDtypeStruct], mesh: AnyMesh) -> None:
    lines = []
    for name, weight in shapes.items():
        size = weight.size * weight.dtype.itemsize
        if weight.sharding.is_fully_replicated and size >= _LARGE_ARRAY_BYTES:
            lines.append(f"{name} {weight.shape}: {humanize.naturalsize(size)}")
    if lines:
        logger.warning(
            "Left replicated, as the mesh %s divides none of their axes:\n  %s", dict(mesh.shape), "\n  ".join(lines)
        )


def place(array: np.ndarray, sharding: jax.sharding.Sharding) -> jax.Array:
    """Sends each device only its part of an array that every host holds."""
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def replicate(weights: Weights, mesh: Mesh) -> Weights:
    """Gives every device of every process a copy of weights that every host holds."""
    return {name: place(array, replicated(mesh)) for name, array in weights.items()}


def to_host(weights: Weights) -> Weights:
    """Gives every process whole NumPy copies. They are gathered one at a time, to spare the devices' memory."""
    return {name: _gather(array) for name, array in weights.items()}


def _gather(array: jax.Array) -> np.ndarray:
    if array.is_fully_addressable:
        return np.array(array)
    assert isinstance(array.sharding, NamedSharding)
    on_every_device = jax.device_put(array, NamedSharding(array.sharding.mesh, PartitionSpec()))
    return np.array(on_every_device.addressable_data(0))
