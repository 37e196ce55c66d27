import numpy as np
import pytest

from flexrel_jax.evaluation.metrics.classification import classification_metrics
from flexrel_jax.evaluation.metrics.retrieval import nearest_other


def test_classification_metrics_on_a_worked_example():
    scores = np.array([[0.9, 0.1, 0], [0.4, 0.6, 0], [0.7, 0.3, 0], [0.45, 0.55, 0]])
    found = classification_metrics(scores, np.array([0, 0, 0, 1]))
    assert found == pytest.approx({"top1": 3 / 4, "mean_class": (2 / 3 + 1) / 2, "map": ((2 + 3 / 4) / 3 + 1 / 2) / 2})


def test_the_query_is_excluded_by_id_even_among_ties():
    assert nearest_other(np.ones((3, 2)), ["a", "a", "b"]).tolist() == [2, 2, 0]
