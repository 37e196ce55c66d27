import dataclasses
import subprocess
import sys

import jax
import numpy as np
import pytest

from flexrel_jax.input_pipeline.rows import NO_SLOT
from flexrel_jax.models.attention import KeyValues, Memory, attend, attend_fused
from flexrel_jax.models.config import FLOAT32, EncoderConfig
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.pooling import overlap_weights
from flexrel_jax.models.weights import under, variables, weight_shapes
from flexrel_jax.pretrained.siglip.image_tower import PooledViT
from tests.support.models import batch, full_pass_logits, random_model


@pytest.mark.quick
def test_so400m_has_the_published_number_of_parameters():
    images = jax.ShapeDtypeStruct((1, 224, 224, 3), np.float32)
    shapes = weight_shapes(PooledViT(EncoderConfig("So400m/14"), FLOAT32), images)
    assert sum(weight.size for weight in under("encoder/", shapes).values()) == 412_442_352
    assert sum(weight.size for weight in shapes.values()) == 427_680_704


@pytest.mark.quick
@pytest.mark.parametrize("box_token", ["pooled", "linear"])
def test_a_packed_segment_has_the_logits_it_has_alone(box_token):
    model, saved = random_model(box_token=box_token)
    packed = batch(3)
    apart = batch(3, packed=False)
    together = full_pass_logits(model, saved, packed)[packed.text.slots != NO_SLOT]
    np.testing.assert_allclose(together, full_pass_logits(model, saved, apart)[apart.text.slots != NO_SLOT], atol=1e-5)


@pytest.mark.quick
def test_literal_attention_is_the_papers_single_sequence():
    """Patches and box unmasked and the text causal, as one sequence under one mask."""
    model, saved = random_model(attention="literal", countdown=False)
    rows = batch(1, packed=False)
    slot = 2
    tokens = rows.text.tokens[0, slot][rows.text.slots[0, slot] == slot]

    def as_published(bound):
        features = bound.encode(rows.image)
        patches = features.shape[1]
        box = bound.box_token(rows.regions, features)[0, slot]
        text = bound.tokens(tokens).at[0].set(box) + bound.positions(np.arange(len(tokens)))
        x = jax.numpy.concatenate([bound.projection(features)[0], text])
        mask = np.tri(len(x), dtype=bool) | (np.arange(len(x)) <= patches)
        return bound.logits(bound.norm(bound.decoder(x[None, None], mask[None, None])[0]))[0, 0, patches:]

    expected = jax.jit(lambda weights: model.apply(weights, method=as_published))(variables(saved.weights))
    np.testing.assert_allclose(full_pass_logits(model, saved, rows)[0, slot, : len(tokens)], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "tolerance"),
    [({"scan": False, "remat": "full"}, 1e-5), ({"remat": "matmuls"}, 1e-5), ({"dtype": "bfloat16"}, 0.05)],
)
def test_compute_settings_do_not_change_the_result(change, tolerance):
    model, saved = random_model()
    rows = batch(2)
    other = FlexRel(model.config, dataclasses.replace(FLOAT32, **change))
    np.testing.assert_allclose(
        full_pass_logits(other, saved, rows), full_pass_logits(model, saved, rows), atol=tolerance
    )


@pytest.mark.quick
def test_the_fused_kernels_layout_gives_the_same_attention():
    rng = np.random.default_rng(0)
    queries, keys, values = np.float32(rng.normal(size=(3, 2, 1, 3, 6, 8)))
    current = KeyValues(keys, values)
    memory = Memory(prefix=KeyValues(*np.float32(rng.normal(size=(2, 2, 3, 4, 8)))))
    mask = np.tri(6, dtype=bool)[None, None]
    expected = attend(queries, current, mask, memory)
    np.testing.assert_allclose(attend_fused(queries, current, mask, memory, "xla"), expected, atol=1e-5)


@pytest.mark.quick
def test_patches_are_weighted_by_their_overlap_with_the_box():
    weights = overlap_weights(np.array([0.25, 0.0, 1.0, 0.5]), grid=2)
    np.testing.assert_allclose(weights, [1 / 3, 2 / 3, 0, 0], atol=1e-6)


def test_the_step_and_decoding_import_without_tensorflow():
    code = (
        "import sys, flexrel_jax.training.step, flexrel_jax.inference.predictor\n"
        "print(sorted({'tensorflow', 'tensorflow_datasets', 'clu', 'torch'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
