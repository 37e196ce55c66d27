"""A region's mask, which says what part of its box it fills. It is relative to the box, and so moves with it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from numpy.typing import ArrayLike

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.box_formats import Size
from flexrel_jax.input_pipeline.formats.segmentations import Polygons, RunLengths, Shape

MASK_CELLS = 48  # a side; finer than any model's patches, and a multiple of the cells that a backbone cuts a box into
FILLED = 255
UNREADABLE_MASK = "mask that is neither polygons nor a run-length code, whose box is used"

MaskCells = UInt8[np.ndarray, "cells cells"]  # how much of each cell of a box is in the mask, up to FILLED


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Mask:
    """Keeps a shape as compactly as it was given, and draws it only when a model needs it."""

    shape: Shape
    frame: Size  # the image's width and height, in the shape's units
    window: tuple[float, ...]  # the region's box, as fractions of that frame

    @classmethod
    def under(cls, box: ArrayLike, shape: Shape, frame: Size) -> "Mask":
        """The part of a shape that lies under a box of its image. Only polygons need `frame`."""
        return cls(shape, frame if isinstance(shape, Polygons) else shape.size, tuple(np.asarray(box).tolist()))

    def cells(self) -> MaskCells:
        """Draws the mask over its box. Any trace of it counts, and one that misses its box leaves the box whole."""
        coverage = self.shape.coverage(box_ops.to_pixels(np.array(self.window), *self.frame), MASK_CELLS)
        cells = np.maximum(np.round(coverage * FILLED), coverage > 0).astype(np.uint8)
        return cells if cells.any() else whole_box()

    def part(self, box: Float[np.ndarray, " 4"]) -> "Mask":
        """The mask of a smaller box, which is given as fractions of this mask's box."""
        return dataclasses.replace(self, window=tuple(box_ops.placed_in(self.window, box).tolist()))

    def as_segmentation(self, box: Float[np.ndarray, " 4"], size: Size) -> Any:
        """Gives COCO's JSON for the mask of this box, or None if its shape is no longer in the image's frame."""
        if not np.allclose(box, self.window, atol=1e-5):
            return None
        if isinstance(self.shape, Polygons):
            scale = np.divide(size, self.frame)
            return [(corners * scale).round(2).ravel().tolist() for corners in self.shape.parts]
        if isinstance(self.shape, RunLengths):
            width, height = self.shape.size
            return {"size": [height, width], "counts": self.shape.runs.tolist()}
        return None


def whole_box() -> MaskCells:
    return np.full((MASK_CELLS, MASK_CELLS), FILLED, np.uint8)


def draw_masks(masks: Sequence[Mask | None]) -> UInt8[np.ndarray, "boxes cells cells"] | None:
    """Draws some boxes' masks. Gives None if all fill their boxes, so that they run exactly as boxes do."""
    if not any(masks):
        return None
    drawn = np.stack([mask.cells() if mask else whole_box() for mask in masks])
    return None if (drawn == FILLED).all() else drawn


def cut_masks(
    masks: Sequence[Mask | None], boxes: Float[np.ndarray, "boxes 4"], clipped: Float[np.ndarray, "boxes 4"]
) -> tuple[Mask | None, ...]:
    """Cuts from each mask what clipping has cut from its box."""
    cut = list(masks)
    if not any(masks):
        return tuple(cut)
    was_clipped = (np.abs(boxes - clipped) > 1e-6).any(axis=1) & box_ops.has_area(clipped)
    for index in np.flatnonzero(was_clipped).tolist():
        if mask := masks[index]:
            origin = np.tile(boxes[index, :2], 2)
            cut[index] = mask.part((clipped[index] - origin) / (np.tile(boxes[index, 2:], 2) - origin))
    return tuple(cut)
