import numpy as np

from flexrel_jax.models.config import FLOAT32
from flexrel_jax.pretrained.minilm import MINILM
from flexrel_jax.pretrained.text_models import load_text_embedder


def test_minilm_parity():
    import torch
    import transformers

    texts = ["{Subject} peeking from behind {Object}", "Café", "a very long caption " * 12]
    inputs = transformers.AutoTokenizer.from_pretrained(MINILM)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(MINILM)(**inputs).last_hidden_state
    expected = torch.nn.functional.normalize((states * inputs["attention_mask"][..., None]).sum(1))
    np.testing.assert_allclose(load_text_embedder(MINILM, 384, FLOAT32).embed(texts), expected, atol=1e-5, rtol=0)
