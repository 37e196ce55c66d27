"""Turns an image's boxes, as a file states them, into a record. The regions, table and YOLO readers share it."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.box_formats import BoxFormat, Size
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, read_sizes
from flexrel_jax.input_pipeline.formats.segmentations import Shape
from flexrel_jax.input_pipeline.frame_check import StatedBoxes, check_frame, spread
from flexrel_jax.input_pipeline.masks import Mask
from flexrel_jax.input_pipeline.records import Record, Style, clean_record
from flexrel_jax.input_pipeline.sources.base import FINGERPRINT_LENGTH, ImageName, Source, SourceConfig
from flexrel_jax.input_pipeline.sources.listed_sizes import boxes_are_upright, check_listed_sizes
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport


class ListedRegion(NamedTuple):
    numbers: tuple[float, ...] | None  # None is the whole image
    text: str
    style: Style
    shape: Shape | None = None  # its mask, in the unit of the numbers


class ListedImage(NamedTuple):
    """What a file says of one image."""

    image_id: str
    image: str | bytes
    regions: list[ListedRegion]
    size: Size | None = None  # without one, boxes are on the image as a viewer shows it

    @property
    def numbers(self) -> Float[np.ndarray, "boxes 4"]:
        """Those of the regions that have a box."""
        return np.reshape([region.numbers for region in self.regions if region.numbers], (-1, 4))

    @property
    def name(self) -> str:
        return f"image {self.image_id}"


def check_boxes(name: str, sample: Iterable[ListedImage], box_format: BoxFormat) -> None:
    """Runs the frame check on those of some images that have boxes and can be read."""
    stated = []
    for listed in sample:
        with contextlib.suppress(UnreadableImage):
            if len(listed.numbers):
                stated.append(StatedBoxes(listed.numbers, listed.size or read_sizes(listed.image).upright))
    check_frame(name, stated, box_format)


def to_record(listed: ListedImage, box_format: BoxFormat, skips: SkipReport, check_size: bool = True) -> Record:
    """Reads the image's size and makes its record, which has no regions if the image cannot be used."""
    try:
        size = listed.size or read_sizes(listed.image).upright
    except UnreadableImage:  # counted, with its cause, by whoever loads the pixels
        return Record.without_regions(listed.image_id, listed.image)
    upright = boxes_are_upright(listed.image, size, listed.name, skips) if listed.size and check_size else True
    if upright is None:
        return Record.without_regions(listed.image_id, listed.image)

    numbers = listed.numbers
    stated_boxes = box_format.to_boxes(numbers, size)
    if box_format.unit == "pixels" and min(size) > 1:
        stated_boxes[(numbers <= 1).all(axis=1)] = 0  # a stray box in fractions, which is then counted as empty
    boxes = np.full((len(listed.regions), 4), box_ops.WHOLE_IMAGE)
    boxes[[region.numbers is not None for region in listed.regions]] = stated_boxes
    texts = [region.text for region in listed.regions]
    styles = [region.style for region in listed.regions]
    frame = box_format.frame(size)
    shapes = [region.shape for region in listed.regions]
    masks = [Mask.under(box, shape, frame) if shape else None for box, shape in zip(boxes, shapes, strict=True)]
    return clean_record(listed.image_id, listed.image, boxes, texts, styles, skips, upright, masks)


class ListedSource(Source):
    """Keeps what a file says in memory, and opens an image only when its record is asked for."""

    def __init__(
        self,
        name: str,
        images: Sequence[ListedImage],
        box_format: BoxFormat,
        config: SourceConfig,
        skips: SkipReport,
        class_names: Sequence[str] = (),
    ) -> None:
        """Without `class_names`, they are the labels that the images have."""
        if not images:
            causes = "".join(f"\n  {cause}: {entry['examples'][0]}" for cause, entry in skips.as_dict().items())
            raise InputError(f"{name}: the dataset is empty: no image has a usable region.{causes}")
        self.name = name
        self._images = images[: config.max_images or None]
        self._box_format = box_format
        self._checks_sizes = config.check_boxes
        self._skips = skips
        if config.check_boxes:
            sample = spread(self._images)
            check_boxes(name, sample, box_format)
            check_listed_sizes(name, [(one.image, one.size, one.name) for one in sample if one.size], skips)

        regions = [region for listed in images for region in listed.regions]
        labels = {region.text.strip() for region in regions if region.style == Style.LABEL}
        self.class_names = tuple(class_names or sorted(labels - {""}))
        self.styles = frozenset(region.style for region in regions)
        digest = hashlib.sha256(repr(tuple(box_format)).encode())
        for listed in self._images:
            stated = [(region.numbers, region.text, region.style) for region in listed.regions]
            digest.update(ascii((listed.image_id, listed.size, stated)).encode())
        self.fingerprint = digest.hexdigest()[:FINGERPRINT_LENGTH]

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> Record:
        return to_record(self._images[index], self._box_format, self._skips, self._checks_sizes)

    def image_names(self) -> Iterator[ImageName]:
        return (ImageName(listed.image_id, listed.image) for listed in self._images)
