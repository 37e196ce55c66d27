import jax
import jax.numpy as jnp
import numpy as np
import pytest

from flexrel_jax.models.products import dense_product

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.02)])
def test_the_product_and_its_gradients_are_dot_generals(dtype, tolerance):
    rng = np.random.default_rng(0)
    x = jnp.asarray(rng.normal(size=(2, 3, 4, 5)), dtype)
    kernel = jnp.asarray(rng.normal(size=(4, 5, 6, 2)), dtype)
    cotangent = jnp.asarray(rng.normal(size=(2, 3, 6, 2)), dtype)
    axes = (((2, 3), (0, 1)), ((), ()))

    def results(product):
        value, pull_back = jax.vjp(lambda x, kernel: product(x, kernel, axes), x, kernel)
        return [np.float32(array) for array in (value, *pull_back(cotangent))]

    for ours, expected in zip(results(dense_product), results(jax.lax.dot_general), strict=True):
        np.testing.assert_allclose(ours, expected, atol=tolerance, rtol=tolerance)
