"""Runs a reader that a user wrote, and gives its records the checks and the cleaning that the built-in ones get."""

import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping

from flexrel_jax.input_pipeline.records import Record, Style, clean_record
from flexrel_jax.input_pipeline.sources.base import InMemorySource, Source, SourceConfig
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.import_paths import import_with_options
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

# A box may overhang its image, and is clipped. One that reaches past twice the image's size is taken to be in pixels.
_LARGEST_FRACTION = 2.0


def open_user_source(config: SourceConfig, skips: SkipReport) -> Source:
    """Calls the function at the import path `config.kind`, as `read(config, skips, **config.options)`.

    It may return or yield records, which are then held in memory. For data too large for that it returns a `Source`.
    """
    read = import_with_options(config.kind, config.options, "reader")
    try:
        inspect.signature(read).bind(config, skips)
    except TypeError as error:
        raise InputError(
            f"The reader '{config.kind}' cannot be called as read(config, skips, **options): {error}."
        ) from error

    result = read(config, skips)
    if isinstance(result, Source):
        return _CleanedSource(result, config, skips)
    if isinstance(result, Iterable) and not isinstance(result, str | bytes | Mapping):
        return _in_memory(result, config, skips)
    raise InputError(
        f"The reader '{config.kind}' returned {type(result).__name__}. "
        "It must yield Records, or return a list of them or an instance of Source."
    )


def _in_memory(given: Iterable[object], config: SourceConfig, skips: SkipReport) -> Source:
    name = f"{config.path} ({config.kind})" if config.path else config.kind
    usable = _usable_records(progress(given, "Reading", "images"), config.kind, skips)
    records = list(itertools.islice(usable, config.max_images or None))
    labels: set[str] = set()
    for record in records:
        labels.update(_labels(record))
    return InMemorySource(name, records, sorted(labels))


def _usable_records(given: Iterable[object], reader: str, skips: SkipReport) -> Iterator[Record]:
    """Leaves out an image that loses all its regions. One that was given with none stays, as a distractor does."""
    seen_ids = set()
    for item in given:
        record = _checked(item, reader)
        if record.image_id in seen_ids:
            raise InputError(
                f"The reader '{reader}' gave image {record.image_id} twice. "
                "Put all of an image's regions in one Record, and give each image an id of its own."
            )
        seen_ids.add(record.image_id)
        cleaned = _cleaned(record, skips)
        if record.texts and not cleaned.texts:
            skips.add("image with no usable region", f"image {record.image_id}")
        else:
            yield cleaned


def _checked(item: object, reader: str) -> Record:
    """Finds the mistakes that `Record` itself does not look for, since that would slow the built-in readers."""
    if not isinstance(item, Record):
        raise InputError(f"The reader '{reader}' gave {type(item).__name__} where a Record is wanted.")
    place = f"The reader '{reader}', image {item.image_id}"
    for text in item.texts:
        if not isinstance(text, str):
            raise InputError(f"{place}: the text {text!r} is not a string.")
    for style in item.styles.tolist():
        if not min(Style) <= style <= max(Style):
            raise InputError(f"{place}: {style} is not a Style.")
    in_pixels = item.boxes[(item.boxes > _LARGEST_FRACTION).any(axis=1)]
    if len(in_pixels):
        box = ", ".join(f"{value:g}" for value in in_pixels[0])
        raise InputError(
            f"{place}: the box {box} seems to be in pixels. "
            "Give x0, y0, x1, y1 as fractions of the image's width and height, from 0 to 1."
        )
    return item


def _cleaned(record: Record, skips: SkipReport) -> Record:
    return clean_record(
        record.image_id, record.image, record.boxes, record.texts, record.styles, skips, record.apply_exif, record.masks
    )


def _labels(record: Record) -> tuple[str, ...]:
    return record.of_style(Style.LABEL).texts


class _CleanedSource(Source):
    """A user's `Source`, whose records are checked and cleaned as they are read."""

    def __init__(self, source: Source, config: SourceConfig, skips: SkipReport) -> None:
        self._source = source
        self._reader = config.kind
        self._skips = skips
        self._size = min(len(source), config.max_images or len(source))
        self.name = getattr(source, "name", config.kind)
        self.class_names = tuple(source.class_names)
        self._known_labels = frozenset(self.class_names)
        self.styles = self._declared_styles()
        self.fingerprint = self._declared_fingerprint()
        if not self._size:
            raise InputError(f"{self.name}: the dataset is empty.")
        self._clean(source[0])  # so that a mistake in every record shows at once

    def _declared_styles(self) -> frozenset[Style]:
        try:
            return frozenset(Style(style) for style in self._source.styles)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The Source of the reader '{self._reader}' needs its styles as a set, such as {{Style.LABEL}}."
            ) from error

    def _declared_fingerprint(self) -> str:
        fingerprint = getattr(self._source, "fingerprint", None)
        if not (fingerprint and isinstance(fingerprint, str)):
            raise InputError(
                f"The Source of the reader '{self._reader}' needs a fingerprint: a string that changes when its "
                "content does, so that a run is never resumed on other data."
            )
        return fingerprint

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> Record:
        return self._clean(self._source[index])

    def scan(self, start: int, stop: int) -> Iterator[Record]:
        return map(self._clean, self._source.scan(start, stop))

    def _clean(self, item: object) -> Record:
        record = _cleaned(_checked(item, self._reader), self._skips)
        place = f"The reader '{self._reader}', image {record.image_id}"
        # Losses and tasks are chosen by what the source declares, so an undeclared style would be quietly ignored.
        for style, text in zip(record.styles.tolist(), record.texts, strict=True):
            if style not in self.styles:
                raise InputError(f"{place}: Style.{Style(style).name} is not in its Source's styles. Add it there.")
            if style == Style.LABEL and self._known_labels and text not in self._known_labels:
                raise InputError(f"{place}: the label '{text}' is not in its Source's class_names.")
        return record
