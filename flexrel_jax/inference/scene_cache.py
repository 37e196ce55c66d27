"""Keeps recent images encoded, so that a second box of an image costs only its own tokens."""

import hashlib
from collections.abc import Sequence

import cachetools
import numpy as np
from PIL import Image

from flexrel_jax.inference.predictor import Predictor
from flexrel_jax.input_pipeline.formats.images import resize
from flexrel_jax.models.prefixes import Scene

_CAPACITY = 24  # single images; a batch counts a quarter as much per image


def _cost(scene: Scene) -> int:
    return 1 + len(scene.features) // 4


class SceneCache:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._scenes: cachetools.LRUCache[bytes, Scene] = cachetools.LRUCache(_CAPACITY, _cost)

    def scene(self, images: Sequence[Image.Image], batch_size: int) -> Scene:
        """The scene of the images, followed by copies of the first up to `batch_size`."""
        pixels = [resize(image, self._predictor.model.config.input_size) for image in images]
        batch = np.stack(pixels + pixels[:1] * (batch_size - len(pixels)))
        key = hashlib.sha256(batch.data).digest()
        if key in self._scenes:
            return self._scenes[key]
        scene = self._predictor.scene(batch)
        if _cost(scene) <= _CAPACITY:
            self._scenes[key] = scene
        return scene
