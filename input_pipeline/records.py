"""The one record type that every dataset is read into."""

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.support.skips import SkipReport


class Style(enum.IntEnum):
    """The kind of text asked for. The values are stored in checkpoints and prepared datasets."""

    CAPTION = 0
    LABEL = 1  # a class name
    ANONYMOUS = 2  # "{Subject} peeking from behind {Object}"


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    """An image and its regions. A region is one box, text and style; a box may be in many regions."""

    image_id: str
    image: str | bytes  # a path, or the content of an image file
    boxes: Float[np.ndarray, "regions 4"]
    texts: tuple[str, ...]
    styles: Int[np.ndarray, " regions"]
    apply_exif: bool = False  # whether boxes refer to the image after EXIF rotation, or to the stored pixels

    @classmethod
    def without_regions(cls, image_id: str, image: str, apply_exif: bool = False) -> "Record":
        return cls(image_id, image, np.zeros((0, 4), np.float32), (), np.zeros(0, np.int8), apply_exif)

    def of_style(self, style: Style) -> "Record":
        return self.where(self.styles == style)

    def where(self, chosen: Bool[np.ndarray, " regions"]) -> "Record":
        keep = np.flatnonzero(chosen)
        return dataclasses.replace(
            self, boxes=self.boxes[keep], texts=tuple(self.texts[i] for i in keep), styles=self.styles[keep]
        )


def clean_record(
    image_id: str,
    image: str | bytes,
    boxes: Float[np.ndarray, "regions 4"],
    texts: Sequence[str],
    styles: Sequence[int],
    skips: SkipReport,
    apply_exif: bool = False,
) -> Record:
    """Clips boxes to the image, and leaves out the regions that then have no area or have no text."""
    clipped = box_ops.clip(boxes)
    keep = []
    for index, (has_area, text) in enumerate(zip(box_ops.has_area(clipped), texts, strict=True)):
        if has_area and text.strip():
            keep.append(index)
        else:
            skips.add("empty text" if has_area else "empty box", f"image {image_id}, region {index}")
    kept_texts = tuple(texts[index].strip() for index in keep)
    return Record(image_id, image, clipped[keep], kept_texts, np.asarray(styles, np.int8)[keep], apply_exif)
