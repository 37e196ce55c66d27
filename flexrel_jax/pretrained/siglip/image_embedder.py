"""SigLIP's image embedding, a baseline that measures how images look."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from PIL import Image

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.models.config import VIT_SIZES, EncoderConfig
from flexrel_jax.models.flexrel import unit_length
from flexrel_jax.models.vit import scale_pixels
from flexrel_jax.models.weights import Weights, under, variables
from flexrel_jax.pretrained.hub import model_config, tower_size
from flexrel_jax.pretrained.image_batches import in_fixed_batches, local_compute
from flexrel_jax.pretrained.siglip.conversion import load_siglip
from flexrel_jax.pretrained.siglip.image_tower import AttentionPool, PooledViT


class Siglip:
    def __init__(self, name: str) -> None:
        vision = model_config(name, ("siglip",)).get("vision_config", {})
        size = tower_size(vision, VIT_SIZES["B"])
        config = EncoderConfig(f"B/{vision.get('patch_size', 16)}", **dataclasses.asdict(size))
        self._size = vision.get("image_size", 224) // config.patch * config.patch
        self._weights = load_siglip(name, config, self._size, with_pool=True)
        self._variables = jax.device_put(variables(self._weights), meshes.replicated(meshes.local_mesh()))
        tower: Any = PooledViT(config, local_compute())
        pool: Any = AttentionPool(size, local_compute())
        self._embed = jax.jit(lambda w, pixels: unit_length(tower.apply(w, scale_pixels(pixels))[1]))
        self._pool = jax.jit(lambda w, x: unit_length(pool.apply({"params": w["params"]["pool"]}, x)))

    def embed(self, images: Sequence[Image.Image]) -> Float[np.ndarray, "images width"]:
        return in_fixed_batches(lambda pixels: self._embed(self._variables, pixels), images, self._size)

    def is_encoder_of(self, weights: Weights) -> bool:
        """If so, `pool` gets the embedding from that model's features, with no second pass over the image."""
        return all(np.array_equal(own, weights[name]) for name, own in under("encoder/", self._weights).items())

    def pool(self, features: Float[Array | np.ndarray, "images patches width"]) -> Float[np.ndarray, "images width"]:
        return np.asarray(self._pool(self._variables, features))
