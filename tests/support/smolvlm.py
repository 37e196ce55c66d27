"""A tiny random SmolVLM, saved by `transformers`, and a FlexRel on it."""

import dataclasses
import functools

import jax
import numpy as np
import tokenizers

from flexrel_jax.models.backbone import build_model
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.models.weights import init_weights
from flexrel_jax.storage.any_model import read_starting_model
from flexrel_jax.storage.saved_models import ModelFacts
from tests.support.models import CONFIG, SCENES

MARKERS = ["<|im_start|>", "<fake_token_around_image>", "<global-img>", "<image>", "<end_of_utterance>"]


def save_random_smolvlm(folder):
    """Its images are 24 pixels a side, like those of the tests' other model, and become 16 tokens.

    A side has 8 patches, as `transformers` misplaces positions by rounding unless that is a power of two.
    """
    import torch
    import transformers

    pieces = tokenizers.ByteLevelBPETokenizer()
    texts = [f" {text}" for record in SCENES for text in record.texts]
    pieces.train_from_iterator(texts, vocab_size=360, special_tokens=MARKERS, show_progress=False)
    tower = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    text = {"model_type": "llama", "vocab_size": pieces.get_vocab_size(), "num_key_value_heads": 2}
    config = transformers.Idefics3Config(
        vision_config=tower | {"image_size": CONFIG.image_size, "patch_size": 3},
        text_config=tower | text | {"rms_norm_eps": 1e-5, "rope_theta": 500.0, "pad_token_id": 0},
        scale_factor=2,
        image_token_id=pieces.token_to_id("<image>"),
        pad_token_id=0,
    )
    torch.manual_seed(0)
    model = transformers.Idefics3ForConditionalGeneration(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.normal_(mean=1 if "norm" in name and name.endswith("weight") else 0, std=0.15)
    model.save_pretrained(folder, max_shard_size="100KB")  # in shards, as the larger SmolVLMs are
    pieces.save(str(folder / "tokenizer.json"))


@functools.cache
def on_backbone(name, **changes):
    """The backbone's weights, with random values for all that FlexRel adds: LoRA's zeros too."""
    start = read_starting_model(str(name))
    config = dataclasses.replace(start.config, embedding_size=CONFIG.embedding_size, **changes)
    model = build_model(config, FLOAT32)
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(functools.partial(init_weights, model), jax.random.key(0))
    added = {name: np.float32(rng.normal(0, 0.1, shapes[name].shape)) for name in shapes if name not in start.weights}
    return model, dataclasses.replace(start, facts=ModelFacts(config), weights=start.weights | added)
