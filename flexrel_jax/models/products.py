"""Matrix products that are as exact as their type says, and as fast as it allows, on every kind of device."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

_FEWEST_FAST_COLUMNS = 64  # XLA's CPU backend may refuse to run a smaller bfloat16 product


def product(axes: str, left: Array, right: Array, result_type: DTypeLike | None = None) -> Array:
    """Multiplies two arrays of one type, as `jnp.einsum` does. The result has their type, unless another is given."""
    result_type = result_type or left.dtype
    if left.dtype != jnp.float32 and not compiling_for_cpu():
        return jnp.einsum(axes, left, right, preferred_element_type=result_type)
    # By default a TPU rounds float32 factors to bfloat16, and a GPU to 10 bits.
    in_float32 = jnp.einsum(axes, left.astype(jnp.float32), right.astype(jnp.float32), precision="highest")
    return in_float32.astype(result_type)


def times_kernel(
    x: Float[Array, "rows inputs"], kernel: Float[Array, "inputs outputs"]
) -> Float[Array, "rows outputs"]:
    """The product of a dense layer, which is where a model spends its time."""
    if x.dtype == jnp.bfloat16 and min(kernel.shape) >= _FEWEST_FAST_COLUMNS and compiling_for_cpu():
        return _with_bfloat16_instructions(x, kernel)
    return product("ri,io->ro", x, kernel)


def compiling_for_cpu() -> bool:
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty:
        return jax.default_backend() == "cpu"
    return mesh.abstract_device is not None and mesh.abstract_device.device_kind == "cpu"


def _summed_in_float32(axes: str, left: Array, right: Array) -> Array:
    """The one form of product for which XLA uses a CPU's bfloat16 instructions, which are over twice as fast."""
    return jnp.einsum(axes, left, right, preferred_element_type=jnp.float32).astype(left.dtype)


@jax.custom_vjp
def _with_bfloat16_instructions(x: Array, kernel: Array) -> Array:
    """Has a gradient of its own, since JAX's would have a float32 factor, and so would not use them."""
    return _summed_in_float32("ri,io->ro", x, kernel)


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return _summed_in_float32("ri,io->ro", x, kernel), (x, kernel)


def _backward(factors: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = factors
    return _summed_in_float32("ro,io->ri", cotangent, kernel), product("ri,ro->io", x, cotangent)


_with_bfloat16_instructions.defvjp(_forward, _backward)
