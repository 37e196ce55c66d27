import numpy as np
import pytest

from flexrel_jax.evaluation.metrics.bootstrap import mean_estimates
from flexrel_jax.evaluation.metrics.classification import classification_metrics
from flexrel_jax.evaluation.metrics.retrieval import retrieve


def test_classification_metrics_on_a_worked_example():
    scores = np.array([[0.9, 0.1, 0], [0.4, 0.6, 0], [0.7, 0.3, 0], [0.45, 0.55, 0]])
    found = classification_metrics(scores, np.array([0, 0, 0, 1]), np.arange(4))
    found = {name: estimate.value for name, estimate in found.items()}
    assert found == pytest.approx({"top1": 3 / 4, "mean_class": (2 / 3 + 1) / 2, "map": ((2 + 3 / 4) / 3 + 1 / 2) / 2})


def test_the_query_is_excluded_by_id_even_among_ties():
    found = retrieve(np.ones((3, 2)), ["a", "a", "b"], np.arange(3), [[0, 1]] * 3, np.ones(3, bool))
    assert found.top.tolist() == [2, 2, 0] and np.isnan(found.hit[:2]).all()


def test_a_distractor_costs_recall_and_precision():
    embeddings = np.array([[1, 0], [0.9, 0], [0.8, 0], [0.7, 0], [0.6, 0]])
    found = retrieve(embeddings, list("abcde"), np.array([0]), [[0, 2, 4]], np.array([True, False, True, True, True]))
    assert [own[0] for own in found] == [1, 2, 0, (1 / 2 + 2 / 4) / 2]


def test_the_interval_of_a_mean_is_about_two_standard_errors():
    values = np.random.default_rng(0).normal(size=400)
    value, low, high = mean_estimates({"x": values})["x"]
    assert value == pytest.approx(values.mean()) and high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
