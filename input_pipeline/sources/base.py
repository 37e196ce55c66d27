"""What every reader takes and gives."""

import abc
import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.support.errors import InputError


@dataclasses.dataclass(frozen=True)
class SourceConfig:
    kind: str = ""
    path: str = ""
    split: str = "train"
    images: str = ""  # the image folder, for formats that do not imply one
    annotations: tuple[str, ...] = ()  # which of the dataset's files to read; empty takes the usual ones
    exclude_test_of: str = ""  # for COCO a Visual Genome folder, and the other way round
    max_images: int = 0  # 0 takes them all
    weight: float = 1.0  # the source's share of a mixture
    options: dict[str, Any] = dataclasses.field(default_factory=dict)  # for a user's own reader

    def __post_init__(self) -> None:
        if self.max_images < 0 or not self.weight > 0:
            raise ValueError("max_images must be 0 or more, and weight above 0")


class Source(abc.ABC):
    """Records with random access."""

    name: str  # for messages
    class_names: tuple[str, ...]
    styles: frozenset[Style]
    fingerprint: str  # changes with the content, and not with the folder it is in

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def __getitem__(self, index: int) -> Record: ...

    def scan(self, start: int, stop: int) -> Iterator[Record]:
        return (self[index] for index in range(start, stop))

    def __iter__(self) -> Iterator[Record]:
        return self.scan(0, len(self))


class InMemorySource(Source):
    """Annotations in memory, with the images left in their files."""

    def __init__(self, name: str, records: Sequence[Record], class_names: Sequence[str] = ()) -> None:
        if not records:
            raise InputError(f"{name}: the dataset is empty: no image has a usable region.")
        self.name, self.class_names, self._records = name, tuple(class_names), records
        self.styles = frozenset(map(Style, np.unique(np.concatenate([record.styles for record in records]))))
        digest = hashlib.sha256()
        for record in records:
            text = "\0".join((record.image_id, *record.texts))
            digest.update(text.encode(errors="replace") + record.boxes.tobytes() + record.styles.tobytes())
        self.fingerprint = digest.hexdigest()[:16]

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Record:
        return self._records[index]


class WithDistractors(Source):
    """A source, followed by another's images without their regions."""

    def __init__(self, source: Source, distractors: Source) -> None:
        self._source, self._distractors = source, distractors
        self.name = f"{source.name}, with {len(distractors):,} distractors"
        self.class_names, self.styles = source.class_names, source.styles
        self.fingerprint = source.fingerprint + distractors.fingerprint

    def __len__(self) -> int:
        return len(self._source) + len(self._distractors)

    def __getitem__(self, index: int) -> Record:
        if index < len(self._source):
            return self._source[index]
        record = self._distractors[index - len(self._source)]
        return record.where(np.zeros(len(record.texts), bool))
