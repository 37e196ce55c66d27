"""Finds a closer view of a small region, which the whole image's patches are too coarse to show."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image

from flexrel_jax.input_pipeline import boxes as box_ops

_CONTEXT = 3  # a view's side, in longer sides of its box
_LARGEST_VIEW = 0.75  # of the image's longer side; a wider view gains too little to pay for encoding it


class CloseUp(NamedTuple):
    """A crop around a box."""

    image: Image.Image
    boxes: Float[np.ndarray, "1 4"]  # the box, as fractions of the crop


def close_up(image: Image.Image, pixel_box: Float[np.ndarray, " 4"]) -> CloseUp | None:
    """Cuts a square around a box, moved to lie inside the image. Gives None if the box is not small."""
    top_left = pixel_box[:2]
    bottom_right = pixel_box[2:]
    side = _CONTEXT * (bottom_right - top_left).max()
    if side > _LARGEST_VIEW * max(image.size):
        return None

    size = np.minimum(side, image.size)
    centre = (top_left + bottom_right) / 2
    corner = np.clip(centre - size / 2, 0, image.size - size)
    left, top = np.floor(corner).astype(int)
    right, bottom = np.minimum(np.ceil(corner + size), image.size).astype(int)
    crop = image.crop((left, top, right, bottom))
    return CloseUp(crop, box_ops.normalise(pixel_box - [left, top, left, top], *crop.size))
