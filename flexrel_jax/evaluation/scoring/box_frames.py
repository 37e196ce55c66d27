"""Converts predicted boxes to pixels, and notices boxes that are in another frame than the one stated."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from flexrel_jax.input_pipeline import boxes as box_ops

logger = logging.getLogger(__name__)

Size = tuple[float, float]  # width and height
Boxes = Float[np.ndarray, "boxes 4"]
Reading = Callable[[Boxes, Size], Boxes]  # one way to take a file's boxes to pixels

_GRIT_LONG_SIDE = 720
_IMAGES_CHECKED = 200
_CLEARLY_BETTER = 1.15  # as a ratio of mean IoUs
_EDGE_TOLERANCE = 1.05
_MAX_SHARE_OUTSIDE = 0.2


class Placed(NamedTuple):
    """One image's boxes, in what are taken to be pixels."""

    predicted: Boxes
    truth: Boxes
    size: Size


def to_pixels(boxes: Boxes, size: Size, frame: str) -> Boxes:
    """Converts boxes from the frame "grit" or "pixels"."""
    return boxes * max(size) / _GRIT_LONG_SIDE if frame == "grit" else boxes


_OTHER_READINGS: dict[str, Reading] = {
    "in GRiT's 720-pixel frame, which the frame option 'grit' reads": lambda boxes, size: to_pixels(
        boxes, size, "grit"
    ),
    "in pixels already, and not in GRiT's frame": lambda boxes, size: boxes * _GRIT_LONG_SIDE / max(size),
    "fractions of the image's size, not pixels": lambda boxes, size: box_ops.to_pixels(boxes, *size),
    "two corners, not x, y, width, height": lambda boxes, size: box_ops.to_xywh(boxes),
}


def warn_of_wrong_frame(images: Iterable[Placed]) -> None:
    """Warns if another reading of the boxes fits the ground truth clearly better, or many leave their image."""
    checked = [image for image in images if len(image.predicted) and len(image.truth)][:_IMAGES_CHECKED]
    if not checked:
        return
    fit_as_given = _fit(checked, lambda boxes, size: boxes)
    best_fit, best_reading = max((_fit(checked, read), name) for name, read in _OTHER_READINGS.items())
    share_outside = np.concatenate([_leave_image(image) for image in checked]).mean()
    if best_fit > _CLEARLY_BETTER * fit_as_given:
        logger.warning(
            "Warning: the boxes look to be in another frame: they fit better (mean IoU %.2f, not %.2f) if they are %s.",
            best_fit,
            fit_as_given,
            best_reading,
        )
    elif share_outside > _MAX_SHARE_OUTSIDE:
        logger.warning(
            "Warning: %.0f%% of the boxes leave their image, so they may be in another frame.", 100 * share_outside
        )


def _fit(images: Sequence[Placed], read: Reading) -> float:
    """Gives the mean IoU of a predicted box with its nearest true one, under one reading."""
    by_image = []
    for image in images:
        overlaps = box_ops.iou(read(image.predicted, image.size), image.truth)
        by_image.append(overlaps.max(axis=1).mean())
    return float(np.mean(by_image))


def _leave_image(image: Placed) -> np.ndarray:
    far_corners = image.predicted[:, 2:]
    return (far_corners > _EDGE_TOLERANCE * np.array(image.size)).any(axis=1)
