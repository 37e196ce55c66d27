"""Arranges devices as replica x FSDP x tensor, and places weights and batches on them."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import humanize
import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from flexrel_jax.config.schema import MeshConfig
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.models.axes import BATCH_AXES, MESH_AXES, partition_spec
from flexrel_jax.models.config import ComputeConfig, ModelConfig
from flexrel_jax.models.weights import Weights

logger = logging.getLogger(__name__)

_MAX_DEFAULT_FSDP = 16  # cuts the full model's state to 0.4 GB a chip, and keeps each gather on a short ring
_LARGE_ARRAY_BYTES = 4 * 2**20
_IMAGES_PER_ACCELERATOR = 16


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
    return _named_mesh(np.array(jax.local_devices()).reshape(-1, 1, 1))


def _named_mesh(grid: np.ndarray) -> Mesh:
    return Mesh(grid, MESH_AXES, axis_types=(AxisType.Auto,) * len(MESH_AXES))


def images_at_once(mesh: Mesh) -> int:
    """Returns the batch size for inference. A CPU gains nothing from a batch."""
    on_cpu = mesh.devices.flat[0].platform == "cpu"
    return mesh.size if on_cpu else mesh.size * _IMAGES_PER_ACCELERATOR


def compute_for(compute: ComputeConfig, mesh: Mesh) -> ComputeConfig:
    """Replaces each "auto" in the settings by the choice for the mesh's hardware."""
    device = mesh.devices.flat[0]
    capability = str(getattr(device, "compute_capability", ""))  # "9.0" on NVIDIA, "gfx942" on AMD
    nvidia_capability = float(capability) if capability[:1].isdigit() else 0.0
    return compute.resolve(device.platform, nvidia_capability)


def replicated(mesh: Mesh) -> NamedSharding:
    """Returns the sharding that puts a whole copy on every device."""
    return NamedSharding(mesh, PartitionSpec())


def by_batch(mesh: Mesh) -> NamedSharding:
    """Returns the sharding that splits an array's first axis, its rows, among the devices."""
    return NamedSharding(mesh, PartitionSpec(BATCH_AXES))


def batch_shards(mesh: Mesh) -> int:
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


def sharded_shapes(described: Mapping[str, nn.Partitioned], mesh: Mesh) -> dict[str, jax.ShapeDtypeStruct]:
    """Gives each weight its shape and its sharding, from the logical axes that the model declares for it."""
    shapes = {}
    for name, weight in described.items():
        spec = partition_spec(weight.names, weight.value.shape, dict(mesh.shape))
        shapes[name] = jax.ShapeDtypeStruct(weight.value.shape, weight.value.dtype, sharding=NamedSharding(mesh, spec))
    shards_weights = mesh.size > mesh.shape["replica"]
    if shards_weights:
        _warn_of_large_replicated_weights(shapes, mesh)
    return shapes


def _warn_of_large_replicated_weights(shapes: Mapping[str, jax.ShapeDtypeStruct], mesh: Mesh) -> None:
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


def to_host(weights: Weights) -> Weights:
    """Gives every process whole NumPy copies. They are gathered one at a time, to spare the devices' memory."""
    return {name: _gather(array) for name, array in weights.items()}


def _gather(array: jax.Array) -> np.ndarray:
    if array.is_fully_addressable:
        return np.array(array)
    assert isinstance(array.sharding, NamedSharding)
    on_every_device = jax.device_put(array, NamedSharding(array.sharding.mesh, PartitionSpec()))
    return np.array(on_every_device.addressable_data(0))
