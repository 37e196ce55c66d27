"""Box geometry. Inside FlexRel a box is `x0, y0, x1, y1`, as fractions of the image's width and height."""

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)


def from_xywh(boxes: ArrayLike) -> Float[np.ndarray, "boxes 4"]:
    """Converts a corner and a size to two corners, in the same unit."""
    array = np.asarray(boxes, np.float64).reshape(-1, 4)
    top_left = array[:, :2]
    size = array[:, 2:]
    return np.concatenate([top_left, top_left + size], axis=1)


def to_xywh(boxes: Float[np.ndarray, "boxes 4"]) -> Float[np.ndarray, "boxes 4"]:
    """Converts two corners to a corner and a size, in the same unit."""
    top_left = boxes[:, :2]
    bottom_right = boxes[:, 2:]
    return np.concatenate([top_left, bottom_right - top_left], axis=1)


def from_yxyx(boxes: ArrayLike) -> Float[np.ndarray, "boxes 4"]:
    """Converts from TFDS's order, which puts y first."""
    return np.asarray(boxes, np.float32).reshape(-1, 4)[:, [1, 0, 3, 2]]


def to_yxyx(boxes: Float[np.ndarray, "boxes 4"]) -> Float[np.ndarray, "boxes 4"]:
    """Converts to TFDS's order, which puts y first."""
    return boxes[:, [1, 0, 3, 2]]


def normalise(pixel_boxes: ArrayLike, width: float, height: float) -> Float[np.ndarray, "boxes 4"]:
    """Converts pixels to fractions of the image's size."""
    return np.asarray(pixel_boxes, np.float64).reshape(-1, 4) / [width, height, width, height]


def to_pixels(boxes: Float[np.ndarray, "boxes 4"], width: float, height: float) -> Float[np.ndarray, "boxes 4"]:
    """Converts fractions of the image's size to pixels."""
    return np.asarray(boxes, np.float64) * [width, height, width, height]


def placed_in(window: ArrayLike, boxes: Float[np.ndarray, "*boxes 4"]) -> Float[np.ndarray, "*boxes 4"]:
    """Converts fractions of a window, which is itself a box, to the window's own unit."""
    corners = np.asarray(window)
    origin = np.tile(corners[:2], 2)
    return origin + boxes * (np.tile(corners[2:], 2) - origin)


def clip(boxes: Float[np.ndarray, "boxes 4"]) -> Float[np.ndarray, "boxes 4"]:
    """Cuts off what lies outside the image."""
    return np.clip(boxes, 0, 1).astype(np.float32)


def has_area(boxes: Float[np.ndarray, "boxes 4"]) -> Bool[np.ndarray, " boxes"]:
    """Tells which boxes cover something. One that is flat, is reversed or holds a NaN does not."""
    x0, y0, x1, y1 = boxes.T
    return (x1 > x0) & (y1 > y0)


def area(boxes: Float[np.ndarray, "boxes 4"]) -> Float[np.ndarray, " boxes"]:
    x0, y0, x1, y1 = boxes.T
    return (x1 - x0) * (y1 - y0)


def iou(
    first: Float[np.ndarray, "first 4"], second: Float[np.ndarray, "second 4"]
) -> Float[np.ndarray, "first second"]:
    """Gives the intersection over union of each box in `first` with each box in `second`."""
    top_left = np.maximum(first[:, None, :2], second[:, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[:, 2:])
    sides = np.maximum(bottom_right - top_left, 0)
    intersection = sides[..., 0] * sides[..., 1]
    union = area(first)[:, None] + area(second) - intersection
    return intersection / np.maximum(union, 1e-30)


def suppress_duplicates(
    boxes: Float[np.ndarray, "boxes 4"], scores: Float[np.ndarray, " boxes"], max_iou: float, most: int
) -> list[int]:
    """Does non-maximum suppression, and returns the indices to keep, best first.

    Args:
        boxes: The candidates.
        scores: Higher is better. Of two equal scores the earlier box wins.
        max_iou: A box is dropped if it overlaps a kept one by more than this.
        most: How many boxes to keep at most, or 0 for no limit.
    """
    remaining = np.argsort(-scores, kind="stable")
    kept = []
    while len(remaining):
        best = int(remaining[0])
        kept.append(best)
        if len(kept) == most:
            break
        others = remaining[1:]
        (overlaps,) = iou(boxes[best : best + 1], boxes[others])
        remaining = others[overlaps <= max_iou]
    return kept
