"""Published image embeddings, which measure how images look: SigLIP's and DINOv2's."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from PIL import Image

from flexrel_jax.models.config import VIT_SIZES, ComputeConfig, EncoderConfig
from flexrel_jax.models.flexrel import unit_length
from flexrel_jax.models.vit import AttentionPool, PooledViT, scale_pixels
from flexrel_jax.models.weights import Weights, under, variables
from flexrel_jax.pretrained.dinov2 import load_dinov2
from flexrel_jax.pretrained.hub import model_config, tower_size
from flexrel_jax.pretrained.siglip import load_siglip
from flexrel_jax.runtime import mesh as meshes
from input_pipeline.images import resize
from input_pipeline.streams import in_batches

_DINO_SIZE = 224


def _compute() -> ComputeConfig:
    return meshes.compute_for(ComputeConfig(remat="none"), meshes.local_mesh())


def _in_fixed_batches(function: Callable[[Array], Array], images: Sequence[Image.Image], size: int) -> np.ndarray:
    mesh, results = meshes.local_mesh(), []
    for batch in in_batches(images, rows := meshes.images_at_once(mesh)):
        pixels = np.zeros((rows, size, size, 3), np.uint8)
        pixels[: len(batch)] = [resize(image, size) for image in batch]
        results.append(np.asarray(function(jax.device_put(pixels, meshes.by_batch(mesh))))[: len(batch)])
    return np.concatenate(results)


class Siglip:
    def __init__(self, name: str) -> None:
        vision = model_config(name, ("siglip",)).get("vision_config", {})
        size = tower_size(vision, VIT_SIZES["B"])
        config = EncoderConfig(f"B/{vision.get('patch_size', 16)}", **dataclasses.asdict(size))
        self._size = vision.get("image_size", 224) // config.patch * config.patch
        self._weights = load_siglip(name, config, self._size, with_pool=True)
        self._variables = jax.device_put(variables(self._weights), meshes.replicated(meshes.local_mesh()))
        tower: Any = PooledViT(config, _compute())
        pool: Any = AttentionPool(size, _compute())
        self._embed = jax.jit(lambda w, pixels: unit_length(tower.apply(w, scale_pixels(pixels))[1]))
        self._pool = jax.jit(lambda w, x: unit_length(pool.apply({"params": w["params"]["pool"]}, x)))

    def embed(self, images: Sequence[Image.Image]) -> Float[np.ndarray, "images width"]:
        return _in_fixed_batches(lambda pixels: self._embed(self._variables, pixels), images, self._size)

    def is_encoder_of(self, weights: Weights) -> bool:
        """If so, `pool` gets the embedding from that model's features, with no second pass over the image."""
        return all(np.array_equal(own, weights[name]) for name, own in under("encoder/", self._weights).items())

    def pool(self, features: Float[Array | np.ndarray, "images patches width"]) -> Float[np.ndarray, "images width"]:
        return np.asarray(self._pool(self._variables, features))


class Dino:
    def __init__(self, name: str) -> None:
        module, weights = load_dinov2(name, _DINO_SIZE, _compute())
        self._variables = jax.device_put(variables(weights), meshes.replicated(meshes.local_mesh()))
        self._apply = jax.jit(lambda w, pixels: unit_length(module.apply(w, pixels)))  # type: ignore[arg-type]

    def tokens(self, images: Sequence[Image.Image]) -> Float[np.ndarray, "images tokens width"]:
        """Unit vectors: the image's embedding, then each patch's."""
        return _in_fixed_batches(lambda pixels: self._apply(self._variables, pixels), images, _DINO_SIZE)
