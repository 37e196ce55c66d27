"""Decoding and resizing. Training and inference both call these, so they cannot drift apart."""

import contextlib
import contextvars
import errno
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import UInt8
from PIL import Image, UnidentifiedImageError

from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.formats import deep_pixels, orientation, tars
from flexrel_jax.input_pipeline.formats.image_openers import open_content
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.support.buckets import subfolder_names
from flexrel_jax.input_pipeline.support.errors import InputError, shortened
from flexrel_jax.input_pipeline.support.files import NEVER_FETCHED, is_address

MAX_PIXELS = 170_000_000
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".ppm"),
    *(".heic", ".heif", ".hif"),
)
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError)
_BAD_PATH_CODES = (errno.ENAMETOOLONG, errno.ELOOP)
_files_read: contextvars.ContextVar[dict[str, bytes]] = contextvars.ContextVar("files_read")


class UnreadableImage(InputError):
    """The file is missing or is no image. A failing disk or network raises OSError, and is never skipped."""


@contextlib.contextmanager
def reading_once() -> Iterator[None]:
    """Keeps the image files that this thread reads in the block, so that a size and the pixels cost one read."""
    token = _files_read.set({})
    try:
        yield
    finally:
        _files_read.reset(token)


def read_image_file(image: str | bytes) -> bytes:
    """Gets the content of an image file, from a path, from inside a tar, or as it was given."""
    if isinstance(image, bytes):
        return image
    files_read = _files_read.get({})
    if image not in files_read:
        files_read[image] = _read_file(image)
    return files_read[image]


def _read_file(image: str) -> bytes:
    if is_address(image):
        raise UnreadableImage(f"{shortened(image)}: {NEVER_FETCHED}")
    try:
        if tars.is_member(image):
            return tars.read_member(image)
        return epath.Path(image).read_bytes()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise UnreadableImage(f"{image}: {error.strerror or 'No such file'}") from error
    except OSError as error:
        if error.errno not in _BAD_PATH_CODES:
            raise
        raise UnreadableImage(f"{shortened(image)}: {error.strerror}") from error
    except ImportError as error:  # a kind of bucket whose library is not installed
        raise UnreadableImage(f"{image}: {error}") from error
    except ValueError as error:
        raise UnreadableImage(f"{image!r}: not a file name: {error}") from error


def list_images(folder: epath.Path) -> Iterator[epath.Path]:
    """Lists the images in a folder and below it, in order, without hidden files."""
    subfolders = subfolder_names(folder)
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.suffix.lower() in IMAGE_SUFFIXES:
            yield path
        elif path.name in subfolders:
            yield from list_images(path)


@contextlib.contextmanager
def _opened(content: bytes, name: str, max_pixels: int = MAX_PIXELS) -> Iterator[Image.Image]:
    """Reads an image's header. What Pillow raises here, or in the `with` block, becomes `UnreadableImage`."""
    try:
        yield open_content(content, max_pixels)
    except UnidentifiedImageError as error:
        problem = "not an image" if content else "the file is empty"
        raise UnreadableImage(f"{name}: {problem}") from error
    except Image.DecompressionBombError as error:  # Pillow's own limit is above ours, but comes first
        raise UnreadableImage(f"{name}: is over the limit of {max_pixels:,} pixels") from error
    except _DECODING_ERRORS as error:
        raise UnreadableImage(f"{name}: {str(error).strip()}") from error


def decode_image(content: bytes, name: str, apply_exif: bool, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Decodes an image file to 8-bit RGB.

    Args:
        content: The file's bytes.
        name: What a message calls the image.
        apply_exif: Whether to turn the image as its EXIF orientation says, as a viewer does.
        max_pixels: A larger image is refused before it is decoded.
    """
    with _opened(content, name, max_pixels) as image:
        deep_pixels.load_in_full(image, content)
        return to_rgb(orientation.upright(image) if apply_exif else image)


def decode_reduced(content: bytes, name: str, longest: int, max_pixels: int) -> tuple[Image.Image, tuple[int, int]]:
    """Decodes an image upright with at most `longest` pixels a side, in little memory. Also gives its full size."""
    with _opened(content, name, max_pixels) as image:
        size = orientation.upright_size(image)
        image.draft(None, (longest, longest))  # a JPEG file is then never whole in memory
        deep_pixels.load_in_full(image, content)
        if image.mode in ("L", "LA", "RGB", "RGBA", "CMYK") and "transparency" not in image.info:
            image.thumbnail((longest, longest))  # before turning and converting, each of which makes a copy
        reduced = to_rgb(orientation.upright(image))
        reduced.thumbnail((longest, longest))
        return reduced, size


def read_as_stored(path: str) -> Image.Image:
    """Reads an image upright, in its own mode, for when its values are not colours."""
    with _opened(read_image_file(path), path) as image:
        return orientation.upright(image)


def read_upright(path: str) -> Image.Image:
    """Reads a user's image as a viewer shows it."""
    return decode_image(read_image_file(path), path, apply_exif=True)


class Sizes(NamedTuple):
    """An image's width and height, both ways up."""

    stored: tuple[int, int]
    upright: tuple[int, int]
    is_turned: bool  # by its EXIF orientation, which may leave the size as it is


def read_sizes(image: str | bytes) -> Sizes:
    """Reads an image's header, without decoding its pixels."""
    with _opened(read_image_file(image), image if isinstance(image, str) else "an image in a table") as opened:
        return Sizes(opened.size, orientation.upright_size(opened), orientation.is_turned(opened))


def image_size(path: str, apply_exif: bool) -> tuple[int, int]:
    sizes = read_sizes(path)
    return sizes.upright if apply_exif else sizes.stored


def to_rgb(image: Image.Image) -> Image.Image:
    """Converts any of Pillow's modes to 8-bit RGB, with anything transparent laid over white."""
    if image.mode.startswith(("I", "F")):  # Pillow would clip such values to 0 to 255, not scale them
        image = Image.fromarray(deep_pixels.to_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def open_image(record: Record) -> Image.Image:
    """Decodes a record's image, the way up that its boxes refer to."""
    return decode_image(read_image_file(record.image), record.image_name, record.apply_exif)


def resize(image: Image.Image, size: int, window: Sequence[float] = WHOLE_IMAGE) -> UInt8[np.ndarray, "size size 3"]:
    """Squashes an image, or a window of it, to a square. SigLIP was trained so, and normalised boxes stay valid."""
    x0, y0, x1, y1 = window
    pixel_box = (x0 * image.width, y0 * image.height, x1 * image.width, y1 * image.height)
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, pixel_box))


def load_pixels(record: Record, size: int, window: Sequence[float] = WHOLE_IMAGE) -> UInt8[np.ndarray, "size size 3"]:
    """Gives a record's image as the model takes it."""
    return resize(open_image(record), size, window)
