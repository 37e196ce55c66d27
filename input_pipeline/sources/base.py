"""What every reader takes and gives."""

import abc
import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from flexrel_jax.input_pipeline.box_formats import BoxFormat, Layout, Unit
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.support.errors import InputError

FINGERPRINT_LENGTH = 16  # hexadecimal digits


@dataclasses.dataclass(frozen=True)
class SourceConfig:
    """Says which dataset to read, and which part of it."""

    kind: str = ""  # a built-in reader's name, or the import path of a user's own; empty goes by the path's layout
    path: str = ""
    split: str = "train"
    images: str = ""  # the image folder, for formats that do not imply one
    annotations: tuple[str, ...] = ()  # which of the dataset's files to read; empty takes the usual ones
    exclude_test_of: str = ""  # for COCO a Visual Genome folder, and the other way round
    max_images: int = 0  # 0 takes them all
    weight: float = 1.0  # the source's share of a mixture
    options: dict[str, Any] = dataclasses.field(default_factory=dict)  # keyword arguments for a user's own reader
    box_format: Layout | Literal[""] = ""  # empty is the usual one of the kind, as for the unit
    box_unit: Unit | Literal[""] = ""
    check_boxes: bool = True  # whether to refuse boxes that do not fit their images
    holdout: float = 0.0  # this share of the train split's images becomes the split "val"
    image_column: str = ""  # for a table whose columns have unusual names
    text_column: str = ""  # likewise, or the attribute of a CVAT export
    boxes_only: bool = False  # reads boxes that are yet to be captioned, so one needs no text

    @property
    def is_given(self) -> bool:
        return bool(self.kind or self.path)

    def stated_format(self, usual: BoxFormat) -> BoxFormat:
        """The format of the boxes, given the one that this kind of file usually has."""
        return BoxFormat(self.box_format or usual.layout, self.box_unit or usual.unit)

    def __post_init__(self) -> None:
        if not 0 <= self.holdout < 1:
            raise ValueError("holdout must be a share of the images, from 0 to below 1")
        if self.max_images < 0 or not self.weight > 0:
            raise ValueError("max_images must be 0 or more, and weight above 0")


class ImageName(NamedTuple):
    image_id: str
    image: str | bytes  # as in `Record`


class Source(abc.ABC):
    """A dataset as records with random access. Training reads it from several threads at once.

    Attributes:
        name: What messages call it.
        class_names: The texts that its `Style.LABEL` regions choose from, if they are a closed set.
        styles: Every style that its records hold.
        fingerprint: Changes with the content, and not with the folder that it is in. A run resumes, and saved
            predictions are reused, only while it stays the same.
    """

    name: str
    class_names: tuple[str, ...] = ()
    styles: frozenset[Style] = frozenset({Style.CAPTION})
    fingerprint: str

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def __getitem__(self, index: int) -> Record: ...

    def scan(self, start: int, stop: int) -> Iterator[Record]:
        """Reads a run of records in order, which a subclass may be able to do faster than one by one."""
        return (self[index] for index in range(start, stop))

    def __iter__(self) -> Iterator[Record]:
        return self.scan(0, len(self))

    def fetch_soon(self, index: int) -> None:  # noqa: B027
        """Is told that a record will be read shortly, which a source in a bucket can get ready for."""

    def image_names(self) -> Iterator[ImageName] | None:
        """Names each record's image without opening it, or gives None if only reading the records can."""
        return None


class InMemorySource(Source):
    """Keeps the annotations in memory, and leaves the images in their files."""

    def __init__(self, name: str, records: Sequence[Record], class_names: Sequence[str] = ()) -> None:
        if not records:
            raise InputError(f"{name}: the dataset is empty: no image has a usable region.")
        region_styles = np.concatenate([record.styles for record in records])
        self.name = name
        self.class_names = tuple(class_names)
        self.styles = frozenset(Style(value) for value in np.unique(region_styles))
        self.fingerprint = _fingerprint(records)
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Record:
        return self._records[index]

    def image_names(self) -> Iterator[ImageName]:
        return (ImageName(record.image_id, record.image) for record in self._records)


def _fingerprint(records: Sequence[Record]) -> str:
    digest = hashlib.sha256()
    for record in records:
        text = "\0".join((record.image_id, *record.texts))
        digest.update(text.encode(errors="replace"))
        digest.update(record.boxes.tobytes())
        digest.update(record.styles.tobytes())
    return digest.hexdigest()[:FINGERPRINT_LENGTH]


class WithDistractors(Source):
    """A source, followed by another's images without their regions."""

    def __init__(self, source: Source, distractors: Source) -> None:
        self.name = f"{source.name}, with {len(distractors):,} distractors"
        self.class_names = source.class_names
        self.styles = source.styles
        self.fingerprint = source.fingerprint + distractors.fingerprint
        self._source = source
        self._distractors = distractors

    def __len__(self) -> int:
        return len(self._source) + len(self._distractors)

    def __getitem__(self, index: int) -> Record:
        if index < len(self._source):
            return self._source[index]
        distractor = self._distractors[index - len(self._source)]
        return Record(distractor.image_id, distractor.image, apply_exif=distractor.apply_exif)
