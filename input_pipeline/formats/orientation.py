"""Turns an image as its EXIF orientation says. Damaged EXIF never costs the picture."""

from typing import Any

from PIL import ExifTags, Image

_SIDEWAYS = (5, 6, 7, 8)  # these swap width and height
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_METADATA_KEYS = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")  # where Pillow looks for an orientation


def read_orientation(image: Image.Image) -> Any:
    """Gives the value of the orientation tag, or None if there is none or the EXIF cannot be read."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Pillow's parser raises whatever the damage leads it to
        return None


def turn(image: Image.Image, orientation: Any) -> Image.Image:
    """Applies an orientation, and ignores an invalid one as a viewer does. The result is never turned again.

    Pillow's `exif_transpose` rewrites the other tags, and fails if any of them has the wrong type.
    """
    if orientation not in list(_TURNS):
        return image
    turned = image.transpose(_TURNS[orientation])
    for key in _METADATA_KEYS:
        turned.info.pop(key, None)
    return turned


def upright(image: Image.Image) -> Image.Image:
    """Turns an image the way that a viewer shows it."""
    image.load()  # Pillow turns a TIFF as it loads
    return turn(image, read_orientation(image))


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Gives the width and height that `upright` would."""
    already_turned = image.format == "TIFF"
    if not already_turned and read_orientation(image) in _SIDEWAYS:
        return image.height, image.width
    return image.size


def is_turned(image: Image.Image) -> bool:
    """Tells whether a viewer shows an image otherwise than Pillow opens it."""
    return image.format != "TIFF" and read_orientation(image) in list(_TURNS)
