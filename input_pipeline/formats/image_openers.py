"""Opens the content of an image file with Pillow, or in another way where Pillow refuses a good picture."""

import contextlib
import io

import numpy as np
import pillow_heif
import tifffile
from PIL import ExifTags, Image, UnidentifiedImageError

from flexrel_jax.input_pipeline.formats import deep_pixels, orientation

_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")  # leaves out EPS, which runs Ghostscript
_EXIF_LABEL = b"Exif"
_EXIF_BYTES = 2**16  # the most that a JPEG segment holds


def open_content(content: bytes, max_pixels: int) -> Image.Image:
    """Opens an image of any supported format, whatever its file is called. Raises ValueError for one that is too big.

    If no opener takes the file, the error is Pillow's.
    """
    image: Image.Image | None
    try:
        image = Image.open(io.BytesIO(content), formats=_PILLOW_FORMATS)
    except (UnidentifiedImageError, ValueError):
        image = _open_without_exif(content) or _open_heic(content) or _open_tiff(content, max_pixels)
        if image is None:
            raise
    _check_size(image.width, image.height, max_pixels)
    return image


def _check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise ValueError(f"{width} x {height} is over the limit of {max_pixels:,} pixels")


def _open_without_exif(content: bytes) -> Image.Image | None:
    """Opens a JPEG or AVIF file with its EXIF hidden, since some damage there makes Pillow refuse the whole file."""
    start = content.find(_EXIF_LABEL)
    if start < 0:
        return None
    hidden = content[:start] + b"skip" + content[start + len(_EXIF_LABEL) :]
    with contextlib.suppress(UnidentifiedImageError, ValueError):
        image = Image.open(io.BytesIO(hidden), formats=("JPEG", "AVIF"))
        if image.format != "AVIF":  # which keeps its orientation outside the EXIF
            image.info["exif"] = content[start : start + _EXIF_BYTES]
        return image
    return None


def _open_heic(content: bytes) -> Image.Image | None:
    """Opens a phone's photograph, upright. Registering the plugin would change Pillow for the whole process."""
    if not pillow_heif.is_supported(content):
        return None
    return pillow_heif.HeifImageFile(io.BytesIO(content))


def _open_tiff(content: bytes, max_pixels: int) -> Image.Image | None:
    """Decodes a TIFF file that Pillow cannot, such as one of 64-bit floats or of float colours.

    It comes out upright, as Pillow's TIFF files do.
    """
    try:
        page = tifffile.TiffFile(io.BytesIO(content)).pages.first
    except Exception:  # it is no TIFF, or too damaged to say more about
        return None
    is_grey = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK and page.axes == "YX"
    is_colour = page.photometric == tifffile.PHOTOMETRIC.RGB and page.axes in ("YXS", "SYX")
    if not (is_grey or is_colour) or page.samplesperpixel > 4:
        return None
    _check_size(page.imagewidth, page.imagelength, max_pixels)
    try:
        values = page.asarray()
    except Exception as error:  # each kind of compression has errors of its own
        raise ValueError(f"this kind of TIFF cannot be decoded: {error}") from error
    if is_colour:
        values = np.moveaxis(values, page.axes.index("S"), -1)[..., :3]
    image = Image.fromarray(values if values.dtype == np.uint8 else deep_pixels.to_eight_bits(values))
    return orientation.turn(image, page.tags.valueof(ExifTags.Base.Orientation))
