"""Streams a dataset's images with their own regions, in batches that do not depend on where a run began."""

import dataclasses
import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from flexrel_jax.inference.region_inputs import MAX_BOXES
from flexrel_jax.inference.regions import PixelRegion, regions_of
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, open_image, read_sizes, reading_once
from flexrel_jax.input_pipeline.records import UNNAMED, Record, Style
from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import map_ahead

Dataset = str | os.PathLike[str] | SourceConfig | Source

_DECODED_AHEAD = 4


class OpenedImage(NamedTuple):
    """One image of a dataset."""

    position: int  # in the source
    record: Record  # with one region for each distinct box, which is its label if it has one
    image: Image.Image
    file: str  # its path, or empty if no file shows it that way up

    @property
    def regions(self) -> list[PixelRegion]:
        return regions_of(self.record, self.image.size)


def open_for_boxes(dataset: Dataset, skips: SkipReport) -> Source:
    """Opens a dataset whose boxes need have no text."""
    from flexrel_jax.input_pipeline.sources.catalogue import open_source  # brings in every reader's libraries

    if isinstance(dataset, Source):
        return dataset
    config = dataset if isinstance(dataset, SourceConfig) else SourceConfig(path=os.fspath(dataset))
    return open_source(dataclasses.replace(config, boxes_only=True), skips)


def image_batches(source: Source, positions: range, batch_size: int, skips: SkipReport) -> Iterator[list[OpenedImage]]:
    """Yields the images of each `batch_size` positions, without those that are unreadable or have no box.

    A skipped image leaves a gap, so that a run that starts at a later batch makes the same batches.
    """

    def read(position: int) -> OpenedImage | None:
        try:
            with reading_once():
                record = source[position]
                image = open_image(record)
                file = _upright_file(record)
        except UnreadableImage as error:
            skips.add("unreadable image", str(error))
            return None
        record = with_distinct_regions(record)
        if not 0 < len(record.boxes) <= MAX_BOXES:
            cause = f"image with over {MAX_BOXES:,} boxes" if record.texts else "image with no usable region"
            skips.add(cause, f"image {record.image_id}")
            return None
        return OpenedImage(position, record, image, file)

    images = filter(None, map_ahead(read, positions, _DECODED_AHEAD))
    for _, batch in itertools.groupby(images, lambda opened: (opened.position - positions.start) // batch_size):
        yield list(batch)


def _upright_file(record: Record) -> str:
    if isinstance(record.image, bytes) or (not record.apply_exif and read_sizes(record.image).is_turned):
        return ""
    return record.image


def with_distinct_regions(record: Record) -> Record:
    """Keeps one region for each box and mask: its first label, or else its first text."""
    is_label = [
        style == Style.LABEL and text != UNNAMED for style, text in zip(record.styles, record.texts, strict=True)
    ]
    chosen: dict[tuple[bytes, bytes], int] = {}
    for index, (box, mask) in enumerate(zip(record.boxes, record.mask_of_each, strict=True)):
        key = (box.tobytes(), mask.cells().tobytes() if mask else b"")
        earlier = chosen.setdefault(key, index)
        if is_label[index] and not is_label[earlier]:
            chosen[key] = index
    return record.where(np.isin(np.arange(len(record.boxes)), list(chosen.values())))
