"""Reads a dataset as training would, and reports what is in it."""

import collections
import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

from etils import epath
from PIL import Image

from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, open_image
from flexrel_jax.input_pipeline.frame_check import WrongFrame, spread
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_checked_source
from flexrel_jax.input_pipeline.support.errors import INSPECT, InputError, shortened
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.tokenizer import canonical, count_words
from flexrel_jax.input_pipeline.vocabulary import MAX_WORDS
from flexrel_jax.pictures.drawing import Marked, draw_panel, save_sheet

_SHEET_IMAGES = 12
_SHEET_BOXES = 8
_SHEET_TEXTS_PER_BOX = 2
_TITLE_CHARACTERS = 40


@dataclasses.dataclass
class Inspection:
    """The counts of regions and after are of the `images_read`."""

    name: str
    images: int
    images_read: int
    boxes: int = 0
    regions: dict[str, int] = dataclasses.field(default_factory=collections.Counter)  # by style
    labels: dict[str, int] = dataclasses.field(default_factory=collections.Counter)
    caption_lengths: dict[int, int] = dataclasses.field(default_factory=collections.Counter)  # by words
    skipped: dict[str, Any] = dataclasses.field(default_factory=dict)  # as in `skipped.json`
    warnings: list[str] = dataclasses.field(default_factory=list)
    refusal: str = ""  # why training would not start
    contact_sheet: str = ""


def inspect_source(config: SourceConfig, most_images: int, sheet: epath.Path) -> Inspection:
    """Reads up to `most_images` from all over a source, and draws some of them in the PNG file `sheet`."""
    with _collected_warnings() as warnings:
        source, skips, refusal = _open_in_any_case(config)
    positions = spread(range(len(source)), most_images)
    found = Inspection(source.name, len(source), len(positions), warnings=warnings, refusal=refusal)

    to_draw = set(spread(positions, 2 * _SHEET_IMAGES))  # with spares for unreadable ones
    panels = []
    for position, record in progress(_records(source, positions), "Inspecting", "images", len(positions)):
        try:
            image = open_image(record)
        except UnreadableImage as error:
            skips.add("unreadable image", str(error))
            continue
        _count(record, found, skips)
        if position in to_draw:
            panels.append(_panel(record, image))

    found.skipped = skips.as_dict()
    for cause, entry in skips.warnings.as_dict().items():
        found.warnings.append(f"{entry['count']:,}: {cause}, such as {entry['examples'][0]}")
    if panels:
        save_sheet(spread(panels, _SHEET_IMAGES), sheet, columns=4)
        found.contact_sheet = str(sheet)
    return found


def _open_in_any_case(config: SourceConfig) -> tuple[Source, SkipReport, str]:
    """Opens a source even if its boxes are refused, since seeing them drawn shows what is wrong."""
    skips = SkipReport()
    try:
        return open_checked_source(config, skips), skips, ""
    except WrongFrame as refusal:
        reason = str(refusal).replace(f"{INSPECT} ", "")
    skips = SkipReport()
    try:
        return open_checked_source(dataclasses.replace(config, check_boxes=False), skips), skips, reason
    except InputError as error:
        raise InputError(reason) from error


def _records(source: Source, positions: list[int]) -> Iterator[tuple[int, Record]]:
    if len(positions) == len(source):
        return enumerate(source)
    return ((position, next(source.scan(position, position + 1))) for position in positions)


def _count(record: Record, found: Inspection, skips: SkipReport) -> None:
    found.boxes += len(set(map(tuple, record.boxes.tolist())) - {WHOLE_IMAGE})
    for region, (text, style) in enumerate(zip(record.texts, map(Style, record.styles), strict=True)):
        words = count_words(canonical(text))
        if not 1 <= words <= MAX_WORDS:
            cause = f"text over {MAX_WORDS} words" if words else "empty text"
            skips.add(cause, f"image {record.image_id}, region {region}")
            continue
        found.regions[style.name.lower()] += 1
        if style == Style.LABEL:
            found.labels[text] += 1
        elif style == Style.CAPTION:
            found.caption_lengths[words] += 1


def _panel(record: Record, image: Image.Image) -> Image.Image:
    texts_by_box = collections.defaultdict(list)
    for box, text in zip(record.boxes.tolist(), record.texts, strict=True):
        texts_by_box[tuple(box)].append(text)
    regions = [Marked(box, texts[:_SHEET_TEXTS_PER_BOX]) for box, texts in texts_by_box.items()]
    title = shortened(record.image_id, _TITLE_CHARACTERS)
    if len(regions) > _SHEET_BOXES:
        title += f" ({_SHEET_BOXES} of {len(regions)} boxes)"
    return draw_panel(image, regions[:_SHEET_BOXES], title)


@contextlib.contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """Takes the warnings that the readers log, in place of printing them."""
    warnings: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warnings.append(record.getMessage().removeprefix("Warning: ").removesuffix(f" {INSPECT}"))

    logger = logging.getLogger("flexrel_jax.input_pipeline")
    collector = Collector(logging.WARNING)
    logger.addHandler(collector)
    logger.propagate = False
    try:
        yield warnings
    finally:
        logger.removeHandler(collector)
        logger.propagate = True
