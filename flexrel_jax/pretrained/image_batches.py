"""Runs a published image model on this process's devices, in batches of one shape."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array
from PIL import Image

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.input_pipeline.formats.images import resize
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.models.config import ComputeConfig, TowerSize
from flexrel_jax.models.memory import layer_bytes
from flexrel_jax.models.weights import Weights, variables


def local_compute() -> ComputeConfig:
    """Chooses the precision and kernels for inference on this process's devices."""
    return meshes.compute_for(ComputeConfig(remat="none"), meshes.local_mesh())


def replicated_variables(weights: Weights) -> dict[str, Any]:
    """Puts a copy of the weights on each of this process's devices, in the form that a module's `apply` takes."""
    return jax.device_put(variables(weights), meshes.replicated(meshes.local_mesh()))


def batch_size_for(tower: TowerSize, image_size: int, patch: int) -> int:
    """Chooses how many images a ViT takes at once on this process's devices."""
    return meshes.images_at_once(meshes.local_mesh(), layer_bytes(tower, tokens=(image_size // patch) ** 2))


def in_fixed_batches(
    function: Callable[[Array], Array], images: Sequence[Image.Image], size: int, rows: int
) -> np.ndarray:
    """Applies `function` to the images, resized to `size`, in batches of `rows`. The last batch is padded."""
    mesh = meshes.local_mesh()
    results = []
    for batch in in_batches(images, rows):
        pixels = np.zeros((rows, size, size, 3), np.uint8)
        pixels[: len(batch)] = [resize(image, size) for image in batch]
        padded_result = function(jax.device_put(pixels, meshes.by_batch(mesh)))
        results.append(np.asarray(padded_result)[: len(batch)])
    return np.concatenate(results)
