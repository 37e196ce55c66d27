import jax
import jax.numpy as jnp
import numpy as np
import pytest

from flexrel_jax.models.products import times_kernel

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 64, 64), (70, 128, 64), (5, 8, 3)])
def test_bfloat16_gives_float32s_result_and_gradients_but_for_rounding(rows, inputs, outputs):
    rng = np.random.default_rng(0)
    x, kernel, cotangent = (rng.normal(size=shape) for shape in [(rows, inputs), (inputs, outputs), (rows, outputs)])

    @jax.jit
    def with_gradients(x, kernel, cotangent):
        result, pull_back = jax.vjp(times_kernel, x, kernel)
        return result, *pull_back(cotangent)

    found = with_gradients(*(jnp.asarray(array, jnp.bfloat16) for array in (x, kernel, cotangent)))
    for array, expected in zip(found, (x @ kernel, cotangent @ kernel.T, x.T @ cotangent), strict=True):
        assert array.dtype == jnp.bfloat16
        assert np.linalg.norm(np.float32(array) - expected) < 0.01 * np.linalg.norm(expected)
