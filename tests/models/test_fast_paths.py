"""Each way of saving work or memory gives what the plain way does."""

import dataclasses
import re

import jax
import numpy as np
import pytest

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.input_pipeline.rows import NO_SLOT
from flexrel_jax.models.attention import NO_MEMORY, KeyValues, attend, attend_splash
from flexrel_jax.training.step import Objective
from tests.support.models import batch, random_model


def assert_close(found, expected, atol):
    jax.tree.map(lambda one, other: np.testing.assert_allclose(one, other, atol=atol), found, expected)


@pytest.mark.parametrize(("tokens", "head_size"), [(256, 128), (130, 72)])
def test_splash_attention_in_the_interpreter_and_its_gradients(tokens, head_size):
    queries, keys, values, mix = np.random.default_rng(0).standard_normal((4, 2, 1, 2, tokens, head_size), np.float32)

    def with_gradients(attention):
        output, pull_back = jax.vjp(attention, queries, KeyValues(keys, values))
        return output, pull_back(mix)

    with meshes.tracing_for(meshes.local_mesh()):
        found = jax.jit(lambda: with_gradients(attend_splash))()
    assert_close(found, with_gradients(lambda *inputs: attend(*inputs, None, NO_MEMORY)), atol=2e-5)


def test_text_in_blocks_and_a_loss_in_chunks_give_the_plain_gradients():
    model, saved = random_model()
    rows = batch(2, max_regions=30, token_budget=144)
    slots = rows.text.slots[:, 0]
    assert (
        (slots[:, 15:-1:16] == slots[:, 16::16]) & (slots[:, 16::16] != NO_SLOT)
    ).any()  # a segment spans two blocks
    fast = Objective(model, text_embedder=None, longest_segment=16)
    plain = dataclasses.replace(fast, longest_segment=0, loss_in_chunks=False)
    inputs = (saved.weights, {}, {}, rows)
    assert_close(jax.jit(fast.gradients)(*inputs), jax.jit(plain.gradients)(*inputs), atol=2e-5)

    def has_array(objective, shape):
        return bool(re.search(rf"{shape}xf32", jax.jit(objective.gradients).lower(*inputs).as_text()))

    for all_logits_or_all_pairs in (f"(144|288)x{model.config.vocab_size}", "144x144"):
        assert has_array(plain, all_logits_or_all_pairs)
        assert not has_array(fast, all_logits_or_all_pairs)
