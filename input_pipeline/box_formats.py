"""The ways in which a file may write a box as four numbers."""

from typing import Literal, NamedTuple, get_args

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from flexrel_jax.input_pipeline import boxes as box_ops

Layout = Literal["xyxy", "xywh", "cxcywh"]
Unit = Literal["pixels", "fractions", "thousandths"]
Size = tuple[float, float]  # an image's width and height

_LAYOUT_WORDS = {"xyxy": "corners (x0, y0, x1, y1)", "xywh": "x, y, w, h", "cxcywh": "centre x, centre y, w, h"}
_UNIT_WORDS = {"pixels": "pixels", "fractions": "fractions (0 to 1)", "thousandths": "thousandths (0 to 1000)"}


class BoxFormat(NamedTuple):
    layout: Layout
    unit: Unit

    def __str__(self) -> str:
        return f"{_LAYOUT_WORDS[self.layout]} in {_UNIT_WORDS[self.unit]}"

    def frame(self, size: Size) -> Size:
        """An image's width and height in this format's unit."""
        return {"pixels": size, "fractions": (1, 1), "thousandths": (1000, 1000)}[self.unit]

    def to_boxes(self, numbers: ArrayLike, size: Size) -> Float[np.ndarray, "boxes 4"]:
        """Converts a file's numbers to FlexRel's boxes, which are not yet clipped."""
        scaled = box_ops.normalise(numbers, *self.frame(size))
        if self.layout == "cxcywh":
            scaled[:, :2] -= scaled[:, 2:] / 2
        return scaled if self.layout == "xyxy" else box_ops.from_xywh(scaled)

    def from_corners(self, corners: ArrayLike) -> Float[np.ndarray, "boxes 4"]:
        """Rewrites corners in this layout. Their unit stays as it is."""
        numbers = np.asarray(corners, np.float64).reshape(-1, 4)
        if self.layout != "xyxy":
            numbers = box_ops.to_xywh(numbers)
        if self.layout == "cxcywh":
            numbers[:, :2] += numbers[:, 2:] / 2
        return numbers


ALL_FORMATS = tuple(BoxFormat(layout, unit) for layout in get_args(Layout) for unit in get_args(Unit))
