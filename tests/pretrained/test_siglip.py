import os

import jax
import numpy as np
import pytest

from flexrel_jax.input_pipeline.formats.images import decode_image, resize
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.models.config import FLOAT32, EncoderConfig
from flexrel_jax.models.weights import variables
from flexrel_jax.pretrained.siglip.conversion import POSITIONS, load_siglip, resample_positions
from flexrel_jax.pretrained.siglip.image_tower import PooledViT

GOLDEN = EncoderConfig("mu/14", width=48, depth=11, heads=4, mlp=72)


def encode(source, config, images):
    weights = load_siglip(str(source), config, images.shape[1], with_pool=True)
    return jax.jit(PooledViT(config, FLOAT32).apply)(variables(weights), images)


@pytest.mark.parametrize("form", ["scanned", "unrolled"])
def test_big_vision_parity(shared, form):
    expected = np.load(shared / f"golden/big_vision/{form}_expected.npz")
    tokens, pooled = encode(shared / f"golden/big_vision/{form}.npz", GOLDEN, expected["images"])
    np.testing.assert_allclose(tokens, expected["tokens"], atol=1e-5, rtol=0)
    np.testing.assert_allclose(pooled, expected["pooled"], atol=1e-5, rtol=0)


LARGE = pytest.mark.skipif("FLEXREL_TEST_LARGE" not in os.environ, reason="3.5 GB; set FLEXREL_TEST_LARGE=1")


@pytest.mark.parametrize(
    ("name", "variant", "size"),
    [
        ("google/siglip-base-patch16-224", "B/16", 224),
        pytest.param("google/siglip-so400m-patch14-384", "So400m/14", 384, marks=LARGE),
    ],
)
def test_transformers_parity(photos, name, variant, size):
    import torch
    import transformers

    images = np.float32([resize(decode_image(path.read_bytes(), "", False), size) for path in photos[:2]]) / 127.5 - 1
    reference = transformers.SiglipVisionModel.from_pretrained(name).requires_grad_(False)
    pixels = torch.tensor(images).permute(0, 3, 1, 2)
    expected = reference(pixels)
    tokens, pooled = encode(name, EncoderConfig(variant), images)
    np.testing.assert_allclose(pooled, expected.pooler_output, atol=1e-3, rtol=0)
    if variant == "B/16":
        np.testing.assert_allclose(tokens, expected.last_hidden_state, atol=1e-3, rtol=0)
    else:  # float32 itself cannot hold 1e-3 on every patch feature through 27 layers
        exact = reference.double()(pixels.double()).last_hidden_state.numpy()
        ours, theirs = (np.abs(np.asarray(own) - exact).max() for own in (tokens, expected.last_hidden_state))
        print(f"Largest error against float64: ours {ours:.2g}, transformers' float32 {theirs:.2g}")
        assert ours < 2 * theirs


def test_a_weight_that_does_not_fit_is_named(shared, tmp_path):
    arrays = dict(np.load(shared / "golden/big_vision/scanned.npz"))
    arrays["params/img/extra"] = arrays.pop("params/img/embedding/bias")
    arrays["params/img/Transformer/encoder_norm/scale"] = np.ones(5)
    np.savez(tmp_path / "bad.npz", **arrays)
    named = r"embedding/bias is missing; extra is left over; Transformer/encoder_norm/scale has shape \(5,\)"
    with pytest.raises(InputError, match=named):
        load_siglip(str(tmp_path / "bad.npz"), GOLDEN, 56)


def test_another_resolution_keeps_each_places_embedding(shared):
    assert load_siglip(str(shared / "golden/big_vision/scanned.npz"), GOLDEN, 84)[POSITIONS].shape == (36, 48)

    def centres(grid):
        return (np.stack(np.mgrid[:grid, :grid], axis=-1) + 0.5) / grid

    resampled = resample_positions(centres(8).reshape(-1, 2), 16).reshape(16, 16, 2)
    np.testing.assert_allclose(resampled[3:-3, 3:-3], centres(16)[3:-3, 3:-3], atol=1e-5)
