"""Regions files: one JSON object a line, with its image's boxes and texts. docs/data.md describes them."""

import array
import bisect
import codecs
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Annotated, Any, Literal

import pydantic
from etils import epath

from flexrel_jax.input_pipeline.box_formats import BoxFormat
from flexrel_jax.input_pipeline.frame_check import spread
from flexrel_jax.input_pipeline.ids import id_text
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.sources.base import FINGERPRINT_LENGTH, ImageName, Source, SourceConfig
from flexrel_jax.input_pipeline.sources.listed_images import ListedImage, ListedRegion, check_boxes, to_record
from flexrel_jax.input_pipeline.support.buckets import map_reads
from flexrel_jax.input_pipeline.support.errors import InputError, first_problem
from flexrel_jax.input_pipeline.support.files import NEVER_FETCHED, as_path, is_address, resolve_image
from flexrel_jax.input_pipeline.support.json_text import parse_json
from flexrel_jax.input_pipeline.support.local_copies import LocalCopies
from flexrel_jax.input_pipeline.support.progress import line_progress, progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

FORMAT_VERSION = 1
USUAL_FORMAT = BoxFormat("xyxy", "pixels")


class Region(pydantic.BaseModel, coerce_numbers_to_str=True):
    box: tuple[float, float, float, float] | None  # null is the whole image
    caption: str
    style: Literal["caption", "label", "anonymous"] = "caption"


class Line(pydantic.BaseModel):
    image: Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
    image_id: int | str | None = None
    regions: list[Region]
    format_version: Annotated[int, pydantic.Field(le=FORMAT_VERSION)] = 1


def region_entry(box: Iterable[float] | None, caption: str, **more: Any) -> dict[str, Any]:
    """Makes one region of a line, from a box in pixels or None for the whole image. `more` adds other keys."""
    rounded = None if box is None else [round(float(value), 2) for value in box]
    return {"box": rounded, "caption": caption, **more}


def format_line(image: str, image_id: int | str, regions: Sequence[dict[str, Any]]) -> bytes:
    """Encodes an image and its `region_entry`s as one line of a regions file."""
    line = json.dumps({"image": image, "image_id": image_id, "regions": regions}, ensure_ascii=False)
    return f"{line}\n".encode(errors="backslashreplace")


def _parse(text: bytes, place: str) -> Line:
    try:
        line = Line.model_validate(parse_json(text, place))
    except pydantic.ValidationError as error:
        raise InputError(f"{place}: {first_problem(error)}.") from error
    if is_address(line.image):
        raise InputError(f"{place}: the image {NEVER_FETCHED}.")
    return line


def region_files(path: epath.Path) -> list[epath.Path]:
    """Lists the regions files in a folder, or just the one file that was named."""
    if not path.exists():
        raise InputError(f"{path}: does not exist.")
    files = sorted(path.glob("regions*.jsonl")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path}: holds no regions*.jsonl file.")
    return files


class RegionsSource(Source):
    """Reads a regions file, or a folder of them.

    Every line is checked at the start, and only its offset stays in memory.
    """

    def __init__(self, config: SourceConfig, skips: SkipReport) -> None:
        path = as_path(config.path)
        self.name = str(path)
        self._skips = skips
        self._files = region_files(path)
        self._copies = LocalCopies()
        self._image_folder = as_path(config.images) if config.images else None
        self._box_format = config.stated_format(USUAL_FORMAT)
        self._offsets = array.array("q")  # for each record, the byte at which its line starts
        self._file_ends: list[int] = []  # for each file, the number of records up to its end

        digest = hashlib.sha256()
        if self._box_format != USUAL_FORMAT:
            digest.update(repr(tuple(self._box_format)).encode())
        styles = set()
        labels = set()
        for line in self._index_files(config.max_images):
            digest.update(line.model_dump_json(include={"image_id", "regions"}).encode())
            for region in line.regions:
                styles.add(region.style)
                if region.style == "label":
                    labels.add(region.caption.strip())
        if not self._offsets:
            raise InputError(f"{path}: the dataset is empty: no image has a region.")
        self.styles = frozenset(Style[name.upper()] for name in styles)
        self.class_names = tuple(sorted(labels - {""}))
        self.fingerprint = digest.hexdigest()[:FINGERPRINT_LENGTH]
        if config.check_boxes:
            check_boxes(self.name, map(self._listed, spread(range(len(self)))), self._box_format)

    def _index_files(self, max_images: int) -> Iterator[Line]:
        """Notes where each record's line is, and yields the line."""
        opened = map_reads(self._open, self._files, self.name)
        for file, path in zip(progress(opened, "Checking", "files", len(self._files)), self._files, strict=True):
            for offset, line in self._lines_with_regions(file, path):
                if max_images and len(self._offsets) == max_images:
                    break
                self._offsets.append(offset)
                yield line
            self._file_ends.append(len(self._offsets))

    def _open(self, path: epath.Path) -> IO[bytes]:
        return self._copies.open(str(path), lambda local: local.open("rb"))

    def _lines_with_regions(self, file: IO[bytes], path: epath.Path) -> Iterator[tuple[int, Line]]:
        """Yields each such line with its offset in bytes, and counts the lines that have no region."""
        offset = 0
        with file:
            for number, text in enumerate(line_progress(file, path.name), 1):
                if text.removeprefix(codecs.BOM_UTF8).strip():
                    line = _parse(text, f"{path}, line {number}")
                    if line.regions:
                        yield offset, line
                    else:
                        self._skips.add("image with no usable region", f"{path.name}, line {number}")
                offset += len(text)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> Record:
        return to_record(self._listed(index), self._box_format, self._skips)

    def image_names(self) -> Iterator[ImageName]:
        for listed in map(self._listed, range(len(self))):
            yield ImageName(listed.image_id, listed.image)

    def _listed(self, index: int) -> ListedImage:
        path = self._files[bisect.bisect_right(self._file_ends, index)]
        with self._open(path) as file:
            file.seek(self._offsets[index])
            line = _parse(file.readline(), f"{path}, changed while in use")
        return ListedImage(
            image_id=line.image if line.image_id is None else id_text(line.image_id),
            image=resolve_image(line.image, self._image_folder or path.parent),
            regions=[ListedRegion(region.box, region.caption, Style[region.style.upper()]) for region in line.regions],
        )
