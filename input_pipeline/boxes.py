"""Box geometry. Inside FlexRel a box is `x0, y0, x1, y1`, as fractions of the image's width and height."""

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)


def from_xywh(boxes: ArrayLike) -> Float[np.ndarray, "boxes 4"]:
    """Corner and size to two corners, in the same unit."""
    array = np.asarray(boxes, np.float64).reshape(-1, 4)
    return np.concatenate([array[:, :2], array[:, :2] + array[:, 2:]], axis=1)


def from_yxyx(boxes: ArrayLike) -> Float[np.ndarray, "boxes 4"]:
    """TFDS puts y first."""
    return np.asarray(boxes, np.float32).reshape(-1, 4)[:, [1, 0, 3, 2]]


def to_yxyx(boxes: Float[np.ndarray, "boxes 4"]) -> Float[np.ndarray, "boxes 4"]:
    return boxes[:, [1, 0, 3, 2]]


def normalise(pixel_boxes: ArrayLike, width: float, height: float) -> Float[np.ndarray, "boxes 4"]:
    return np.asarray(pixel_boxes, np.float64).reshape(-1, 4) / [width, height, width, height]


def to_pixels(boxes: Float[np.ndarray, "boxes 4"], width: float, height: float) -> Float[np.ndarray, "boxes 4"]:
    return np.asarray(boxes, np.float64) * [width, height, width, height]


def clip(boxes: Float[np.ndarray, "boxes 4"]) -> Float[np.ndarray, "boxes 4"]:
    return np.clip(boxes, 0, 1).astype(np.float32)


def has_area(boxes: Float[np.ndarray, "boxes 4"]) -> Bool[np.ndarray, " boxes"]:
    """False for boxes that are flat, reversed or hold a NaN."""
    return (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
