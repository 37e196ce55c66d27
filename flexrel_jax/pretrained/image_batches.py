"""Runs a published image model on this process's devices, in batches of one shape."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Array
from PIL import Image

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.input_pipeline.formats.images import resize
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.models.config import ComputeConfig


def local_compute() -> ComputeConfig:
    return meshes.compute_for(ComputeConfig(remat="none"), meshes.local_mesh())


def in_fixed_batches(function: Callable[[Array], Array], images: Sequence[Image.Image], size: int) -> np.ndarray:
    mesh, results = meshes.local_mesh(), []
    for batch in in_batches(images, rows := meshes.images_at_once(mesh)):
        pixels = np.zeros((rows, size, size, 3), np.uint8)
        pixels[: len(batch)] = [resize(image, size) for image in batch]
        results.append(np.asarray(function(jax.device_put(pixels, meshes.by_batch(mesh))))[: len(batch)])
    return np.concatenate(results)
