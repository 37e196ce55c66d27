"""Finds a frozen text model by its name."""

import dataclasses

import flax.linen as nn

from flexrel_jax.models.config import ComputeConfig
from flexrel_jax.pretrained.arrays import read_safetensors
from flexrel_jax.pretrained.clip import clip_text_embedder
from flexrel_jax.pretrained.hashed_words import STAND_IN, HashedWords, load_hashed_words
from flexrel_jax.pretrained.hub import model_config, model_file
from flexrel_jax.pretrained.minilm import MiniLM, load_minilm
from flexrel_jax.pretrained.siglip.text_tower import siglip_text_embedder
from flexrel_jax.pretrained.text_embedder import TextEmbedder


def text_module(name: str, width: int, compute: ComputeConfig) -> nn.Module:
    """Gives the architecture of the embedder `name`, with nothing downloaded."""
    if name == STAND_IN:
        return HashedWords(width)
    return MiniLM(dataclasses.replace(compute, attention_kernel="xla"))


def load_text_embedder(name: str, width: int, compute: ComputeConfig) -> TextEmbedder:
    """Loads the text model that relational targets come from.

    `name` is STAND_IN, or a folder or Hugging Face id with all-MiniLM-L6-v2's architecture.
    """
    module = text_module(name, width, compute)
    return load_hashed_words(module) if isinstance(module, HashedWords) else load_minilm(name, module)


def load_text_tower(name: str, compute: ComputeConfig) -> TextEmbedder:
    """Loads the text side of a SigLIP or CLIP model, from a folder or a Hugging Face id."""
    config = model_config(name, ("siglip", "clip"))
    load = clip_text_embedder if config["model_type"] == "clip" else siglip_text_embedder
    return load(name, config, read_safetensors(model_file(name, "model.safetensors")), compute)
