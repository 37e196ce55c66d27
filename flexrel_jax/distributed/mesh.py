"""Arranges devices as replica x FSDP x tensor, and places weights and batches on them."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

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


def mesh_shape(config: MeshConfig, model: ModelConfig, devices: int, slices: int = 1) -> tuple[int, int, int]:
    fsdp = config.fsdp
    if not fsdp and config.replica:
        fsdp = devices // (config.replica * config.tensor)
    elif not fsdp:
        room = max(1, devices // slices // config.tensor)
        fsdp = math.gcd(room, _MAX_DEFAULT_FSDP, model.encoder.size.width, model.decoder.width)
    shape = (config.replica or devices // max(1, fsdp * config.tensor), fsdp, config.tensor)
    if math.prod(shape) != devices:
        asked = f"replica={config.replica}, fsdp={config.fsdp}, tensor={config.tensor}"
        raise InputError(
            f"The mesh ({asked}) does not multiply to the {devices} device(s). An axis of 0 takes the rest."
        )
    return shape


def build_mesh(config: MeshConfig, model: ModelConfig, devices: Sequence[Any]) -> Mesh:
    """Replicas span slices (on GPUs, hosts), so that only the gradient sum crosses the slow links."""
    slices = len({getattr(device, "slice_index", 0) for device in devices})
    replica, fsdp, tensor = shape = mesh_shape(config, model, len(devices), slices)
    if slices > 1 and replica % slices == 0:
        within = (replica // slices, fsdp, tensor)
        grid = mesh_utils.create_hybrid_device_mesh(within, (slices, 1, 1), devices, allow_split_physical_axes=True)
    elif slices > 1 and devices[0].platform == "tpu":
        raise InputError(f"mesh.replica must be a multiple of the {slices} slices, not {replica}.")
    elif slices > 1:
        grid = np.array(devices).reshape(shape)
    else:
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    return Mesh(grid, MESH_AXES, axis_types=(AxisType.Auto,) * 3)


def local_mesh() -> Mesh:
    """This process's devices as replicas, for work that hosts do independently."""
    return Mesh(np.array(jax.local_devices()).reshape(-1, 1, 1), MESH_AXES, axis_types=(AxisType.Auto,) * 3)


def images_at_once(mesh: Mesh) -> int:
    """For inference. A CPU gains nothing from a batch."""
    return mesh.size * (1 if mesh.devices.flat[0].platform == "cpu" else 16)


def compute_for(compute: ComputeConfig, mesh: Mesh) -> ComputeConfig:
    device = mesh.devices.flat[0]
    capability = str(getattr(device, "compute_capability", ""))  # "9.0" on NVIDIA, "gfx942" on AMD
    return compute.resolve(device.platform, float(capability) if capability[:1].isdigit() else 0.0)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_batch(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(BATCH_AXES))


def batch_shards(mesh: Mesh) -> int:
    return math.prod(mesh.shape[axis] for axis in BATCH_AXES)


def local_rows(mesh: Mesh, batch_size: int) -> list[int]:
    """The rows of the global batch that are on this process's devices."""
    indices = by_batch(mesh).addressable_devices_indices_map((batch_size,)).values()
    return sorted({row for index in indices if index for row in range(batch_size)[index[0]]})


def sharded_shapes(described: Mapping[str, nn.Partitioned], mesh: Mesh) -> dict[str, jax.ShapeDtypeStruct]:
    """Each weight's shape and sharding. Warns of large ones that a sharded mesh leaves whole on every device."""
    shapes, whole = {}, []
    for name, weight in described.items():
        sharding = NamedSharding(mesh, partition_spec(weight.names, weight.value.shape, dict(mesh.shape)))
        shapes[name] = jax.ShapeDtypeStruct(weight.value.shape, weight.value.dtype, sharding=sharding)
        size = weight.value.size * weight.value.dtype.itemsize
        if sharding.is_fully_replicated and size >= _LARGE_ARRAY_BYTES:
            whole.append(f"{name} {weight.value.shape}: {humanize.naturalsize(size)}")
    if whole and mesh.size > mesh.shape["replica"]:
        logger.warning(
            "Left replicated, as the mesh %s divides none of their axes:\n  %s", dict(mesh.shape), "\n  ".join(whole)
        )
    return shapes


def place(array: np.ndarray, sharding: jax.sharding.Sharding) -> jax.Array:
    """Sends each device only its own part of an array that every host holds."""
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def to_host(weights: Weights) -> Weights:
    """Whole NumPy copies on every process, gathered one at a time to spare the devices' memory."""

    def fetch(array: jax.Array) -> np.ndarray:
        if not array.is_fully_addressable:
            assert isinstance(array.sharding, NamedSharding)
            array = jax.device_put(array, NamedSharding(array.sharding.mesh, PartitionSpec())).addressable_data(0)
        return np.array(array)

    return {name: fetch(array) for name, array in weights.items()}
