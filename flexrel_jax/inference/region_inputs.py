"""Turns the boxes, masks, polygons and run-length codes that callers give into checked regions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from flexrel_jax.inference.regions import PixelRegion
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.segmentations import Pixels, Polygons, Shape, parse_segmentation
from flexrel_jax.input_pipeline.masks import Mask
from flexrel_jax.input_pipeline.support.errors import InputError

MAX_BOXES = 10_000
_FEWEST_POLYGON_NUMBERS = 6

Size = tuple[int, int]


class BoxOutsideImage(InputError):
    """A region is well formed, but does not fit this image. It may still suit another."""


def as_regions(given: Any, size: Size) -> tuple[list[PixelRegion], bool]:
    """Turns a caller's `boxes` into regions, clipped to an image of `size`. None is the whole image.

    The second result says whether the caller gave a single region, and not a list of them.
    """
    if given is None:
        return [PixelRegion(np.array([0.0, 0.0, *size]))], True
    if region := _as_one_region(given, size):
        return [region], True
    if isinstance(given, str | bytes) or not hasattr(given, "__len__") or getattr(given, "ndim", 1) == 0:
        raise _not_a_region(given, size)
    if getattr(given, "ndim", 0) == 2 and given.shape[1] != 4:  # a mask of another size, whose rows are no polygons
        raise _not_a_region(given, size)
    if len(given) > MAX_BOXES:
        raise InputError(f"An image can have up to {MAX_BOXES:,} boxes, not {len(given):,}.")

    regions = []
    for item in given if isinstance(given, list | tuple) else np.asarray(given):
        region = _as_one_region(item, size)
        if region is None:
            raise _not_a_region(given, size)
        regions.append(region)
    return regions, False


def as_points(given: Any, size: Size) -> Float[np.ndarray, "points 2"]:
    """Checks one point `(x, y)` in pixels, or a list of them."""
    points = _numbers(given)
    if points is None or (points.size and (points.ndim not in (1, 2) or points.shape[-1] != 2)):
        raise InputError("A point is x, y in pixels.")
    points = points.reshape(-1, 2).astype(float)
    for point in points:
        if not ((point >= 0) & (point <= size)).all():
            raise BoxOutsideImage(f"The point {_text(point)} is outside the image, which is {_size_text(size)}.")
    return points


def _as_one_region(given: Any, size: Size) -> PixelRegion | None:
    """Gives None for anything else, such as a list of regions."""
    if isinstance(given, PixelRegion):
        return given
    if isinstance(given, Shape):
        return _region_of_shape(given, size)
    if isinstance(given, Image.Image):
        return _region_of_shape(Pixels(_inside_of_picture(given)), size)
    if isinstance(given, dict):
        return _region_of_shape(parse_segmentation(given), size)

    array = _numbers(given)
    if array is not None and _is_mask(array, size):
        return _region_of_shape(Pixels(_inside(array, is_inexact=array.dtype.kind == "f")), size)
    if array is not None and array.shape == (4,):
        return PixelRegion(_clipped(array.astype(float), size))
    if _is_polygon(array) or (isinstance(given, list | tuple) and given and all(map(_is_flat_polygon, given))):
        return _region_of_shape(parse_segmentation(given), size)
    return None


def _numbers(given: Any) -> np.ndarray | None:
    """Makes an array of what is one, and gives None for a list whose entries differ in shape or are not numbers."""
    try:
        array = np.asarray(given)
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except (ValueError, TypeError):
        return None


def _is_mask(array: np.ndarray, size: Size) -> bool:
    """For an image 4 pixels wide, rows of numbers are taken as boxes."""
    width, height = size
    return array.ndim == 2 and (array.dtype == bool or (array.shape == (height, width) and width != 4))


def _is_polygon(array: np.ndarray | None) -> bool:
    return array is not None and array.size >= _FEWEST_POLYGON_NUMBERS and array.shape[1:] in ((), (2,))


def _is_flat_polygon(given: Any) -> bool:
    """COCO's polygons are lists. The rows of an array are more likely those of a mask of the wrong size."""
    array = _numbers(given) if isinstance(given, list | tuple) else None
    return array is not None and array.ndim == 1 and _is_polygon(array)


def _inside_of_picture(picture: Image.Image) -> Bool[np.ndarray, "height width"]:
    """Reads a mask as programs save one: a cut-out by its transparency, and any other by what is not black."""
    if picture.has_transparency_data:
        opacity = np.asarray(picture.convert("RGBA").getchannel("A"))
        if opacity.min() < opacity.max():
            return opacity > 0
    is_colour = len(picture.getbands()) > 1 or picture.mode == "P"
    values = np.asarray(picture.convert("RGB")).max(axis=-1) if is_colour else np.asarray(picture)
    return _inside(values, is_inexact=picture.mode == "F" or picture.format in ("JPEG", "WEBP"))


def _inside(values: np.ndarray, is_inexact: bool) -> Bool[np.ndarray, "height width"]:
    """Probabilities and compressed pixels are not quite 0 outside a mask, so they count from half of their highest."""
    has_logits = values.min(initial=0) < 0
    return values > (values.max(initial=0) / 2 if is_inexact and not has_logits else 0)


def _region_of_shape(shape: Shape, size: Size) -> PixelRegion:
    if not isinstance(shape, Polygons) and shape.size != size:
        raise BoxOutsideImage(f"The mask is {_size_text(shape.size)}, and the image is {_size_text(size)}.")
    bounds = shape.bounds().astype(float)
    if not box_ops.has_area(bounds[None]).all():
        raise InputError("The polygon has no area.")
    box = _clipped(bounds, size)
    return PixelRegion(box, Mask.under(box_ops.normalise(box, *size)[0], shape, size))


def _clipped(box: Float[np.ndarray, " 4"], size: Size) -> Float[np.ndarray, " 4"]:
    """Clips a box to the image, and refuses one that cannot be what the caller meant."""
    clipped = np.clip(box, 0, (*size, *size))
    has_area, is_inside = box_ops.has_area(np.stack([box, clipped]))
    if not (has_area and np.isfinite(box).all()):
        raise InputError(f"The box {_text(box)} is reversed or empty: give x0,y0,x1,y1 with x0 < x1 and y0 < y1.")
    if not is_inside:
        raise BoxOutsideImage(f"The box {_text(box)} is outside the image, which is {_size_text(size)}.")
    if box.max() <= 1 and (box % 1).any():
        raise InputError(f"The box {_text(box)} is smaller than a pixel. Give boxes in pixels, not as fractions.")
    return clipped


def _not_a_region(given: Any, size: Size) -> InputError:
    width, height = size
    array = _numbers(given)
    found = "" if array is None else f" This has the shape {array.shape}."
    return InputError(
        f"A box is x0, y0, x1, y1 in pixels, or a mask of {height} rows and {width} columns, "
        f"a polygon or a run-length code.{found}"
    )


def _text(numbers: Sequence[float] | np.ndarray) -> str:
    return ",".join(f"{value:g}" for value in numbers)


def _size_text(size: Size) -> str:
    return "{} x {} pixels".format(*size)
