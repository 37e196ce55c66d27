"""Decoding and resizing. Training and inference both call these, so they cannot drift apart."""

import contextlib
import io
from collections.abc import Iterator

import numpy as np
from etils import epath
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from flexrel_jax.input_pipeline.formats import tars
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.support.errors import InputError

MAX_PIXELS = 170_000_000
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF values that swap width and height
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")  # leaves out EPS, which runs Ghostscript
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".ppm")


class UnreadableImage(InputError):
    """The file is missing or is no image. A failing disk or network raises OSError, and is never skipped."""


def read_image_file(image: str | bytes) -> bytes:
    """Gets the content of an image file, from a path, from inside a tar, or as it was given."""
    if isinstance(image, bytes):
        return image
    try:
        if tars.is_member(image):
            return tars.read_member(image)
        return epath.Path(image).read_bytes()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise UnreadableImage(f"{image}: {error.strerror or 'No such file'}") from error
    except ValueError as error:
        raise UnreadableImage(f"{image!r}: not a file name: {error}") from error


def list_images(folder: epath.Path) -> Iterator[epath.Path]:
    """Lists the images in a folder and below it, in order, without hidden files."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.suffix.lower() in IMAGE_SUFFIXES:
            yield path
        elif path.is_dir():
            yield from list_images(path)


@contextlib.contextmanager
def _opened(content: bytes, name: str, max_pixels: int = MAX_PIXELS) -> Iterator[Image.Image]:
    """Reads an image's header. What Pillow raises here, or in the `with` block, becomes `UnreadableImage`."""
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > max_pixels:
            raise ValueError(f"{image.width} x {image.height} is over the limit of {max_pixels:,} pixels")
        yield image
    except UnidentifiedImageError as error:
        problem = "not an image" if content else "the file is empty"
        raise UnreadableImage(f"{name}: {problem}") from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise UnreadableImage(f"{name}: {error}") from error


def decode_image(content: bytes, name: str, apply_exif: bool, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Decodes an image file to 8-bit RGB.

    Args:
        content: The file's bytes.
        name: What a message calls the image.
        apply_exif: Whether to turn the image as its EXIF orientation says, as a viewer does.
        max_pixels: A larger image is refused before it is decoded.
    """
    with _opened(content, name, max_pixels) as image:
        image.load()
        if apply_exif:
            ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image)


def read_upright(path: str) -> Image.Image:
    """Reads a user's image as a viewer shows it."""
    return decode_image(read_image_file(path), path, apply_exif=True)


def image_size(path: str, apply_exif: bool) -> tuple[int, int]:
    """Reads an image's width and height, without decoding it."""
    with _opened(read_image_file(path), path) as image:
        if image.format == "TIFF":  # Pillow's TIFF reader has turned the size already
            return image.size
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        if apply_exif and orientation in _SIDEWAYS_ORIENTATIONS:
            return image.height, image.width
        return image.size


def to_rgb(image: Image.Image) -> Image.Image:
    """Converts any of Pillow's modes to 8-bit RGB, with anything transparent laid over white."""
    if image.mode.startswith("I"):  # Pillow would clip 16-bit values to 255, not scale them
        high_bytes = np.asarray(image).clip(0, 65535) >> 8
        image = Image.fromarray(high_bytes.astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def open_image(record: Record) -> Image.Image:
    """Decodes a record's image, the way up that its boxes refer to."""
    name = record.image if isinstance(record.image, str) else f"image {record.image_id}"
    return decode_image(read_image_file(record.image), name, record.apply_exif)


def resize(image: Image.Image, size: int) -> UInt8[np.ndarray, "size size 3"]:
    """Squashes an image to a square with no crop, as SigLIP was trained, so normalised boxes stay valid."""
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))


def load_pixels(record: Record, size: int) -> UInt8[np.ndarray, "size size 3"]:
    """Gives a record's image as the model takes it."""
    return resize(open_image(record), size)
