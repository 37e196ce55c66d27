"""Box geometry. Inside FlexRel a box is `x0, y0, x1, y1`, as fractions of the image's width and height."""

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)


def from_xywh(boxes: ArrayLike) -> Float[np.ndarray, "boxes 4"]:
    """Corner and size to two corners, in the same unit."""
    array = np.asarray(boxes, np.float64).reshape(-1, 4)
    return np.concatenate([array[:, :2], array[:, :2] + array[:, 2:]], axis=1)


def to_xywh(boxes: Float[np.ndarray, "boxes 4"]) -> Float[np.ndarray, "boxes 4"]:
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1)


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


def area(boxes: Float[np.ndarray, "boxes 4"]) -> Float[np.ndarray, " boxes"]:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def iou(
    first: Float[np.ndarray, "first 4"], second: Float[np.ndarray, "second 4"]
) -> Float[np.ndarray, "first second"]:
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = np.maximum(sides[..., 0], 0) * np.maximum(sides[..., 1], 0)
    return shared / np.maximum(area(first)[:, None] + area(second) - shared, 1e-30)


def suppress_duplicates(
    boxes: Float[np.ndarray, "boxes 4"], scores: Float[np.ndarray, " boxes"], max_iou: float, most: int
) -> list[int]:
    """Non-maximum suppression: the indices to keep, best first."""
    remaining, keep = np.argsort(-scores, kind="stable"), []
    while len(remaining):
        keep.append(int(remaining[0]))
        if len(keep) == most:
            break
        remaining = remaining[1:][iou(boxes[remaining[:1]], boxes[remaining[1:]])[0] <= max_iou]
    return keep
