"""Turns the images, boxes and masks that callers give into the forms used inside."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.deep_pixels import to_eight_bits
from flexrel_jax.input_pipeline.formats.images import read_upright, to_rgb
from flexrel_jax.input_pipeline.formats.orientation import upright
from flexrel_jax.input_pipeline.support.errors import InputError

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray

MAX_BOXES = 10_000


class BoxOutsideImage(InputError):
    """A box is well formed, but none of it lies in this image. It may still suit a larger one."""


def is_many(images: Any) -> bool:
    """Says whether a caller gave several images, as a list, a tuple or a stacked array."""
    return isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4


def as_image(image: ImageLike) -> Image.Image:
    """Turns a path, a PIL image or an array into an upright RGB image."""
    if isinstance(image, str | os.PathLike):
        return read_upright(os.fspath(image))
    if isinstance(image, Image.Image):
        return to_rgb(upright(image))
    return _from_array(np.asarray(image))


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype.kind == "f" and array.size and array.min() >= 0 and array.max() <= 1:
        array = np.round(array * 255).astype(np.uint8)
    elif array.dtype == np.uint16:
        array = to_eight_bits(array)
    channels = array.shape[2:]
    has_image_shape = array.size > 0 and array.ndim >= 2 and channels in ((), (1,), (3,), (4,))
    if array.dtype != np.uint8 or not has_image_shape:
        raise InputError(
            "An image is a path, a PIL image, or an array of height x width [x 1, 3 or 4] that holds uint8, uint16 or "
            f"floats from 0 to 1. This is {array.dtype} of shape {array.shape}."
        )
    if channels == (1,):
        array = array[..., 0]
    return to_rgb(Image.fromarray(array))


def _is_mask(array: np.ndarray, size: tuple[int, int]) -> bool:
    """Says whether an array is one mask or several. For an image 4 pixels wide, numbers are taken as boxes."""
    width, height = size
    return array.shape[-2:] == (height, width) and (array.dtype == bool or width != 4)


def _mask_box(mask: np.ndarray) -> list[int]:
    rows = np.flatnonzero(mask.any(axis=1))
    columns = np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        raise InputError("The mask is empty.")
    return [columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]


def as_boxes(given: Any, size: tuple[int, int]) -> tuple[Float[np.ndarray, "boxes 4"], bool]:
    """Turns a caller's boxes or masks into boxes in pixels, clipped to an image of `size`. None is the whole image.

    The second result says whether the caller gave a single region, and not a list of them.
    """
    width, height = size
    if given is None:
        return np.array([[0.0, 0.0, width, height]]), True
    expected = f"x0, y0, x1, y1 in pixels, or a mask of {height} rows and {width} columns"
    try:
        array = np.asarray(given.convert("L") if isinstance(given, Image.Image) else given)
        if _is_mask(array, size):
            boxes = [_mask_box(mask) for mask in array.reshape(-1, height, width)]
            array = np.array(boxes if array.ndim > 2 else boxes[0])
        array = array.astype(float)
    except (ValueError, TypeError) as error:
        raise InputError(f"A box is {expected}.") from error
    if array.size and (array.ndim not in (1, 2) or array.shape[-1] != 4):
        raise InputError(f"A box is {expected}. This has the shape {array.shape}.")
    if array.size > 4 * MAX_BOXES:
        raise InputError(f"An image can have up to {MAX_BOXES:,} boxes, not {len(array):,}.")
    return _clipped(array.reshape(-1, 4), size), array.shape == (4,)


def _clipped(boxes: Float[np.ndarray, "boxes 4"], size: tuple[int, int]) -> Float[np.ndarray, "boxes 4"]:
    """Clips boxes to the image, and refuses any that cannot be what the caller meant."""
    width, height = size
    clipped = np.clip(boxes, 0, (width, height, width, height))
    for box, has_area, inside in zip(boxes, box_ops.has_area(boxes), box_ops.has_area(clipped), strict=True):
        if not (has_area and np.isfinite(box).all()):
            raise InputError(f"The box {_text(box)} is reversed or empty: give x0,y0,x1,y1 with x0 < x1 and y0 < y1.")
        if not inside:
            raise BoxOutsideImage(f"The box {_text(box)} is outside the image, which is {width} x {height} pixels.")
        if box.max() <= 1 and (box % 1).any():
            raise InputError(f"The box {_text(box)} is smaller than a pixel. Give boxes in pixels, not as fractions.")
    return clipped


def _text(box: Sequence[float]) -> str:
    return ",".join(f"{value:g}" for value in box)
