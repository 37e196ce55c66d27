"""Logical axis names. Every weight declares them where it is created, and they alone decide its sharding."""

from collections.abc import Callable

import flax.linen as nn
import jax
from jax.sharding import PartitionSpec

REPLICA, FSDP, TENSOR = MESH_AXES = ("replica", "fsdp", "tensor")
BATCH_AXES = (REPLICA, FSDP)

# Names that are not here ("layers", "head_size" ...) are replicated.
MESH_AXIS_OF: dict[str | None, str | tuple[str, ...]] = {
    "batch": BATCH_AXES,
    "width": FSDP,
    "heads": TENSOR,
    "mlp": TENSOR,
    "vocab": TENSOR,
}

Axes = tuple[str | None, ...]


def named(initializer: Callable[..., jax.Array], *axes: str | None) -> Callable[..., jax.Array]:
    """An initializer whose result carries its logical axes."""
    return nn.with_logical_partitioning(initializer, axes)  # type: ignore[return-value]


def partition_spec(axes: Axes, shape: tuple[int, ...], mesh_shape: dict[str, int]) -> PartitionSpec:
    """Splits each axis over its mesh axes, unless they do not divide it."""
    parts = []
    for axis, size in zip(axes, shape, strict=True):
        mesh_axes = MESH_AXIS_OF.get(axis, ())
        ways = 1
        for name in (mesh_axes,) if isinstance(mesh_axes, str) else mesh_axes:
            ways *= mesh_shape[name]
        parts.append(mesh_axes if mesh_axes and size % ways == 0 else None)
    return PartitionSpec(*parts)


def constrain(x: jax.Array, *axes: str | None) -> jax.Array:
    """Pins an activation's sharding, so that FSDP moves the weights and not the batch. Other axes are not split."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty or mesh.size == 1:
        return x
    padded = axes + (None,) * (x.ndim - len(axes))
    return jax.lax.with_sharding_constraint(x, partition_spec(padded, x.shape, dict(mesh.shape)))
