"""The text tower of a SigLIP or CLIP model, from Hugging Face safetensors."""

import string
from collections.abc import Mapping
from typing import Any

import numpy as np
import sentencepiece

from flexrel_jax.models.config import VIT_SIZES, ComputeConfig
from flexrel_jax.models.text_embedders import SiglipText
from flexrel_jax.models.weights import under
from flexrel_jax.pretrained import conversion
from flexrel_jax.pretrained.arrays import read_safetensors
from flexrel_jax.pretrained.clip import TEXT_RECIPE, clip_text_embedder
from flexrel_jax.pretrained.hub import model_config, model_file, tower_size
from flexrel_jax.pretrained.text_embedder import TextEmbedder, text_weight_shapes
from input_pipeline.files import read_bytes

_SIGLIP_END = 1  # also its padding
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def load_text_tower(name: str, compute: ComputeConfig) -> TextEmbedder:
    config = model_config(name, ("siglip", "clip"))
    load = clip_text_embedder if config["model_type"] == "clip" else _siglip_text_embedder
    return load(name, config, read_safetensors(model_file(name, "model.safetensors")), compute)


def _siglip_text_embedder(
    name: str, config: Mapping[str, Any], tensors: dict[str, np.ndarray], compute: ComputeConfig
) -> TextEmbedder:
    text = config.get("text_config", {})
    tokens = text.get("max_position_embeddings", 64)
    module = SiglipText(tower_size(text, VIT_SIZES["B"]), compute, text.get("vocab_size", 32_000), tokens)
    recipe = TEXT_RECIPE | conversion.torch_linear("projection", "text_model.head")
    weights = conversion.convert(under("text_model.", tensors), recipe, text_weight_shapes(module), name)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=read_bytes(model_file(name, "spiece.model")))

    def split(text: str) -> list[int]:
        return [*pieces.encode(" ".join(text.lower().translate(_NO_PUNCTUATION).split())), _SIGLIP_END]

    return TextEmbedder(module, weights, split, lengths=(tokens,), padding=_SIGLIP_END)
