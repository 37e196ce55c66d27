"""Finds the likely regions of an image with a detector: the best ones, or the one at a point."""

import functools
import hashlib
import threading

import cachetools
import numpy as np
from jaxtyping import Float
from PIL import Image

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.pretrained.owl.detector import Detector, Found

_MIN_SHARE_OF_BEST_PROPOSAL = 0.15
_MIN_SHARE_OF_BEST_AT_A_POINT = 0.5
_SIDE_WITHOUT_A_PROPOSAL = 0.2  # of the image's shorter side
_IMAGES_KEPT = 64


class Proposals:
    """Loads a detector on first use, and keeps its boxes for recent images. Threads may share it."""

    def __init__(self) -> None:
        self._detectors = functools.lru_cache(1)(Detector)
        self._found: cachetools.LRUCache[tuple[str, bytes], Found] = cachetools.LRUCache(_IMAGES_KEPT)
        self._lock = threading.Lock()

    def best(self, detector: str, image: Image.Image, most: int) -> Float[np.ndarray, "boxes 4"]:
        """The detector's confident boxes, best first, in pixels."""
        boxes, scores = self._all(detector, image)
        return boxes[scores >= _MIN_SHARE_OF_BEST_PROPOSAL * scores.max(initial=0)][:most]

    def at(self, detector: str, image: Image.Image, point: Float[np.ndarray, " 2"]) -> Float[np.ndarray, " 4"]:
        """The box that someone who points there likely means, in pixels."""
        return box_at(point, self._all(detector, image), image.size)

    def _all(self, name: str, image: Image.Image) -> Found:
        """Every distinct box of over a pixel, best first, in pixels."""
        with self._lock:
            detector = self._detectors(name)
            prepared = detector.prepare(image)
            key = (name, hashlib.sha256(prepared.pixels.tobytes()).digest())
            if key not in self._found:
                self._found[key] = detector.propose(prepared, most=0)
            boxes, scores = self._found[key]
        pixel_boxes = box_ops.to_pixels(boxes, *image.size)
        is_large_enough = (box_ops.to_xywh(pixel_boxes)[:, 2:] > 1).all(axis=1)
        return Found(pixel_boxes[is_large_enough].round(1), scores[is_large_enough])


def box_at(point: Float[np.ndarray, " 2"], found: Found, size: tuple[int, int]) -> Float[np.ndarray, " 4"]:
    """Of the likelier boxes that hold a point, gives the smallest, since a larger one can be pointed at elsewhere.

    If none holds it, this gives a square around it.
    """
    holds_point = ((found.boxes[:, :2] <= point) & (point <= found.boxes[:, 2:])).all(axis=1)
    if not holds_point.any():
        reach = max(1.0, _SIDE_WITHOUT_A_PROPOSAL * min(size) / 2)
        return np.clip([*(point - reach), *(point + reach)], 0, (*size, *size)).round(1)
    scores = found.scores[holds_point]
    likely = found.boxes[holds_point][scores >= _MIN_SHARE_OF_BEST_AT_A_POINT * scores.max()]
    return likely[box_ops.area(likely).argmin()]
