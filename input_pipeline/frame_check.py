"""Refuses boxes that make no sense in the format that they are read in, and names the one that they look like.

Boxes in the right format lie inside their images, and between them reach the far edges. In a wrong one many are
reversed or hang outside, or else all of them huddle in the top left corner.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float

from flexrel_jax.input_pipeline.box_formats import ALL_FORMATS, BoxFormat, Size
from flexrel_jax.input_pipeline.support.errors import INSPECT, InputError

logger = logging.getLogger(__name__)

T = TypeVar("T")

SAMPLE_IMAGES = 200
# As shares of the image's side:
_OVERHANG = 0.03
_GROSS_OVERHANG = 0.25
_SPECK = 0.002
_SHORT_REACH = 0.75
_FULL_REACH = 0.85
# As shares of the boxes:
_DIRT = 0.08  # real datasets stay well below this
_MOST = 0.5
_EQUALLY_GOOD = 0.02
# As numbers of boxes:
_FEW_MISFITS = 3
_ENOUGH_TO_JUDGE_REACH = 30


class WrongFrame(InputError):
    """A dataset's boxes do not fit its images."""


class StatedBoxes(NamedTuple):
    """One image's boxes, as its file gives them."""

    numbers: Float[np.ndarray, "boxes 4"]
    size: Size


class _Fit(NamedTuple):
    """How well a sample of boxes fits its images in one format."""

    box_format: BoxFormat
    boxes: int
    misfits: int
    gross_misfits: int
    reach: float  # how far the boxes go right, down, or along their image's longer side: the least of the three

    @property
    def misfit_share(self) -> float:
        return self.misfits / self.boxes


def spread(items: Sequence[T], count: int = SAMPLE_IMAGES) -> list[T]:
    """Picks up to `count` items from all over a sequence, the same ones every time."""
    chosen = np.random.default_rng(0).choice(len(items), min(count, len(items)), replace=False)
    return [items[index] for index in sorted(chosen.tolist())]


def check_frame(name: str, sample: Iterable[StatedBoxes], box_format: BoxFormat) -> None:
    """Raises `WrongFrame` if the sample's boxes are not in this format. `name` is the dataset's, for the message."""
    images = [StatedBoxes(numbers[np.isfinite(numbers).all(axis=1)], size) for numbers, size in sample]
    if not any(len(image.numbers) for image in images):
        return
    fit = _measure(images, box_format)
    likely = _better_formats(images, fit)
    is_dirty = fit.misfits >= _FEW_MISFITS and fit.misfit_share > _DIRT
    problem = f"{fit.misfits:,} of {fit.boxes:,} sampled boxes are reversed, outside their image or under a pixel"
    if likely and _falls_short(fit) and not is_dirty:
        problem = f"{fit.boxes:,} sampled boxes all keep to the top or the left of their images"
    elif fit.gross_misfits < _MOST * fit.boxes and not (is_dirty and (likely or fit.misfit_share >= _MOST)):
        if is_dirty:
            logger.warning("Warning: %s: %s. %s", name, problem, INSPECT)
        return
    raise WrongFrame(
        f"{name}: read as {box_format}, {problem}.\n{_advice(likely)}\n"
        f"{INSPECT} If they are right, set check_boxes=False (--no-check-boxes)."
    )


def _measure(images: Sequence[StatedBoxes], box_format: BoxFormat) -> _Fit:
    boxes = np.concatenate([box_format.to_boxes(*image) for image in images])
    pixel_sizes = np.concatenate([np.full((len(numbers), 2), 1 / np.array(size)) for numbers, size in images])
    near_corners = boxes[:, :2]
    far_corners = boxes[:, 2:]
    is_reversed = (far_corners < near_corners).any(axis=1)
    is_speck = (far_corners <= np.maximum(2 * pixel_sizes, _SPECK)).all(axis=1) & (far_corners > 0).any(axis=1)
    overhang = np.maximum(-boxes, boxes - 1).max(axis=1)
    along_longer_side = np.take_along_axis(far_corners, pixel_sizes.argmin(axis=1, keepdims=True), axis=1)
    return _Fit(
        box_format,
        boxes=len(boxes),
        misfits=int((is_reversed | is_speck | (overhang > _OVERHANG)).sum()),
        gross_misfits=int((is_reversed | is_speck | (overhang > _GROSS_OVERHANG)).sum()),
        reach=float(np.quantile(np.hstack([far_corners, along_longer_side]), 0.98, axis=0).min()),
    )


def _falls_short(fit: _Fit, reach: float = _SHORT_REACH) -> bool:
    return fit.boxes >= _ENOUGH_TO_JUDGE_REACH and fit.reach < reach


def _better_formats(images: Sequence[StatedBoxes], stated: _Fit) -> list[BoxFormat]:
    """Lists the formats that the boxes fit best, if they fit any, the likeliest first."""
    fits = [_measure(images, other) for other in ALL_FORMATS if other != stated.box_format]
    allowed = min(stated.misfit_share / 4, _DIRT)
    fits = [fit for fit in fits if fit.misfit_share <= allowed and not _falls_short(fit, _FULL_REACH)]
    if _falls_short(stated) and stated.misfit_share <= _DIRT:
        # Small boxes in one part of the picture reach further in any layout that adds two of their numbers.
        fits = [fit for fit in fits if fit.box_format.unit != stated.box_format.unit]
    if not fits:
        return []

    def rank(fit: _Fit) -> tuple[float, float]:
        changes = sum(ours != theirs for ours, theirs in zip(fit.box_format, stated.box_format, strict=True))
        gap = abs(1 - fit.reach)
        return (gap, changes) if fit.boxes >= _ENOUGH_TO_JUDGE_REACH else (changes, gap)

    lowest = min(fit.misfit_share for fit in fits)
    return [fit.box_format for fit in sorted(fits, key=rank) if fit.misfit_share <= lowest + _EQUALLY_GOOD]


def _advice(likely: Sequence[BoxFormat]) -> str:
    if not likely:
        return "They fit no other box_format or box_unit either. Were the images resized, or does y come before x?"
    layout, unit = best = likely[0]
    return (
        f"They look like {best}. If so, state it with box_format={layout},box_unit={unit} in the config, "
        f"or with --box-format {layout} --box-unit {unit}."
    )
