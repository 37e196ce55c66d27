"""The one record type that every dataset is read into."""

import dataclasses
import enum
import os
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.masks import Mask, cut_masks
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport

UNNAMED = "object"  # the label of a box that has no text, in a source that is read for its boxes alone


class Style(enum.IntEnum):
    """The kind of text asked for. The values are stored in checkpoints and prepared datasets."""

    CAPTION = 0
    LABEL = 1  # a class name
    ANONYMOUS = 2  # "{Subject} peeking from behind {Object}"


@dataclasses.dataclass(frozen=True, slots=True, init=False)
class Record:
    """An image and its regions. A region is one box, text and style; a box may be in many regions.

    Args:
        image_id: Names the image in messages and predictions. A number is kept as text.
        image: A path, or the content of an image file.
        boxes: `x0, y0, x1, y1` for each region, as fractions of the image's width and height.
        texts: The text of each region.
        styles: The style of each region, or one style for them all.
        apply_exif: Whether the boxes refer to the image as a viewer shows it, after EXIF rotation. Otherwise they
            refer to the stored pixels.
        masks: The mask of each region, or None where it fills its box. The built-in readers give these.
    """

    image_id: str
    image: str | bytes
    boxes: Float[np.ndarray, "regions 4"]
    texts: tuple[str, ...]
    styles: Int[np.ndarray, " regions"]
    apply_exif: bool
    masks: tuple[Mask | None, ...]  # empty if no region has one

    def __init__(
        self,
        image_id: str | int,
        image: str | bytes | os.PathLike[str],
        boxes: ArrayLike = (),
        texts: Iterable[str] = (),
        styles: ArrayLike = Style.CAPTION,
        apply_exif: bool = False,
        masks: Sequence[Mask | None] = (),
    ) -> None:
        try:
            image = _as_image(image)
            texts = _as_texts(texts)
            boxes = _as_boxes(boxes, len(texts))
            styles = _as_styles(styles, len(texts))
            masks = _as_masks(masks, len(texts))
        except InputError as error:
            raise InputError(f"The record of image {image_id}: {error}") from error
        # A frozen dataclass refuses plain assignment.
        object.__setattr__(self, "image_id", str(image_id))
        object.__setattr__(self, "image", image)
        object.__setattr__(self, "boxes", boxes)
        object.__setattr__(self, "texts", texts)
        object.__setattr__(self, "styles", styles)
        object.__setattr__(self, "apply_exif", bool(apply_exif))
        object.__setattr__(self, "masks", masks)

    @classmethod
    def without_regions(cls, image_id: str, image: str | bytes, apply_exif: bool = False) -> "Record":
        return cls(image_id, image, apply_exif=apply_exif)

    @property
    def image_name(self) -> str:
        """What a message calls the image: its path, if it has one."""
        return self.image if isinstance(self.image, str) else f"image {self.image_id}"

    @property
    def mask_of_each(self) -> tuple[Mask | None, ...]:
        """Like `masks`, but with an entry for each region even if none has a mask."""
        return self.masks or (None,) * len(self.texts)

    def of_style(self, style: Style) -> "Record":
        """The same image, with only its regions of one style."""
        return self.where(self.styles == style)

    def where(self, chosen: Bool[np.ndarray, " regions"]) -> "Record":
        """The same image, with only the chosen regions."""
        kept = np.flatnonzero(chosen)
        texts = tuple(self.texts[index] for index in kept)
        masks = tuple(self.masks[index] for index in kept) if self.masks else ()
        return dataclasses.replace(self, boxes=self.boxes[kept], texts=texts, styles=self.styles[kept], masks=masks)


def _as_image(image: str | bytes | os.PathLike[str]) -> str | bytes:
    if not isinstance(image, str | bytes | os.PathLike):
        raise InputError(f"image must be a path or the bytes of an image file, not {type(image).__name__}.")
    return os.fspath(image)


def _as_texts(texts: Iterable[str]) -> tuple[str, ...]:
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise InputError(f"texts must be a list, with one text for each box, not {texts!r}.")
    return tuple(texts)


def _as_boxes(boxes: ArrayLike, text_count: int) -> Float[np.ndarray, "regions 4"]:
    rule = "boxes must be a list of boxes, each the four numbers x0, y0, x1, y1"
    try:
        array = boxes if isinstance(boxes, np.ndarray) and boxes.dtype.kind == "f" else np.asarray(boxes, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{rule}.") from error
    if array.size == 0:
        array = array.reshape(0, 4)
    if array.shape[1:] != (4,):
        raise InputError(f"{rule}, but they have the shape {array.shape}.")
    if len(array) != text_count:
        raise InputError(f"it has {len(array)} box(es) and {text_count} text(s). Repeat a box that has several texts.")
    return array


def _as_styles(styles: ArrayLike, text_count: int) -> Int[np.ndarray, " regions"]:
    if isinstance(styles, Style):
        return np.full(text_count, styles, np.int8)
    array = np.asarray(styles)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(f"styles must be a Style, such as Style.LABEL, or a list of them, not {styles!r}.")
    if len(array) != text_count:
        raise InputError(f"it has {len(array)} style(s) and {text_count} text(s).")
    return array.astype(np.int8, copy=False)


def _as_masks(masks: Sequence[Mask | None], text_count: int) -> tuple[Mask | None, ...]:
    given = [mask for mask in masks if mask is not None]
    if given and (len(masks) != text_count or not all(isinstance(mask, Mask) for mask in given)):
        raise InputError("masks must be those of a built-in reader's record, with one entry for each text.")
    return tuple(masks) if given else ()


def clean_record(
    image_id: str,
    image: str | bytes,
    boxes: Float[np.ndarray, "regions 4"],
    texts: Sequence[str],
    styles: ArrayLike,
    skips: SkipReport,
    apply_exif: bool = False,
    masks: Sequence[Mask | None] = (),
) -> Record:
    """Makes a record that is fit to train on, from regions as a dataset gives them.

    Boxes are clipped to the image, and texts are stripped. A region that then has no area or no text is left out.

    Args:
        image_id, image, texts, apply_exif, masks: As for `Record`.
        boxes: Fractions of the image's size, which may reach outside it.
        styles: The style of each region.
        skips: Counts each region that is left out.
    """
    clipped = box_ops.clip(boxes)
    kept = []
    for index, (has_area, text) in enumerate(zip(box_ops.has_area(clipped), texts, strict=True)):
        if not has_area:
            skips.add("empty box", f"image {image_id}, region {index}")
        elif not text.strip():
            skips.add("empty text", f"image {image_id}, region {index}")
        else:
            kept.append(index)
    kept_texts = [texts[index].strip() for index in kept]
    kept_styles = np.asarray(styles, np.int8)[kept]
    masks = cut_masks(masks, boxes, clipped)
    kept_masks = [masks[index] for index in kept] if masks else []
    return Record(image_id, image, clipped[kept], kept_texts, kept_styles, apply_exif, kept_masks)
