import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from flexrel_jax import InputError
from flexrel_jax.training.losses import ExtraLoss, relational_loss
from flexrel_jax.training.optimizer import Optimizer, TrainState, multipliers, warmup_cosine
from flexrel_jax.training.step import Objective
from tests.support.models import EMBEDDER, batch, random_model


def mean_squared_logit(inputs):
    return jnp.where(inputs.has_target[..., None], inputs.logits**2, 0).mean(axis=(1, 2))


def gradients(rows, microbatches=1):
    model, saved = random_model()
    extra_losses = {"size": ExtraLoss(mean_squared_logit, weight=0.25)}
    objective = Objective(model, EMBEDDER.module, 0.5, microbatches, extra_losses=extra_losses)
    return jax.device_get(jax.jit(objective.gradients)(saved.weights, {}, EMBEDDER.weights, rows))


@pytest.fixture(scope="module")
def whole_batch():
    return gradients(batch(8, token_budget=80))


def test_four_microbatches_give_the_large_batchs_gradient(whole_batch):
    expected, expected_metrics = whole_batch
    found, metrics = gradients(batch(8, token_budget=80), microbatches=4)
    assert metrics["relational_loss"] > 0.1
    for name in expected_metrics:
        assert metrics[name] == pytest.approx(expected_metrics[name], abs=1e-5), name
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5, rtol=0, err_msg=name)


def test_the_loss_is_the_weighted_sum_of_its_terms(whole_batch):
    _, metrics = whole_batch
    assert metrics["size_loss"] > 0.01
    terms = metrics["caption_loss"] + 0.5 * metrics["relational_loss"] + 0.25 * metrics["size_loss"]
    assert metrics["loss"] == pytest.approx(terms)


def test_an_extra_loss_of_the_wrong_shape_is_named():
    model, saved = random_model()
    objective = Objective(model, None, extra_losses={"mine": ExtraLoss(lambda inputs: inputs.logits, 1.0)})
    with pytest.raises(InputError, match=r"extra_losses.mine must return .* not the shape \(2, 48, 400\)"):
        jax.eval_shape(objective.gradients, saved.weights, {}, {}, batch(2))


def test_padding_changes_neither_loss(whole_batch):
    _, padded = gradients(batch(8, token_budget=120, queries=3, query_text_tokens=20))
    for name in ("caption_loss", "relational_loss"):
        assert padded[name] == pytest.approx(whole_batch[1][name], abs=1e-5)


@pytest.mark.quick
def test_infonce_leaves_equal_captions_out_of_the_negatives():
    images, texts = np.float32(np.random.default_rng(0).normal(size=(2, 3, 4)))
    logits = images @ texts.T / 0.5
    candidates = [[0, 2], [1, 2], [0, 1, 2]]  # rows 0 and 1 have one caption
    expected = np.mean([np.logaddexp.reduce(logits[i, seen]) - logits[i, i] for i, seen in enumerate(candidates)])
    found = relational_loss(images, np.log(0.5), texts, np.array([7, 7, 9]), np.ones(3, bool))
    assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.quick
def test_updates_are_optaxs_adamw_and_leave_frozen_weights_alone():
    rng = np.random.default_rng(0)
    schedule = warmup_cosine(0.1, 2, 6)
    expected = {"trained": np.float32(rng.normal(size=4))}
    zeros = {"trained": np.zeros(4, np.float32)}
    state = TrainState(expected | {"frozen": np.ones(2)}, zeros, zeros)
    reference = optax.chain(optax.clip_by_global_norm(1), optax.adamw(schedule, b2=0.95, weight_decay=0.3))
    reference_state = reference.init(expected)
    for step in range(5):
        gradient = {"trained": np.float32(rng.normal(size=4))}
        state = Optimizer(schedule, {"trained": 1.0}, {"trained": 0.3}).update(state, gradient, np.int32(step))
        updates, reference_state = reference.update(gradient, reference_state, expected)
        expected = optax.apply_updates(expected, updates)
    np.testing.assert_allclose(state.weights["trained"], expected["trained"], atol=1e-6)
    assert (state.weights["frozen"] == 1).all() and "frozen" not in state.first_moments


@pytest.mark.quick
def test_the_first_matching_pattern_decides():
    assert multipliers(["a/x", "a/y", "b"], [("a/x", 2), ("a/.*", 3)], 1) == {"a/x": 2, "a/y": 3, "b": 1}
