"""Random crops for training. The boxes move with the crop. Nothing is ever flipped, as captions say left and right."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.masks import cut_masks
from flexrel_jax.input_pipeline.records import Record

_MOST_STRETCH = 4 / 3
_LEAST_VISIBLE = 0.7  # with less of its box in view, a text may be about what was cut off


class Crop(NamedTuple):
    """A part of an image, with the regions that can be seen in it."""

    window: tuple[float, ...]  # a box in the image
    record: Record  # its boxes are fractions of the window


def random_crop(record: Record, smallest: float, rng: np.random.Generator) -> Crop:
    """Crops to between `smallest` and all of the image's area. If no region would be left, it takes the whole image."""
    area = rng.uniform(smallest, 1)
    most_stretch = min(_MOST_STRETCH, 1 / area)  # more would make a side longer than the image's
    stretch = most_stretch ** rng.uniform(-1, 1)
    size = np.array([math.sqrt(area * stretch), math.sqrt(area / stretch)])
    corner = rng.uniform(size=2) * (1 - size)

    moved = (record.boxes - np.tile(corner, 2)) / np.tile(size, 2)
    clipped = box_ops.clip(moved)
    is_visible = box_ops.area(clipped) >= _LEAST_VISIBLE * box_ops.area(moved)
    if not is_visible.any():
        return Crop(WHOLE_IMAGE, record)
    window = np.concatenate([corner, corner + size]).clip(0, 1)
    in_window = dataclasses.replace(record, boxes=clipped, masks=cut_masks(record.masks, moved, clipped))
    return Crop(tuple(window.tolist()), in_window.where(is_visible))
