import os

import jax
import numpy as np
import pytest

from flexrel_jax.input_pipeline.formats.images import read_upright, resize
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

    images = np.float32([resize(read_upright(str(path)), size) for path in photos[:2]]) / 127.5 - 1
    reference = transformers.SiglipVisionModel.from_pretrained(name).requires_grad_(False)
    pixels = torch.tensor(images).permute(0, 3, 1, 2)
    expected = reference(pixels)
    tokens, pooled = encode(name, EncoderConfig(variant), images)
    np.testing.assert_allclose(pooled, expected.pooler_output, atol=1e-3, rtol=0)
    if variant == "B/16":
        np.testing.assert_allclose(tokens, expected.last_hidden_state, atol=1e-3, rtol=0)
    else:  # float32 itself cannot hold 1e-3 on every patch feature through 27 layers
        exact = reference.double()(pixels.double()).last_hidden_state.numpy()
        ours = np.abs(np.asarray(tokens) - exact).max()
        theirs = np.abs(np.asarray(expected.last_hidden_state) - exact).max()
        print(f"Largest error against float64: ours {ours:.2g}, transformers' float32 {theirs:.2g}")
        assert ours < 2 * theirs


def random_encoder():
    """Makes the arrays of a scanned big_vision encoder of GOLDEN's size, trained on 4 x 4 patches."""
    shapes = {"embedding/kernel": (14, 14, 3, 48), "embedding/bias": (48,), "pos_embedding": (1, 16, 48)}
    block = {
        "MlpBlock_0/Dense_0/kernel": (48, 72),
        "MlpBlock_0/Dense_0/bias": (72,),
        "MlpBlock_0/Dense_1/kernel": (72, 48),
        "MlpBlock_0/Dense_1/bias": (48,),
        "MultiHeadDotProductAttention_0/out/kernel": (4, 12, 48),
        "MultiHeadDotProductAttention_0/out/bias": (48,),
    }
    for projection in ("query", "key", "value"):
        block[f"MultiHeadDotProductAttention_0/{projection}/kernel"] = (48, 4, 12)
        block[f"MultiHeadDotProductAttention_0/{projection}/bias"] = (4, 12)
    for part in ("scale", "bias"):
        shapes[f"Transformer/encoder_norm/{part}"] = (48,)
        block[f"LayerNorm_0/{part}"] = (48,)
        block[f"LayerNorm_1/{part}"] = (48,)
    for name, shape in block.items():
        shapes[f"Transformer/encoderblock/{name}"] = (GOLDEN.depth, *shape)
    rng = np.random.default_rng(0)
    return {f"params/img/{name}": rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


@pytest.mark.quick
def test_a_weight_that_does_not_fit_is_named(tmp_path):
    arrays = random_encoder()
    arrays["params/img/extra"] = arrays.pop("params/img/embedding/bias")
    arrays["params/img/Transformer/encoder_norm/scale"] = np.ones(5)
    np.savez(tmp_path / "bad.npz", **arrays)
    named = r"embedding/bias is missing; extra is left over; Transformer/encoder_norm/scale has shape \(5,\)"
    with pytest.raises(InputError, match=named):
        load_siglip(str(tmp_path / "bad.npz"), GOLDEN, 56)


@pytest.mark.quick
def test_another_resolution_keeps_each_places_embedding(tmp_path):
    np.savez(tmp_path / "encoder.npz", **random_encoder())
    assert load_siglip(str(tmp_path / "encoder.npz"), GOLDEN, 84)[POSITIONS].shape == (36, 48)

    def centres(grid):
        return (np.stack(np.mgrid[:grid, :grid], axis=-1) + 0.5) / grid

    resampled = resample_positions(centres(8).reshape(-1, 2), 16).reshape(16, 16, 2)
    np.testing.assert_allclose(resampled[3:-3, 3:-3], centres(16)[3:-3, 3:-3], atol=1e-5)
