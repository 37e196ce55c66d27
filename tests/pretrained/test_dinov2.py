import numpy as np

from flexrel_jax.defaults import DINOV2
from flexrel_jax.input_pipeline.formats.images import read_upright, resize
from flexrel_jax.pretrained.dinov2 import PIXEL_MEAN, PIXEL_STD, Dino


def test_tokens_match_transformers(photos):
    import torch
    import transformers

    image = read_upright(str(photos[0]))
    normalised = np.float32((resize(image, 224) / 255 - PIXEL_MEAN) / PIXEL_STD)
    pixels = torch.tensor(normalised).permute(2, 0, 1)[None]
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(DINOV2)(pixels).last_hidden_state
    np.testing.assert_allclose(Dino(DINOV2).tokens([image]), torch.nn.functional.normalize(expected, dim=-1), atol=1e-4)
