"""Matrix products in the forms that XLA runs fastest."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array


def dense_product(x: Array, kernel: Array, axes: tuple[tuple[Sequence[int], ...], ...], **options: Any) -> Array:
    """Does a dense layer's `dot_general` as a product of two matrices.

    With more axes, XLA's CPU backend copies activations into transposed layouts for the gradient.
    """
    summed = len(axes[0][0])
    size = math.prod(kernel.shape[:summed])
    left = x.reshape(-1, size)
    right = kernel.reshape(size, -1)
    product = _bfloat16_product(left, right) if x.dtype == jnp.bfloat16 else jnp.matmul(left, right, **options)
    return product.reshape(*x.shape[:-summed], *kernel.shape[summed:])


def _summed_in_float32(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, preferred_element_type=jnp.float32).astype(left.dtype)


@jax.custom_vjp
def _bfloat16_product(left: Array, right: Array) -> Array:
    """XLA uses a CPU's bfloat16 instructions only for two bfloat16 inputs and a float32 result.

    JAX's own gradient of such a product has a float32 input, so the gradient is written out too.
    """
    return _summed_in_float32(left, right)


def _forward(left: Array, right: Array) -> tuple[Array, tuple[Array, Array]]:
    return _summed_in_float32(left, right), (left, right)


def _backward(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    left, right = inputs
    return _summed_in_float32(cotangent, right.T), _summed_in_float32(left.T, cotangent)


_bfloat16_product.defvjp(_forward, _backward)
