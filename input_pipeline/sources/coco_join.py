"""Joins the annotations of several files in COCO's layout into one record for each image."""

import collections
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from etils import epath

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.ids import id_order
from flexrel_jax.input_pipeline.records import Record, Style, clean_record
from flexrel_jax.input_pipeline.sources.coco_file import Annotation, ImageEntry, read_coco_file
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import resolve_image
from flexrel_jax.input_pipeline.support.skips import SkipReport


class FileKind(NamedTuple):
    """What one annotation file holds."""

    style: Style
    required: tuple[str, ...]  # the keys that each of its annotations must have


class _Region(NamedTuple):
    xywh: tuple[float, ...]  # as fractions of the image's size
    text: str
    style: Style


class JoinedFiles:
    """Gathers regions by image id, one file at a time."""

    def __init__(self, skips: SkipReport) -> None:
        self.class_names: list[str] = []
        self.file_names: dict[str, str] = {}  # only these images become records
        self._regions: dict[str, list[_Region]] = collections.defaultdict(list)
        self._skips = skips

    def add_file(self, path: epath.Path, kind: FileKind) -> None:
        file = read_coco_file(path, kind.required)
        self._add_images(path, file.images)
        images = {image["id"]: image for image in file.images}
        category_names = {category["id"]: category["name"].strip() for category in file.categories}
        if kind.style == Style.LABEL:
            self.class_names = list(dict.fromkeys(category_names.values()))

        for index, annotation in enumerate(file.annotations):
            image_id = annotation["image_id"]
            if kind.style == Style.LABEL:
                text = category_names.get(annotation["category_id"])
            else:
                text = annotation["caption"] or ""
            if image_id not in images:
                self._skips.add("annotation of an unlisted image", f"{path.name}, annotations[{index}]")
            elif text is None:
                self._skips.add("annotation of an unlisted category", f"{path.name}, annotations[{index}]")
            elif annotation.get("iscrowd"):
                self._skips.add("crowd box", f"{path.name}, annotations[{index}]")
            else:
                xywh = _normalised_xywh(annotation, images[image_id])
                self._regions[image_id].append(_Region(xywh, text, kind.style))

    def _add_images(self, path: epath.Path, images: list[ImageEntry]) -> None:
        for image in images:
            known_name = self.file_names.setdefault(image["id"], image["file_name"])
            if known_name != image["file_name"]:
                raise InputError(f"{path}: image id {image['id']} names both {known_name} and {image['file_name']}.")

    def add_caption(self, image_id: str, caption: str) -> None:
        """Adds a caption of the whole image."""
        self._regions[image_id].append(_Region(box_ops.WHOLE_IMAGE, caption, Style.CAPTION))

    def records(self, image_folder: epath.Path, vg_test_images: Collection[str]) -> Iterator[Record]:
        """Yields the images that have a usable region, in order of their ids, without Visual Genome's test images."""
        for image_id in sorted(self.file_names, key=id_order):
            if image_id in vg_test_images:
                self._skips.add("image in Visual Genome's test split", f"image {image_id}")
                continue
            regions = self._regions[image_id]
            record = clean_record(
                image_id=image_id,
                image=resolve_image(self.file_names[image_id], image_folder),
                boxes=box_ops.from_xywh(np.array([region.xywh for region in regions])),
                texts=[region.text for region in regions],
                styles=[region.style for region in regions],
                skips=self._skips,
            )
            if record.texts:
                yield record
            else:
                self._skips.add("image with no usable region", f"image {image_id}")


def _normalised_xywh(annotation: Annotation, image: ImageEntry) -> tuple[float, ...]:
    """Gives an annotation's box as fractions of its image's size. One with no box is about the whole image."""
    if "bbox" not in annotation:
        return box_ops.WHOLE_IMAGE
    x, y, width, height = annotation["bbox"]
    return x / image["width"], y / image["height"], width / image["width"], height / image["height"]
