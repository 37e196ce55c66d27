"""SigLIP's image embedding, a baseline that measures how images look."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from PIL import Image

from flexrel_jax.models.config import VIT_SIZES, EncoderConfig
from flexrel_jax.models.flexrel import unit_length
from flexrel_jax.models.vit import scale_pixels
from flexrel_jax.models.weights import Weights, under
from flexrel_jax.pretrained.hub import model_config, tower_size
from flexrel_jax.pretrained.image_batches import batch_size_for, in_fixed_batches, local_compute, replicated_variables
from flexrel_jax.pretrained.siglip.conversion import load_siglip
from flexrel_jax.pretrained.siglip.image_tower import AttentionPool, PooledViT


class Siglip:
    """Runs a published SigLIP image tower on this process's devices."""

    def __init__(self, name: str) -> None:
        vision_config = model_config(name, ("siglip",)).get("vision_config", {})
        size = tower_size(vision_config, VIT_SIZES["B"])
        patch = vision_config.get("patch_size", 16)
        config = EncoderConfig(f"B/{patch}", **dataclasses.asdict(size))
        self._image_size = vision_config.get("image_size", 224) // patch * patch
        self._batch_size = batch_size_for(size, self._image_size, patch)
        self._weights = load_siglip(name, config, self._image_size, with_pool=True)
        self._variables = replicated_variables(self._weights)
        tower: Any = PooledViT(config, local_compute())
        head: Any = AttentionPool(size, local_compute())

        def embed(variables: dict[str, Any], pixels: Array) -> Array:
            _, pooled = tower.apply(variables, scale_pixels(pixels))
            return unit_length(pooled)

        def pool(variables: dict[str, Any], features: Array) -> Array:
            return unit_length(head.apply({"params": variables["params"]["pool"]}, features))

        self._embed = jax.jit(embed)
        self._pool = jax.jit(pool)

    def embed(self, images: Sequence[Image.Image]) -> Float[np.ndarray, "images width"]:
        """Embeds each image as a unit vector."""
        embed_batch = functools.partial(self._embed, self._variables)
        return in_fixed_batches(embed_batch, images, self._image_size, self._batch_size)

    def is_encoder_of(self, weights: Weights) -> bool:
        """Says whether a FlexRel model with these weights has this very tower as its encoder."""
        encoder = under("encoder/", self._weights)
        return all(np.array_equal(array, weights[name]) for name, array in encoder.items())

    def pool(self, features: Float[Array | np.ndarray, "images patches width"]) -> Float[np.ndarray, "images width"]:
        """Gives `embed`'s result from patch features that this encoder has already made."""
        return np.asarray(self._pool(self._variables, features))
