import jax
import numpy as np
import pytest

from flexrel_jax.input_pipeline.rows import NO_SLOT, Regions
from flexrel_jax.models.pooling import cell_boxes
from flexrel_jax.models.weights import variables
from tests.support.models import batch, full_pass_logits
from tests.support.smolvlm import on_backbone


def test_a_packed_segment_has_the_logits_it_has_alone(tiny_smolvlm):
    model, saved = on_backbone(tiny_smolvlm, lora_rank=2)
    packed = batch(2, saved.tokenizer)
    apart = batch(2, saved.tokenizer, packed=False)
    assert packed.text.slots.max() > 1
    together = full_pass_logits(model, saved, packed)[packed.text.slots != NO_SLOT]
    alone = full_pass_logits(model, saved, apart)[apart.text.slots != NO_SLOT]
    np.testing.assert_allclose(together, alone, atol=1e-5)


def test_a_region_whose_cells_are_patches_gets_the_images_own_tokens(tiny_smolvlm):
    """The top left 4 x 4 patches are 2 x 2 of the image's 4 x 4 tokens."""
    model, saved = on_backbone(tiny_smolvlm, lora_rank=2)
    bound = model.bind(variables(saved.weights))
    features = np.float32(np.random.default_rng(0).normal(size=(1, 64, 32)))
    region = bound.region_tokens(features, Regions(np.float32([[[0, 0, 0.5, 0.5]]]), styles=None))[0, 0]
    image = bound.image_tokens(features)[0, len(saved.config.backbone.before_image) :]
    np.testing.assert_allclose(region, image[np.array([0, 1, 4, 5])], atol=1e-5)


def test_lora_is_its_product_added_to_each_matrix(tiny_smolvlm):
    """The prefix is given, since LoRA is off for the image."""
    model, saved = on_backbone(tiny_smolvlm, lora_rank=2)
    plain, _ = on_backbone(tiny_smolvlm)
    merged = {name: array for name, array in saved.weights.items() if "lora" not in name}
    layers = [name.removesuffix("/lora_a") for name in saved.weights if name.endswith("lora_a")]
    assert len(layers) == 7
    for layer in layers:
        kernel = merged[f"{layer}/kernel"]
        update = saved.weights[f"{layer}/lora_a"] @ saved.weights[f"{layer}/lora_b"]
        merged[f"{layer}/kernel"] = kernel + update.reshape(kernel.shape)
    rows = batch(1, saved.tokenizer)

    @jax.jit
    def both(weights, merged):
        bound = model.bind(weights)
        scene = bound.scene(bound.encode(rows.image))
        return [each.read(each.context(scene, rows.regions), rows.text) for each in (bound, plain.bind(merged))]

    np.testing.assert_allclose(*both(variables(saved.weights), variables(merged)), atol=1e-4)


@pytest.mark.quick
def test_a_box_is_cut_into_cells_row_by_row():
    cells = cell_boxes(np.array([0.2, 0.4, 0.6, 1.0]), cells=2).reshape(4, 4)
    expected = [[0.2, 0.4, 0.4, 0.7], [0.4, 0.4, 0.6, 0.7], [0.2, 0.7, 0.4, 1], [0.4, 0.7, 0.6, 1]]
    np.testing.assert_allclose(cells, expected, atol=1e-6)
