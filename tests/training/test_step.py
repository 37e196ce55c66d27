import jax
import numpy as np
import optax
import pytest

from flexrel_jax.training.losses import relational_loss
from flexrel_jax.training.optimizer import Optimizer, TrainState, multipliers, warmup_cosine
from flexrel_jax.training.step import Objective
from tests.support.models import EMBEDDER, batch, random_model


def gradients(rows, microbatches=1):
    model, saved = random_model()
    objective = Objective(model, EMBEDDER.module, 0.5, microbatches)
    return jax.device_get(jax.jit(objective.gradients)(saved.weights, {}, EMBEDDER.weights, rows))


@pytest.fixture(scope="module")
def whole_batch():
    return gradients(batch(8, token_budget=80))


def test_four_microbatches_give_the_large_batchs_gradient(whole_batch):
    (expected, expected_metrics), (found, metrics) = whole_batch, gradients(batch(8, token_budget=80), microbatches=4)
    assert metrics["relational_loss"] > 0.1
    assert metrics["loss"] == pytest.approx(expected_metrics["loss"], abs=1e-5)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5, rtol=0, err_msg=name)


def test_padding_changes_neither_loss(whole_batch):
    _, padded = gradients(batch(8, token_budget=120, queries=3, query_text_tokens=20))
    for name in ("caption_loss", "relational_loss"):
        assert padded[name] == pytest.approx(whole_batch[1][name], abs=1e-5)


def test_infonce_leaves_equal_captions_out_of_the_negatives():
    images, texts = np.float32(np.random.default_rng(0).normal(size=(2, 3, 4)))
    logits = images @ texts.T / 0.5
    candidates = [[0, 2], [1, 2], [0, 1, 2]]  # rows 0 and 1 have one caption
    expected = np.mean([np.logaddexp.reduce(logits[i, own]) - logits[i, i] for i, own in enumerate(candidates)])
    found = relational_loss(images, np.log(0.5), texts, np.array([7, 7, 9]), np.ones(3, bool))
    assert found == pytest.approx(expected, abs=1e-5)


def test_updates_are_optaxs_adamw_and_leave_frozen_weights_alone():
    rng, schedule = np.random.default_rng(0), warmup_cosine(0.1, 2, 6)
    expected, zeros = {"trained": np.float32(rng.normal(size=4))}, {"trained": np.zeros(4, np.float32)}
    state = TrainState(expected | {"frozen": np.ones(2)}, zeros, zeros)
    reference = optax.chain(optax.clip_by_global_norm(1), optax.adamw(schedule, b2=0.95, weight_decay=0.3))
    reference_state = reference.init(expected)
    for step in range(5):
        slopes = {"trained": np.float32(rng.normal(size=4))}
        state = Optimizer(schedule, {"trained": 1.0}, {"trained": 0.3}).update(state, slopes, np.int32(step))
        updates, reference_state = reference.update(slopes, reference_state, expected)
        expected = optax.apply_updates(expected, updates)
    np.testing.assert_allclose(state.weights["trained"], expected["trained"], atol=1e-6)
    assert (state.weights["frozen"] == 1).all() and "frozen" not in state.first_moments


def test_the_first_matching_pattern_decides():
    assert multipliers(["a/x", "a/y", "b"], [("a/x", 2), ("a/.*", 3)], 1) == {"a/x": 2, "a/y": 3, "b": 1}
