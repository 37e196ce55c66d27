"""Turns the images that callers give into upright RGB ones."""

import os
from typing import Any

import numpy as np
from PIL import Image

from flexrel_jax.input_pipeline.formats.deep_pixels import to_eight_bits
from flexrel_jax.input_pipeline.formats.images import read_upright, to_rgb
from flexrel_jax.input_pipeline.formats.orientation import upright
from flexrel_jax.input_pipeline.support.errors import InputError

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray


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
