import numpy as np
import pytest

from flexrel_jax.evaluation.metrics.retrieval import retrieve


@pytest.mark.quick
def test_the_query_is_excluded_by_id_even_among_ties():
    found = retrieve(np.ones((3, 2)), ["a", "a", "b"], np.arange(3), [[0, 1]] * 3, np.ones(3, bool))
    assert found.top.tolist() == [2, 2, 0] and np.isnan(found.hit[:2]).all()


@pytest.mark.quick
def test_a_distractor_costs_recall_and_precision():
    embeddings = np.array([[1, 0], [0.9, 0], [0.8, 0], [0.7, 0], [0.6, 0]])
    found = retrieve(embeddings, list("abcde"), np.array([0]), [[0, 2, 4]], np.array([True, False, True, True, True]))
    assert found.top == [1] and found.top_captioned == [2]
    assert found.hit == [0] and found.average_precision == [(1 / 2 + 2 / 4) / 2]
