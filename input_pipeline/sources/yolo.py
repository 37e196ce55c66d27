"""YOLO folders: a text file of boxes for each image, and the class names in `data.yaml` or a list."""

import functools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml
from etils import epath

from flexrel_jax.input_pipeline.box_formats import BoxFormat
from flexrel_jax.input_pipeline.formats.images import list_images
from flexrel_jax.input_pipeline.formats.segmentations import Polygons
from flexrel_jax.input_pipeline.formats.tables import text_lines, word_list
from flexrel_jax.input_pipeline.records import UNNAMED, Style
from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
from flexrel_jax.input_pipeline.sources.image_finder import split_names
from flexrel_jax.input_pipeline.sources.listed_images import ListedImage, ListedRegion, ListedSource
from flexrel_jax.input_pipeline.support.buckets import KnownFiles, map_reads
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, existing_folder, first_existing, is_address, read_bytes
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

SETTINGS_FILES = ("data.yaml", "data.yml", "dataset.yaml")
NAME_LISTS = ("classes.txt", "obj.names", "labels/classes.txt")
_USUAL_FORMAT = BoxFormat("cxcywh", "fractions")


def read_yolo(config: SourceConfig, skips: SkipReport) -> Source:
    """Reads one split of a folder, or of the folder of a YAML file, in the order of the images' paths."""
    dataset = _Dataset(as_path(config.path), config, skips)
    paths = dataset.images(config)
    images = []
    taken = paths[: config.max_images or None]
    by_image = map_reads(lambda path: list(dataset.regions(path)), taken, dataset.root)
    for regions, path in zip(progress(by_image, "Reading labels", "images", len(taken)), taken, strict=True):
        image_id = os.path.relpath(path, dataset.root)
        if regions:
            images.append(ListedImage(image_id, str(path), regions))
        else:
            skips.add("image with no usable region", image_id)
    dataset.count_labels_without_images(paths)
    name = f"{dataset.root} ({config.split})"
    class_names = list(dict.fromkeys(dataset.names.values()))
    return ListedSource(name, images, dataset.box_format, config, skips, class_names)


class _Dataset:
    def __init__(self, path: epath.Path, config: SourceConfig, skips: SkipReport) -> None:
        self.root = path.parent if path.is_file() else existing_folder(path, "YOLO folder")
        self.box_format = config.stated_format(_USUAL_FORMAT)
        self._boxes_only = config.boxes_only
        self._skips = skips
        self._files = KnownFiles()
        self._is_folder = functools.cache(lambda path: epath.Path(path).is_dir())
        settings_file = path if path.is_file() else first_existing(self.root / name for name in SETTINGS_FILES)
        self._settings = _read_settings(settings_file) if settings_file else {}
        self.names = self._read_names()  # by the class number's text

    def _read_names(self) -> dict[str, str]:
        listed = self._settings.get("names")
        if not listed and (path := first_existing(self.root / name for name in NAME_LISTS)):
            listed = word_list(path)
        if not listed and self._boxes_only:
            return {}
        if isinstance(listed, list):
            listed = {str(number): name for number, name in enumerate(listed)}
        if not isinstance(listed, dict) or not all(isinstance(name, str) for name in listed.values()):
            raise InputError(f"{self.root}: has no class names. List them as `names` in data.yaml, or in classes.txt.")
        return listed

    def images(self, config: SourceConfig) -> list[epath.Path]:
        """Lists the split's images, from where the settings say, or else from where tools usually put them."""
        if config.images:
            return list(list_images(existing_folder(config.images, "image folder")))
        splits = split_names(config.split)
        stated: Any = next((self._settings[split] for split in splits if self._settings.get(split)), [])
        places = [self._locate(str(place)) for place in (stated if isinstance(stated, list) else [stated])]
        if places and all(places):
            return [image for place in places if place for image in self._images_at(place)]

        usual = [name for split in splits for name in (f"images/{split}", f"{split}/images", f"obj_{split}_data")]
        has_splits = first_existing(self.root / name for name in ("images/train", "train", "obj_train_data"))
        if not has_splits:
            usual += ["images", "."]
        folder = first_existing(self.root / name for name in usual)
        if folder is None:
            raise InputError(f"{self.root}: has no split '{config.split}'. To make one, set holdout (--holdout 0.1).")
        return list(list_images(folder))

    def _locate(self, place: str) -> epath.Path | None:
        """Finds a path of the settings. Roboflow starts each with a `../` too many, and CVAT with `data/`."""
        if is_address(place):
            return None
        place = place.replace("\\", "/")
        bases = [self.root, self.root / str(self._settings.get("path", "."))]
        names = [place.removeprefix("../"), place, place.removeprefix("data/")]
        found = first_existing(base / name for name in names for base in bases)
        return as_path(found) if found and found.is_dir() else found

    def _images_at(self, place: epath.Path) -> list[epath.Path]:
        if place.is_dir():
            return list(list_images(place))
        names = [line.strip() for line in text_lines(place) if line.strip()]
        found = map_reads(self._locate, names, self.root)
        return [path or self.root / name for path, name in zip(found, names, strict=True)]

    def regions(self, image: epath.Path) -> Iterator[ListedRegion]:
        path = self._label_file(image)
        if path not in self._files:
            return
        for line_number, line in enumerate(text_lines(path), 1):
            if not line.strip():
                continue
            label, *words = line.split()
            place = f"{path.name}, line {line_number}"
            name = self.names.get(label.removesuffix(".0"), UNNAMED if self._boxes_only else None)
            outline = self._outline(words)
            if name is None:
                self._skips.add("box of an unlisted class", place)
            elif outline is None:
                self._skips.add("line that is neither a box nor a polygon", place)
            else:
                numbers, polygon = outline
                yield ListedRegion(numbers, name, Style.LABEL, polygon)

    def _label_file(self, image: epath.Path) -> epath.Path:
        """Finds an image's boxes: under `labels` in place of the last `images` of its path, or else beside it."""
        beside = image.with_suffix(".txt")
        before, found, after = str(beside).rpartition("/images/")
        has_labels_folder = found and self._is_folder(f"{before}/labels")
        return epath.Path(f"{before}/labels/{after}") if has_labels_folder else beside

    def _outline(self, words: list[str]) -> tuple[tuple[float, ...], Polygons | None] | None:
        """Reads a box, which a confidence or key points may follow, or a polygon with the box around it."""
        try:
            numbers = list(map(float, words))
        except ValueError:
            return None
        if len(numbers) < 4 or not all(map(math.isfinite, numbers)):
            return None
        if len(numbers) <= 5 or "kpt_shape" in self._settings:
            return tuple(numbers[:4]), None
        points = np.reshape(numbers[: len(numbers) // 2 * 2], (-1, 2))  # an odd last number is a confidence
        polygon = Polygons((points,))
        return tuple(self.box_format.from_corners(polygon.bounds())[0].tolist()), polygon

    def count_labels_without_images(self, images: list[epath.Path]) -> None:
        used = set(map(self._label_file, images))
        for folder in sorted({path.parent for path in used if path.parent.name != self.root.name}):
            for path in sorted(set(folder.glob("*.txt")) - used):
                if path.name != "classes.txt":
                    self._skips.add("label file of no image in the split", os.path.relpath(path, self.root))


def _read_settings(path: epath.Path) -> dict[str, Any]:
    try:
        settings = yaml.load(read_bytes(path), yaml.BaseLoader)  # every value stays text, a class called "no" too
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(settings, dict):
        raise InputError(f"{path}: has no `names`.")
    return settings
