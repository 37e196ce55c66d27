"""Visual Genome, from its official files."""

import collections
import contextlib
import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.box_formats import BoxFormat
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, image_size
from flexrel_jax.input_pipeline.frame_check import StatedBoxes, check_frame, spread
from flexrel_jax.input_pipeline.records import Record, Style, clean_record
from flexrel_jax.input_pipeline.sources import vg_files
from flexrel_jax.input_pipeline.sources.base import FINGERPRINT_LENGTH, ImageName, Source, SourceConfig
from flexrel_jax.input_pipeline.sources.coco_splits import coco_test_ids
from flexrel_jax.input_pipeline.support.errors import InputError, how_to_download, unknown_name
from flexrel_jax.input_pipeline.support.files import existing_folder
from flexrel_jax.input_pipeline.support.skips import SkipReport

_IMAGE_FOLDERS = ("VG_100K", "VG_100K_2", "images/VG_100K", "images2/VG_100K_2", "images/VG_100K_2", "images", ".")


class _Regions(NamedTuple):
    """The regions that one kind of annotation gives one image."""

    xywh: Float[np.ndarray, "regions 4"]  # in pixels
    texts: str  # one on each line: millions of small strings would take gigabytes
    style: Style


class VisualGenome(Source):
    """Keeps the annotations in memory in a compact form, and makes each record when it is asked for."""

    class_names = ()  # object names are free text

    def __init__(self, config: SourceConfig, skips: SkipReport) -> None:
        root = existing_folder(config.path, "Visual Genome folder", how_to_download("vg", config.path))
        self.name = f"{root} ({config.split})"
        self._skips = skips
        self._files = _image_files(existing_folder(config.images or root, "image folder"))
        wanted = vg_files.split_ids(root, config.split)
        excluded = _coco_test_images(root, config.exclude_test_of) if config.exclude_test_of else set()

        self._regions: dict[int, list[_Regions]] = collections.defaultdict(list)
        styles = set()
        for name in config.annotations or ("regions",):
            if name not in vg_files.ANNOTATIONS:
                raise unknown_name("Visual Genome annotation", name, vg_files.ANNOTATIONS)
            for image_id, regions in self._read(root, vg_files.ANNOTATIONS[name], wanted, excluded):
                self._regions[image_id].append(regions)
                styles.add(regions.style)

        self._ids = sorted(self._regions)[: config.max_images or None]
        if not self._ids:
            other_split = "Images outside DenseCap's split need split=all in the source's settings."
            hint = other_split if self._files else how_to_download("vg", root, "images", "images2")
            raise InputError(f"{self.name}: the dataset is empty: no image has both regions and a .jpg file. {hint}")
        self.styles = frozenset(styles)
        self.fingerprint = self._fingerprint()
        if config.check_boxes:
            check_frame(self.name, self._stated_boxes(), BoxFormat("xywh", "pixels"))

    def _stated_boxes(self) -> Iterator[StatedBoxes]:
        for image_id in spread(self._ids):
            with contextlib.suppress(UnreadableImage):
                size = image_size(self._files[image_id], apply_exif=False)
                yield from (StatedBoxes(regions.xywh, size) for regions in self._regions[image_id])

    def image_names(self) -> Iterator[ImageName]:
        return (ImageName(str(image_id), self._files[image_id]) for image_id in self._ids)

    def _read(
        self, root: epath.Path, annotation: vg_files.Annotation, wanted: set[int] | None, excluded: set[int]
    ) -> Iterator[tuple[int, _Regions]]:
        """Yields the id and regions of each image that can be used, and counts the others."""
        for image_id, regions in vg_files.read_regions(root / annotation.file, annotation, wanted, self._skips):
            if image_id in excluded:
                self._skips.add("image in COCO's test split", f"image {image_id}")
            elif image_id not in self._files:
                self._skips.add("image with no file", f"{image_id}.jpg")
            elif not regions:
                self._skips.add(f"image with no {annotation.key}", f"image {image_id}")
            else:
                xywh = np.array([box for box, _ in regions], np.float32)
                lines = [" ".join(text.split()) for _, text in regions]
                yield image_id, _Regions(xywh, "\n".join(lines), annotation.style)

    def _fingerprint(self) -> str:
        digest = hashlib.sha256()
        for image_id in self._ids:
            for regions in self._regions[image_id]:
                digest.update(f"{image_id} {regions.style} {regions.texts}".encode(errors="replace"))
                digest.update(regions.xywh.tobytes())
        return digest.hexdigest()[:FINGERPRINT_LENGTH]

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: int) -> Record:
        image_id = self._ids[index]
        path = self._files[image_id]
        try:
            width, height = image_size(path, apply_exif=False)  # image_data.json can disagree with the file
        except UnreadableImage:  # counted, with its cause, by whoever loads the pixels
            return Record.without_regions(str(image_id), path)

        xywh = []
        texts = []
        styles = []
        for regions in self._regions[image_id]:
            xywh.append(regions.xywh)
            texts += regions.texts.split("\n")
            styles += [regions.style] * len(regions.xywh)
        boxes = box_ops.normalise(box_ops.from_xywh(np.concatenate(xywh)), width, height)
        overhangs = ((boxes < 0) | (boxes > 1)).any(axis=1)
        for region in np.flatnonzero(overhangs):
            place = f"image {image_id}, region {region}"
            self._skips.add("part of a box outside its image (the box is clipped)", place)
        return clean_record(str(image_id), path, boxes, texts, styles, self._skips)


def _image_files(root: epath.Path) -> dict[int, str]:
    """Finds each image's file by its id. Of two folders that hold it, the earlier in `_IMAGE_FOLDERS` wins."""
    files: dict[int, str] = {}
    for folder in reversed(_IMAGE_FOLDERS):
        for path in (root / folder).glob("*.jpg"):
            if path.stem.isdecimal():
                files[int(path.stem)] = str(path)
    return files


def _coco_test_images(root: epath.Path, coco_folder: str) -> set[int]:
    """Finds the Visual Genome ids of the images that COCO evaluations test on."""
    test_ids = coco_test_ids(existing_folder(coco_folder, "COCO folder", how_to_download("coco", coco_folder)))
    return {vg_id for vg_id, coco_id in vg_files.coco_ids(root).items() if coco_id in test_ids}
