import numpy as np
import pytest

from flexrel_jax.models.config import FLOAT32
from flexrel_jax.pretrained.text_models import load_text_tower
from tests.support.owl import save_random


@pytest.mark.parametrize("model", ["siglip", "random clip"])
def test_text_embeddings_match_transformers(tmp_path, model):
    import torch
    import transformers

    texts = ["Teddy bear", "a man's red t-shirt."]
    if model == "siglip":
        name = "google/siglip-base-patch16-224"
    else:
        save_random(tmp_path, "clip")
        name = str(tmp_path)
    ids = transformers.AutoTokenizer.from_pretrained(name)(texts, padding="max_length", max_length=64)["input_ids"]
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name).get_text_features(torch.tensor(ids)).pooler_output
    found = load_text_tower(name, FLOAT32).embed(texts)
    np.testing.assert_allclose(found, torch.nn.functional.normalize(expected), atol=1e-4)
