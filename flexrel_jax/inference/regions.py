"""The regions of one image as inference passes them on: boxes, each of which may have a mask."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.masks import Mask, draw_masks
from flexrel_jax.input_pipeline.records import Record


class PixelRegion(NamedTuple):
    """One region that has been checked, and lies inside its image."""

    box: Float[np.ndarray, " 4"]  # in pixels
    mask: Mask | None = None


@dataclasses.dataclass(frozen=True)
class ImageRegions:
    """One image's regions, as arrays for a model."""

    boxes: Float[np.ndarray, "boxes 4"]  # as fractions
    masks: UInt8[np.ndarray, "boxes cells cells"] | None = None  # None if every region fills its box

    @classmethod
    def in_image(cls, regions: Sequence[PixelRegion], size: tuple[int, int]) -> "ImageRegions":
        boxes = box_ops.normalise([region.box for region in regions], *size)
        return cls(boxes, draw_masks([region.mask for region in regions]))

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, part: slice) -> "ImageRegions":
        return ImageRegions(self.boxes[part], None if self.masks is None else self.masks[part])


def regions_of(record: Record, size: tuple[int, int]) -> list[PixelRegion]:
    """A record's regions, in an image of this size."""
    return list(map(PixelRegion, box_ops.to_pixels(record.boxes, *size), record.mask_of_each))
