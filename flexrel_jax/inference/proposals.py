"""Finds the likely regions of an image with a detector: the best ones, or the one at a point."""

import functools
import hashlib
import math
import threading

import cachetools
import numpy as np
from jaxtyping import Float
from PIL import Image

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.pretrained.owl.detector import Detector, Found

_MIN_SHARE_OF_BEST_PROPOSAL = 0.15
_LARGEST_POINTED_AT = 0.8  # of the image's area; nobody points to ask for the whole image
_SIDE_WITHOUT_A_PROPOSAL = 0.2  # of the image's shorter side
_BOXES_FOR_A_PHRASE = 8
_BOXES_FOR_ANY_PHRASE = 24
_SAME_BOX_IOU = 0.7
_IMAGES_KEPT = 64


class Proposals:
    """Loads a detector on first use, and keeps its boxes for recent images. Threads may share it."""

    def __init__(self) -> None:
        self._detectors = functools.lru_cache(1)(Detector)
        self._found: cachetools.LRUCache[tuple[str, bytes], Found] = cachetools.LRUCache(_IMAGES_KEPT)
        self._lock = threading.Lock()

    def best(self, detector: str, image: Image.Image, most: int) -> Float[np.ndarray, "boxes 4"]:
        """The detector's confident boxes, best first, in pixels."""
        return _confident(self._all(detector, image))[:most]

    def top(self, detector: str, image: Image.Image, most: int) -> Found:
        """The detector's best boxes, in pixels, with their scores, however low those are."""
        found = self._all(detector, image)
        return Found(found.boxes[:most], found.scores[:most])

    def for_phrase(self, detector: str, image: Image.Image, phrase: str) -> Float[np.ndarray, "boxes 4"]:
        """The boxes among which to look for a phrase: the detector's best for it, and its best for any object."""
        with self._lock:
            model = self._detectors(detector)
            ((found,),) = model.find([model.prepare(image)], [[phrase]], _BOXES_FOR_A_PHRASE)
        likely = _confident(_in_pixels(found, image.size))
        boxes = np.concatenate([likely, self.best(detector, image, _BOXES_FOR_ANY_PHRASE)])
        return boxes[box_ops.suppress_duplicates(boxes, np.zeros(len(boxes)), _SAME_BOX_IOU, most=0)]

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
            return _in_pixels(self._found[key], image.size)


def _confident(found: Found) -> Float[np.ndarray, "boxes 4"]:
    return found.boxes[found.scores >= _MIN_SHARE_OF_BEST_PROPOSAL * found.scores.max(initial=0)]


def _in_pixels(found: Found, size: tuple[int, int]) -> Found:
    boxes = box_ops.to_pixels(found.boxes, *size)
    is_large_enough = (box_ops.to_xywh(boxes)[:, 2:] > 1).all(axis=1)
    return Found(boxes[is_large_enough].round(1), found.scores[is_large_enough])


def box_at(point: Float[np.ndarray, " 2"], found: Found, size: tuple[int, int]) -> Float[np.ndarray, " 4"]:
    """Of the boxes that hold a point, gives the best by its score over its side, or else a square around the point.

    A small box is favoured because a larger one could have been pointed at elsewhere.
    """
    holds_point = ((found.boxes[:, :2] <= point) & (point <= found.boxes[:, 2:])).all(axis=1)
    areas = box_ops.area(found.boxes)
    candidates = np.flatnonzero(holds_point & (areas <= _LARGEST_POINTED_AT * math.prod(size)))
    if not len(candidates):
        reach = max(1.0, _SIDE_WITHOUT_A_PROPOSAL * min(size) / 2)
        return np.clip([*(point - reach), *(point + reach)], 0, (*size, *size)).round(1)
    merits = found.scores[candidates] / np.sqrt(areas[candidates])
    return found.boxes[candidates[merits.argmax()]]
