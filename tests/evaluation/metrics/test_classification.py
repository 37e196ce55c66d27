import numpy as np
import pytest

from flexrel_jax.evaluation.metrics.classification import classification_metrics


@pytest.mark.quick
def test_classification_metrics_on_a_worked_example():
    scores = np.array([[0.9, 0.1, 0], [0.4, 0.6, 0], [0.7, 0.3, 0], [0.45, 0.55, 0]])
    estimates = classification_metrics(scores, np.array([0, 0, 0, 1]), np.arange(4))
    found = {name: estimate.value for name, estimate in estimates.items()}
    assert found == pytest.approx({"top1": 3 / 4, "mean_class": (2 / 3 + 1) / 2, "map": ((2 + 3 / 4) / 3 + 1 / 2) / 2})
