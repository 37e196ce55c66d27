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

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.box_formats import BoxFormat
from flexrel_jax.input_pipeline.formats.segmentations import Polygons, RunLengths, parse_segmentation
from flexrel_jax.input_pipeline.frame_check import spread
from flexrel_jax.input_pipeline.ids import id_text
from flexrel_jax.input_pipeline.masks import UNREADABLE_MASK
from flexrel_jax.input_pipeline.records import UNNAMED, Record, Style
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


_Box = tuple[float, float, float, float] | None  # null is the whole image, or the box around the mask
_BOX_CHECK: pydantic.TypeAdapter[_Box] = pydantic.TypeAdapter(_Box)


class Region(pydantic.BaseModel, coerce_numbers_to_str=True):
    box: _Box
    caption: str
    style: Literal["caption", "label", "anonymous"] = "caption"
    mask: Any = pydantic.Field(None, exclude=True)  # not in the fingerprint, which must stay that of older runs

    @pydantic.model_validator(mode="before")
    @classmethod
    def _a_mask_needs_no_box(cls, entry: Any) -> Any:
        return {"box": None} | entry if isinstance(entry, dict) and entry.get("mask") else entry


class Line(pydantic.BaseModel):
    image: Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
    image_id: int | str | None = None
    regions: list[Region]
    format_version: Annotated[int, pydantic.Field(le=FORMAT_VERSION)] = 1


def region_entry(box: Iterable[float] | None, caption: str, **more: Any) -> dict[str, Any]:
    """Makes one region of a line, from a box in pixels or None for the whole image. `more` adds other keys."""
    rounded = None if box is None else [round(float(value), 2) for value in box]
    return {"box": rounded, "caption": caption, **more}


def format_line(image: str, image_id: int | str, regions: Sequence[dict[str, Any]], **more: Any) -> bytes:
    """Encodes an image and its `region_entry`s as one line of a regions file. `more` adds other keys."""
    line = json.dumps({"image": image, "image_id": image_id, **more, "regions": regions}, ensure_ascii=False)
    return f"{line}\n".encode(errors="backslashreplace")


def _as_box_to_caption(entry: dict[str, Any]) -> dict[str, Any]:
    """Gives a region with no text a label, and makes a malformed box an empty one, which is then counted."""
    if not entry.keys() & {"box", "mask"}:
        return entry
    try:
        _BOX_CHECK.validate_python(entry.get("box"))
    except pydantic.ValidationError:
        entry["box"] = (0, 0, 0, 0)
    if not str(entry.get("caption") or "").strip():
        entry.update(caption=entry.get("label") or UNNAMED, style="label")
    return entry


def _parse(text: bytes, place: str, boxes_only: bool) -> Line:
    try:
        line = Line.model_validate(parse_json(text, place, _as_box_to_caption if boxes_only else None))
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
        self._boxes_only = config.boxes_only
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
                    line = _parse(text, f"{path}, line {number}", self._boxes_only)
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
            line = _parse(file.readline(), f"{path}, changed while in use", self._boxes_only)
        image_id = line.image if line.image_id is None else id_text(line.image_id)
        return ListedImage(
            image_id=image_id,
            image=resolve_image(line.image, self._image_folder or path.parent),
            regions=[self._listed_region(region, image_id) for region in line.regions],
        )

    def _listed_region(self, region: Region, image_id: str) -> ListedRegion:
        listed = ListedRegion(region.box, region.caption, Style[region.style.upper()])
        if not region.mask:
            return listed
        try:
            shape = parse_segmentation(region.mask)
            if region.box is None:
                listed = listed._replace(numbers=self._box_around(shape))
        except InputError:
            self._skips.warn(UNREADABLE_MASK, f"image {image_id}")
            return listed
        return listed._replace(shape=shape)

    def _box_around(self, shape: Polygons | RunLengths) -> tuple[float, ...]:
        """A shape's bounds, in the file's format of boxes."""
        bounds = shape.bounds()
        if isinstance(shape, RunLengths):
            bounds = box_ops.to_pixels(box_ops.normalise(bounds, *shape.size), *self._box_format.frame(shape.size))
        return tuple(self._box_format.from_corners(bounds)[0].tolist())
