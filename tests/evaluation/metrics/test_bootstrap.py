import numpy as np
import pytest

from flexrel_jax.evaluation.metrics.bootstrap import mean_estimates


@pytest.mark.quick
def test_the_interval_of_a_mean_is_about_two_standard_errors():
    values = np.random.default_rng(0).normal(size=400)
    value, low, high = mean_estimates({"x": values})["x"]
    assert value == pytest.approx(values.mean()) and high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
