"""Joins the annotations of several files in COCO's layout into one record for each image."""

import collections
import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.box_formats import BoxFormat, Size
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, image_size
from flexrel_jax.input_pipeline.formats.segmentations import Shape
from flexrel_jax.input_pipeline.frame_check import StatedBoxes, check_frame, spread
from flexrel_jax.input_pipeline.ids import id_order
from flexrel_jax.input_pipeline.masks import UNREADABLE_MASK, Mask
from flexrel_jax.input_pipeline.records import UNNAMED, Record, Style, clean_record
from flexrel_jax.input_pipeline.sources.base import InMemorySource, Source, SourceConfig
from flexrel_jax.input_pipeline.sources.coco_file import Annotation, ImageEntry, listed_size, read_coco_file
from flexrel_jax.input_pipeline.sources.coco_texts import AnnotationTexts, FileKind
from flexrel_jax.input_pipeline.sources.listed_sizes import boxes_are_upright, check_listed_sizes
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport

_USUAL_FORMAT = BoxFormat("xywh", "pixels")


class _Region(NamedTuple):
    text: str
    style: Style
    numbers: tuple[float, ...] | None = None  # None is the whole image
    size: Size | None = None  # the image's, as this region's file lists it
    rotation: float = 0  # in degrees
    shape: Shape | None = None  # its mask


class JoinedFiles:
    """Gathers regions by image id, one file at a time."""

    def __init__(self, config: SourceConfig, skips: SkipReport) -> None:
        self.class_names: list[str] = []
        self.file_names: dict[str, str] = {}  # only these images become records
        self._regions: dict[str, list[_Region]] = collections.defaultdict(list)
        self._config = config
        self._box_format = config.stated_format(_USUAL_FORMAT)
        self._skips = skips

    def add_file(self, path: epath.Path, kind: FileKind) -> None:
        file = read_coco_file(path, () if self._config.boxes_only else kind.required)
        self._add_images(path, file.images)
        sizes = {image["id"]: listed_size(image) for image in file.images}
        texts = AnnotationTexts(file, kind, self._config.text_column, self._skips)
        self.class_names = texts.class_names or self.class_names

        for index, annotation in enumerate(file.annotations):
            image_id = annotation["image_id"]
            found = texts.of(annotation)
            if self._config.boxes_only:
                found = [(text, style) for text, style in found if text.strip()] or [(UNNAMED, Style.LABEL)]
            if image_id not in sizes:
                cause = "annotation of an unlisted image"
            elif not found:
                cause = "annotation of an unlisted category"
            elif annotation.get("iscrowd"):
                cause = "crowd box"
            elif "bbox" in (*annotation, *kind.required) and not annotation.get("bbox"):
                cause = "box that is not four numbers"
            else:
                assert image_id is not None
                if annotation.get("segmentation", True) is None:
                    self._skips.warn(UNREADABLE_MASK, f"{path.name}, annotations[{index}]")
                place = (annotation.get("bbox"), sizes[image_id], _rotation(annotation), annotation.get("segmentation"))
                self._regions[image_id] += [_Region(text, style, *place) for text, style in found]
                continue
            of_image = f", of image {image_id}" if self._config.boxes_only else ""
            self._skips.add(cause, f"{path.name}, annotations[{index}]{of_image}")

    def _add_images(self, path: epath.Path, images: list[ImageEntry]) -> None:
        for image in images:
            known_name = self.file_names.setdefault(image["id"], image["file_name"])
            if known_name != image["file_name"]:
                raise InputError(f"{path}: image id {image['id']} names both {known_name} and {image['file_name']}.")

    def add_caption(self, image_id: str, caption: str) -> None:
        """Adds a caption of the whole image."""
        self._regions[image_id].append(_Region(caption, Style.CAPTION))

    def as_source(self, name: str, find_image: Callable[[str], str], vg_test_images: Collection[str]) -> Source:
        """Gives the images that have a usable region, in order of their ids, without Visual Genome's test images.

        Args:
            name: The source's.
            find_image: Gives the path of an image by its listed file name.
            vg_test_images: The ids to leave out.
        """
        checked = self._config.check_boxes
        if checked:
            self._check(name, find_image)
        records = list(itertools.islice(self._records(find_image, vg_test_images), self._config.max_images or None))
        sizes = [self._listed_size(record.image_id) if checked else None for record in records]
        return _WithListedSizes(name, records, self.class_names, sizes, self._skips)

    def _check(self, name: str, find_image: Callable[[str], str]) -> None:
        stated = []
        listed = []
        for image_id in spread([image_id for image_id in self.file_names if self._listed_size(image_id)]):
            for size, regions in itertools.groupby(self._regions[image_id], lambda region: region.size):
                if size:
                    numbers = [region.numbers for region in regions if region.numbers and not region.rotation]
                    stated.append(StatedBoxes(np.reshape(numbers, (-1, 4)), size))
            if size := self._listed_size(image_id):
                listed.append((find_image(self.file_names[image_id]), size, f"image {image_id}"))
        check_frame(name, stated, self._box_format)
        check_listed_sizes(name, listed, self._skips)

    def _listed_size(self, image_id: str) -> Size | None:
        """The size that the image's boxes refer to, if it has boxes and one is listed."""
        return next((region.size for region in self._regions[image_id] if region.numbers and region.size), None)

    def _records(self, find_image: Callable[[str], str], vg_test_images: Collection[str]) -> Iterator[Record]:
        for image_id in sorted(self.file_names, key=id_order):
            if image_id in vg_test_images:
                self._skips.add("image in Visual Genome's test split", f"image {image_id}")
                continue
            regions = self._regions[image_id]
            path = find_image(self.file_names[image_id])
            try:
                boxes, masks = self._outlines(regions, path)
            except UnreadableImage as error:
                self._skips.add("unreadable image", str(error))
                continue
            texts = [region.text for region in regions]
            styles = [region.style for region in regions]
            record = clean_record(image_id, path, boxes, texts, styles, self._skips, masks=masks)
            if record.texts:
                yield record
            else:
                self._skips.add("image with no usable region", f"image {image_id}")

    def _outlines(
        self, regions: Sequence[_Region], path: str
    ) -> tuple[Float[np.ndarray, "regions 4"], list[Mask | None]]:
        """Converts the regions' numbers and shapes. Where no size is listed, the image gives its own."""
        boxes = np.full((len(regions), 4), box_ops.WHOLE_IMAGE)
        masks: list[Mask | None] = [None] * len(regions)
        places_by_size = collections.defaultdict(list)
        for place, region in enumerate(regions):
            if region.numbers:
                places_by_size[region.size].append(place)
        for listed, places in places_by_size.items():
            size = listed or image_size(path, apply_exif=False)
            boxes[places] = self._box_format.to_boxes(np.array([regions[place].numbers for place in places]), size)
            for place in places:
                if regions[place].rotation:
                    boxes[place] = _rotated_bounds(boxes[place], regions[place].rotation, size)
                elif shape := regions[place].shape:
                    masks[place] = Mask.under(boxes[place], shape, self._box_format.frame(size))
        return boxes, masks


class _WithListedSizes(InMemorySource):
    """Compares an image with its listed size when it is first asked for, as opening them all at once takes long."""

    def __init__(
        self,
        name: str,
        records: list[Record],
        class_names: Sequence[str],
        sizes: list[Size | None],
        skips: SkipReport,
    ) -> None:
        super().__init__(name, records, class_names)
        self._settled = records
        self._unchecked_sizes = sizes
        self._skips = skips

    def __getitem__(self, index: int) -> Record:
        if size := self._unchecked_sizes[index]:
            record = self._settled[index]
            upright = boxes_are_upright(record.image, size, f"image {record.image_id}", self._skips)
            if upright is None:
                self._settled[index] = Record.without_regions(record.image_id, record.image)
            elif upright:
                self._settled[index] = dataclasses.replace(record, apply_exif=True)
            self._unchecked_sizes[index] = None
        return self._settled[index]


def _rotation(annotation: Annotation) -> float:
    """The angle by which CVAT turns a box about its centre."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        degrees = float((annotation.get("attributes") or {}).get("rotation", 0))
        return degrees if math.isfinite(degrees) else 0
    return 0


def _rotated_bounds(box: Float[np.ndarray, " 4"], degrees: float, size: Size) -> Float[np.ndarray, " 4"]:
    cosine = abs(math.cos(math.radians(degrees)))
    sine = abs(math.sin(math.radians(degrees)))
    width, height = (box[2:] - box[:2]) * size
    half_sides = np.array([width * cosine + height * sine, width * sine + height * cosine]) / size / 2
    centre = (box[:2] + box[2:]) / 2
    return np.concatenate([centre - half_sides, centre + half_sides])
