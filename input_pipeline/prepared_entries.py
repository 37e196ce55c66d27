"""Turns a source's records into the entries of a prepared dataset, on every core.

Threads of this process fetch the records and their files. Worker processes decode, shrink and serialise them.
"""

import dataclasses
import functools
import io
import itertools
from collections.abc import Iterator
from typing import NamedTuple, Self

from PIL import Image

from flexrel_jax.input_pipeline.formats import prepared
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, decode_image, read_image_file, reading_once
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.streams import in_batches, map_ahead, map_in
from flexrel_jax.input_pipeline.support.workers import usable_cores, worker_pool

_IMAGES_PER_TASK = 8
_IMAGES_PER_WORKER = 128  # with fewer, starting a worker takes longer than its work
_MOST_WORKERS = 32  # this process can feed no more
_JPEG_QUALITY = 95


class LeftOut(NamedTuple):
    cause: str
    item: str


class _Fetched(NamedTuple):
    record: Record
    image_file: bytes


class EntryMaker:
    """Makes entries for the length of a `with` block."""

    def __init__(self, source: Source, image_size: int, images_to_come: int) -> None:
        """`image_size` is the shorter side to shrink images to, or 0 to store their files as they are."""
        self._source = source
        self._make = functools.partial(_make_entries, image_size=image_size)
        self._workers = max(1, min(usable_cores(), images_to_come // _IMAGES_PER_WORKER, _MOST_WORKERS))
        self._pool = worker_pool(self._workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def entries(self, indices: range) -> Iterator[bytes | LeftOut]:
        """Yields the entry of each of these records in order, or else the reason that it has none."""
        ahead = 4 * self._workers
        fetched = map_ahead(self._fetch, in_batches(indices, _IMAGES_PER_TASK), ahead, threads=ahead)
        return itertools.chain.from_iterable(map_in(self._pool, self._make, fetched, ahead))

    def _fetch(self, indices: list[int]) -> list[_Fetched | LeftOut]:
        with reading_once():  # most readers open the image themselves, for its size
            return list(map(_with_its_file, self._source.scan(indices[0], indices[-1] + 1)))


def _with_its_file(record: Record) -> _Fetched | LeftOut:
    try:
        return _Fetched(record, read_image_file(record.image))
    except UnreadableImage as error:
        return LeftOut("unreadable image", str(error))


def _make_entries(batch: list[_Fetched | LeftOut], image_size: int) -> list[bytes | LeftOut]:
    return [item if isinstance(item, LeftOut) else _make_entry(*item, image_size) for item in batch]


def _make_entry(record: Record, image_file: bytes, image_size: int) -> bytes | LeftOut:
    try:
        image = decode_image(image_file, record.image_name, record.apply_exif)
    except UnreadableImage as error:
        return LeftOut("unreadable image", str(error))
    if not record.texts:
        return LeftOut("image with no usable region", f"image {record.image_id}")
    if 0 < image_size < min(image.size):
        already_turned = dataclasses.replace(record, apply_exif=False)
        return prepared.serialize(already_turned, _shrunk_jpeg(image, image_size))
    return prepared.serialize(record, image_file)


def _shrunk_jpeg(image: Image.Image, shorter_side: int) -> bytes:
    width, height = (round(side * shorter_side / min(image.size)) for side in image.size)
    file = io.BytesIO()
    image.resize((width, height), Image.Resampling.BICUBIC).save(file, "JPEG", quality=_JPEG_QUALITY)
    return file.getvalue()
