"""Visual Genome, from its official files."""

import collections
import hashlib
import itertools
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, image_size
from flexrel_jax.input_pipeline.records import Record, Style, clean_record
from flexrel_jax.input_pipeline.sources import vg_files
from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
from flexrel_jax.input_pipeline.sources.coco_splits import coco_test_ids
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.files import existing_folder
from flexrel_jax.input_pipeline.support.skips import SkipReport

_IMAGE_FOLDERS = ("VG_100K", "VG_100K_2", "images/VG_100K", "images2/VG_100K_2", "images/VG_100K_2", "images", ".")


class _Regions(NamedTuple):
    """One string an image: millions of small ones would take gigabytes."""

    xywh: Float[np.ndarray, "regions 4"]
    texts: str
    style: Style


def _image_files(root: epath.Path) -> dict[int, str]:
    paths = (path for name in reversed(_IMAGE_FOLDERS) for path in (root / name).glob("*.jpg"))
    return {int(path.stem): str(path) for path in paths if path.stem.isdecimal()}


class VisualGenome(Source):
    class_names = ()  # object names are free text

    def __init__(self, config: SourceConfig, skips: SkipReport) -> None:
        root = existing_folder(config.path, "Visual Genome folder")
        self.name, self._skips = f"{root} ({config.split})", skips
        self._files = _image_files(existing_folder(config.images or root, "image folder"))
        wanted, excluded = vg_files.split_ids(root, config.split), set()
        if config.exclude_test_of:
            test = coco_test_ids(existing_folder(config.exclude_test_of, "COCO folder"))
            excluded = {image_id for image_id, coco_id in vg_files.coco_ids(root).items() if coco_id in test}

        self._regions: dict[int, list[_Regions]] = collections.defaultdict(list)
        for name in config.annotations or ("regions",):
            if name not in vg_files.ANNOTATIONS:
                raise unknown_name("Visual Genome annotation", name, vg_files.ANNOTATIONS)
            annotation = vg_files.ANNOTATIONS[name]
            for image_id, regions in vg_files.read_regions(root / annotation.file, annotation, wanted, skips):
                if image_id in excluded:
                    skips.add("image in COCO's test split", f"image {image_id}")
                elif image_id not in self._files:
                    skips.add("image with no file", f"{image_id}.jpg")
                elif regions:
                    xywh = np.array([box for box, _ in regions], np.float32)
                    texts = "\n".join(" ".join(text.split()) for _, text in regions)
                    self._regions[image_id].append(_Regions(xywh, texts, annotation.style))
                else:
                    skips.add(f"image with no {annotation.key}", f"image {image_id}")

        self._ids = sorted(self._regions)[: config.max_images or None]
        if not self._ids:
            hint = " Images outside DenseCap's split need split=all." if self._files else ""
            raise InputError(f"{self.name}: the dataset is empty: no image has both regions and a .jpg file.{hint}")
        digest = hashlib.sha256()
        for image_id in self._ids:
            for part in self._regions[image_id]:
                digest.update(f"{image_id} {part.style} {part.texts}".encode(errors="replace") + part.xywh.tobytes())
        self.fingerprint = digest.hexdigest()[:16]
        self.styles = frozenset(part.style for part in itertools.chain.from_iterable(self._regions.values()))

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: int) -> Record:
        image_id = self._ids[index]
        path, parts = self._files[image_id], self._regions[image_id]
        try:
            size = image_size(path, apply_exif=False)  # the file's own, since image_data.json can disagree with it
        except UnreadableImage:  # counted, with its cause, by whoever loads the pixels
            return Record.without_regions(str(image_id), path)
        boxes = box_ops.normalise(box_ops.from_xywh(np.concatenate([part.xywh for part in parts])), *size)
        for region in np.flatnonzero(((boxes < 0) | (boxes > 1)).any(axis=1)):
            self._skips.add(
                "part of a box outside its image (the box is clipped)", f"image {image_id}, region {region}"
            )
        texts = [text for part in parts for text in part.texts.split("\n")]
        styles = [part.style for part in parts for _ in part.xywh]
        return clean_record(str(image_id), path, boxes, texts, styles, self._skips)
