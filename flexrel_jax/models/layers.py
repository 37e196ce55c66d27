"""Linen's basic layers, with logical axes on their float32 weights."""

import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from flexrel_jax.models.axes import Axes, constrain, named
from flexrel_jax.models.products import times_kernel


def _matrix_product(x: Array, kernel: Array, axes: tuple[tuple[Sequence[int], ...], ...], **unused: Any) -> Array:
    """Does a dense layer's `dot_general` as a product of two matrices.

    With more axes, XLA's CPU backend copies activations into transposed layouts for the gradient.
    """
    summed = len(axes[0][0])
    size = math.prod(kernel.shape[:summed])
    flat = times_kernel(x.reshape(-1, size), kernel.reshape(size, -1))
    return flat.reshape(*x.shape[:-summed], *kernel.shape[summed:])


def dense(
    name: str,
    features: int | tuple[int, ...],
    inputs: Axes,
    outputs: Axes,
    dtype: str,
    scale: float = 1.0,
    bias: bool = True,
) -> nn.DenseGeneral:
    """A linear layer from the last `len(inputs)` axes, which starts with `scale` times the usual variance."""
    initializer = nn.initializers.variance_scaling(scale, "fan_in", "uniform")
    return nn.DenseGeneral(
        features,
        axis=tuple(range(-len(inputs), 0)),
        use_bias=bias,
        kernel_init=named(initializer, *inputs, *outputs),
        bias_init=named(nn.initializers.zeros, *outputs),
        dtype=dtype,
        dot_general=_matrix_product,
        name=name,
    )


def layer_norm(name: str, dtype: str, epsilon: float = 1e-6) -> nn.LayerNorm:
    return nn.LayerNorm(
        epsilon,
        dtype=dtype,
        scale_init=named(nn.initializers.ones, "width"),
        bias_init=named(nn.initializers.zeros, "width"),
        name=name,
    )


def rms_norm(name: str, dtype: str, epsilon: float) -> nn.RMSNorm:
    return nn.RMSNorm(epsilon, dtype=dtype, scale_init=named(nn.initializers.ones, "width"), name=name)


class _Table(nn.Embed):
    def __call__(self, inputs: Int[Array, " *ids"]) -> Float[Array, "*ids width"]:
        # Left split by width, the table's gradient makes the compiler gather the whole batch on every device.
        return jnp.take(constrain(self.embedding).astype(self.dtype), inputs, axis=0)


def embedding(name: str, count: int, width: int, axis: str | None, dtype: str, stddev: float = 0.02) -> nn.Embed:
    """A table of `count` vectors. `axis` is the logical name of its rows."""
    return _Table(count, width, dtype, embedding_init=named(nn.initializers.normal(stddev), axis, "width"), name=name)
