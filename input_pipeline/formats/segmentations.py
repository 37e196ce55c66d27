"""The shapes in which a mask may be given: polygons, COCO's run-length codes, and plain pixels."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Num
from PIL import Image, ImageDraw

from flexrel_jax.input_pipeline.support.errors import InputError

MAX_CODED_PIXELS = 170_000_000
_SAMPLES_PER_CELL = 4  # a side, when a polygon is drawn
_FARTHEST_CORNER = 1e6  # in samples; Pillow's arithmetic overflows further out
_LONGEST_NUMBER = 7  # in characters of a run-length code

PixelBox = Float[np.ndarray, " 4"]
Coverage = Float[np.ndarray, "cells cells"]  # the share of each cell that lies in the shape


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Polygons:
    """The union of one or more polygons."""

    parts: tuple[Float[np.ndarray, "corners 2"], ...]

    def bounds(self) -> PixelBox:
        corners = np.concatenate(self.parts)
        return np.concatenate([corners.min(axis=0), corners.max(axis=0)])

    def coverage(self, box: PixelBox, cells: int) -> Coverage:
        side = cells * _SAMPLES_PER_CELL
        canvas = Image.new("F", (side, side))
        for corners in self.parts:
            on_canvas = (corners - box[:2]) / (box[2:] - box[:2]) * side
            ImageDraw.Draw(canvas).polygon(on_canvas.clip(-_FARTHEST_CORNER, _FARTHEST_CORNER).ravel().tolist(), 1.0)
        return np.asarray(canvas.reduce(_SAMPLES_PER_CELL))


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Pixels:
    """A picture of a shape, which is 0 outside it. Values between 0 and 1 cover a part of their pixel."""

    values: Num[np.ndarray, "height width"] | Bool[np.ndarray, "height width"]

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.values.shape
        return width, height

    def bounds(self) -> PixelBox:
        rows = np.flatnonzero(self.values.any(axis=1))
        columns = np.flatnonzero(self.values.any(axis=0))
        if not len(rows):
            raise InputError("The mask is empty.")
        return np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1], float)

    def coverage(self, box: PixelBox, cells: int) -> Coverage:
        box = box.round(3)  # so that a float's error does not take in another row of pixels
        left, top = np.floor(box[:2]).astype(int).clip(min=0)
        right, bottom = np.ceil(box[2:]).astype(int).clip(min=0)
        crop = Image.fromarray(self.values[top:bottom, left:right].astype(np.float32))
        if not (crop.width and crop.height):
            return np.zeros((cells, cells))
        in_crop = np.clip(box - [left, top, left, top], 0, [*crop.size, *crop.size])
        return np.asarray(crop.resize((cells, cells), Image.Resampling.BOX, tuple(in_crop.tolist())))


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class RunLengths:
    """The lengths of the runs outside and inside a shape in turn, down each column of pixels."""

    runs: Int[np.ndarray, " runs"]
    size: tuple[int, int]  # width and height

    def bounds(self) -> PixelBox:
        return self._decoded().bounds()

    def coverage(self, box: PixelBox, cells: int) -> Coverage:
        return self._decoded().coverage(box, cells)

    def _decoded(self) -> Pixels:
        is_inside = np.arange(len(self.runs)) % 2 == 1
        return Pixels(np.repeat(is_inside, self.runs).reshape(self.size).T)


Shape = Polygons | Pixels | RunLengths


def parse_segmentation(value: Any) -> Polygons | RunLengths:
    """Reads `{"size": [height, width], "counts": ...}`, a polygon, or a list of polygons that make one shape.

    A polygon is `[x, y, x, y, ...]` or `[[x, y], [x, y], ...]`.
    """
    try:
        return _run_lengths(value) if isinstance(value, dict) else _polygons(value)
    except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            "A mask is a polygon of three or more corners, a list of polygons, or COCO's run-length code, "
            "whose counts add up to its size."
        ) from error


def _polygons(value: Any) -> Polygons:
    is_one = np.shape(value[0]) in ((), (2,))
    parts = [np.asarray(part, np.float32).reshape(-1, 2) for part in ([value] if is_one else value)]
    parts = [corners for corners in parts if len(corners) >= 3]  # COCO's own files have a few shorter ones
    if not parts or not all(np.isfinite(corners).all() for corners in parts):
        raise ValueError("no polygon of finite corners")
    return Polygons(tuple(parts))


def _run_lengths(code: dict[str, Any]) -> RunLengths:
    height, width = map(int, code["size"])
    counts = code["counts"]
    runs = _decompress(counts) if isinstance(counts, str | bytes) else np.asarray(counts, np.int64)
    has_usable_size = min(height, width) > 0 and height * width <= MAX_CODED_PIXELS
    if not has_usable_size or runs.ndim != 1 or runs.min() < 0 or sum(runs.tolist()) != height * width:
        raise ValueError("the runs do not fill the size")
    return RunLengths(runs.astype(np.int32), (width, height))


def _decompress(counts: str | bytes) -> Int[np.ndarray, " runs"]:
    """Reads COCO's text for the runs. Its own decoder is not used, as it does not check damaged text.

    A number is written 5 bits to a character, lowest first. Bit 32 says that more follow, and the last one's bit 16
    is the sign. From the fourth on, a number is the difference from the run two before it.
    """
    text = counts.encode() if isinstance(counts, str) else counts
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(codes & 32 == 0)
    lengths = np.diff(ends, prepend=-1)
    if codes.min() < 0 or codes.max() >= 64 or lengths.sum() != len(codes) or lengths.max() > _LONGEST_NUMBER:
        raise ValueError("not a run-length code")
    starts = ends + 1 - lengths
    places = np.arange(len(codes)) - np.repeat(starts, lengths)
    runs = np.add.reduceat((codes & 31) << 5 * places, starts)
    runs -= np.where(codes[ends] & 16, 1 << 5 * lengths, 0)
    runs[1::2] = runs[1::2].cumsum()
    runs[2::2] = runs[2::2].cumsum()
    return runs
