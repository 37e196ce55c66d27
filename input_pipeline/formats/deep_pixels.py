"""Brings pixels of more than 8 bits down to 8. A file seldom says which value is white, so its range decides."""

import numpy as np
from jaxtyping import Num, UInt8, UInt16
from PIL import Image

from flexrel_jax.input_pipeline.formats import orientation

_USUAL_DEPTHS = (8, 10, 12, 16)  # bits; cameras store 10 or 12 in a 16-bit file
_OVERSHOOT = 0.25  # resampling and sharpening push fractions a little outside 0 to 1
_DARKEST_LEVELS = 16  # of 256: a picture that stays below this looks black


def to_eight_bits(values: Num[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape"]:
    """Scales integers or floats to 0 to 255.

    Floats from 0 to 1 are fractions of white. Other values have the smallest usual depth that holds them. Those that
    fit none, such as signed values or distances in metres, are stretched from their lowest to their highest.
    """
    finite = values[np.isfinite(values)]
    lowest = float(finite.min()) if finite.size else 0.0
    highest = float(finite.max()) if finite.size else 0.0
    values = np.nan_to_num(values, nan=lowest, posinf=highest, neginf=lowest)

    is_float = values.dtype.kind == "f"
    if is_float and lowest >= -_OVERSHOOT and highest <= 1 + _OVERSHOOT:
        return np.round(values.clip(0, 1) * 255).astype(np.uint8)
    depths = [depth for depth in _USUAL_DEPTHS if highest < 2**depth]
    if depths and lowest >= 0 and highest >= _DARKEST_LEVELS:
        return (values // 2 ** (depths[0] - 8)).astype(np.uint8)
    fractions = (values.astype(np.float64) - lowest) / (highest - lowest or 1)
    return np.round(fractions * 255).astype(np.uint8)


def load_in_full(image: Image.Image, content: bytes) -> None:
    """Decodes an opened image. Of 16-bit colours Pillow keeps the high bytes, which are black if only 12 are used."""
    turn_on_loading = orientation.read_orientation(image) if image.format == "TIFF" else None
    image.load()
    if image.format in ("PNG", "TIFF") and image.mode == "RGB" and _looks_black(image):
        values = _read_deep_colour(content, image.format)
        if values is not None:
            image.paste(orientation.turn(Image.fromarray(to_eight_bits(values)), turn_on_loading))


def _looks_black(image: Image.Image) -> bool:
    pixels_by_level = np.reshape(image.histogram(), (-1, 256))
    return not pixels_by_level[:, _DARKEST_LEVELS:].any()


def _read_deep_colour(content: bytes, file_format: str) -> UInt16[np.ndarray, "height width 3"] | None:
    """Decodes all 16 bits of a PNG or TIFF file's colours, as they are stored. Gives None for any other depth."""
    import av  # slow to import, and rarely needed

    decoder = av.CodecContext.create(file_format.lower(), "r")
    assert isinstance(decoder, av.VideoCodecContext)
    try:
        (frame,) = decoder.decode(av.Packet(content)) + decoder.decode(None)
    except (av.FFmpegError, ValueError):
        return None
    return frame.to_ndarray(format="rgb48le") if frame.format.components[0].bits == 16 else None
