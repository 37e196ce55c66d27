"""COCO instances and captions, GRiT-style regions and anonymous captions, joined by image."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np
from etils import epath

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.records import Record, Style, clean_record
from flexrel_jax.input_pipeline.sources import vg_files
from flexrel_jax.input_pipeline.sources.base import InMemorySource, Source, SourceConfig
from flexrel_jax.input_pipeline.sources.coco_file import ImageEntry, read_coco_file
from flexrel_jax.input_pipeline.sources.coco_splits import karpathy_images
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.files import as_path, existing_folder, resolve_image
from flexrel_jax.input_pipeline.support.skips import SkipReport


class FileKind(NamedTuple):
    style: Style
    required: tuple[str, ...]


FILE_KINDS = {
    "instances": FileKind(Style.LABEL, ("bbox", "category_id")),
    "captions": FileKind(Style.CAPTION, ("caption",)),
    "regions": FileKind(Style.CAPTION, ("bbox", "caption")),
    "anonymous": FileKind(Style.ANONYMOUS, ("caption",)),
}
_YEARS = (2017, 2014)


class _Region(NamedTuple):
    xywh: tuple[float, ...]  # normalised
    text: str
    style: Style


def read_coco(config: SourceConfig, skips: SkipReport) -> Source:
    """Reads whichever of `annotations/{instances,captions,regions,anonymous}_SPLIT.json` the folder has."""
    if not config.path:
        raise InputError("No COCO folder was given. Name one, as in --config coco_small:data_dir=/data/coco")
    root = existing_folder(config.path, "COCO folder")
    for name in set(config.annotations) - FILE_KINDS.keys():
        raise unknown_name("COCO annotation", name, FILE_KINDS)
    kinds = {name: kind for name, kind in FILE_KINDS.items() if name in (config.annotations or FILE_KINDS)}
    if config.split.startswith("karpathy"):
        return _read_karpathy(root, kinds, config, skips)

    splits = [f"{config.split}{year}" for year in _YEARS] if config.split in ("train", "val") else [config.split]
    for split in splits:
        if present := _annotation_files(root, split, kinds):
            return _read_files(present, existing_folder(config.images or root / split, "image folder"), config, skips)
    names = ", ".join(f"{kind}_{splits[0]}.json" for kind in kinds)
    raise InputError(f"{root / 'annotations'}: holds none of {names}.")


def read_grit(config: SourceConfig, skips: SkipReport) -> Source:
    """Reads one file in COCO's layout whose annotations carry a `caption` in place of a category."""
    path = as_path(config.path)
    images = existing_folder(config.images or path.parent, "image folder")
    return _read_files({path: FILE_KINDS["regions"]}, images, config, skips)


def _annotation_files(root: epath.Path, split: str, kinds: dict[str, FileKind]) -> dict[epath.Path, FileKind]:
    paths = {root / "annotations" / f"{name}_{split}.json": kind for name, kind in kinds.items()}
    return {path: kind for path, kind in paths.items() if path.exists()}


def _read_files(
    files: dict[epath.Path, FileKind], images: epath.Path, config: SourceConfig, skips: SkipReport
) -> Source:
    joined = _JoinedFiles(skips)
    for path, kind in files.items():
        joined.add(path, kind)
    name = str(next(iter(files))) + (f" and {len(files) - 1} beside it" if len(files) > 1 else "")
    return InMemorySource(name, joined.records(images, config), joined.class_names)


def _read_karpathy(root: epath.Path, kinds: dict[str, FileKind], config: SourceConfig, skips: SkipReport) -> Source:
    """The split's own captions, with the other annotations of its images from either year's files."""
    images, joined = karpathy_images(root, config.split), _JoinedFiles(skips)
    others = {name: kind for name, kind in kinds.items() if name != "captions"}
    by_year = [[_annotation_files(root, f"{part}{year}", others) for part in ("train", "val")] for year in _YEARS]
    train, val = max(by_year, key=lambda files: sum(map(len, files)))
    for path, kind in (train | val).items():
        joined.add(path, kind)
    folder, joined.file_names = existing_folder(config.images or root, "image folder"), {}
    for image in images:
        joined.file_names[image.image_id] = next((n for n in image.names if (folder / n).exists()), image.names[0])
        if "captions" in kinds:
            joined.regions[image.image_id] += [
                _Region(box_ops.WHOLE_IMAGE, s["raw"], Style.CAPTION) for s in image.sentences
            ]
    return InMemorySource(f"{root} ({config.split})", joined.records(folder, config), joined.class_names)


def _vg_test_images(folder: str) -> set[int]:
    root = existing_folder(folder, "Visual Genome folder")
    test = vg_files.split_ids(root, "test") or ()
    return {coco_id for image_id, coco_id in vg_files.coco_ids(root).items() if image_id in test}


@dataclasses.dataclass
class _JoinedFiles:
    skips: SkipReport
    class_names: list[str] = dataclasses.field(default_factory=list)
    file_names: dict[int | str, str] = dataclasses.field(default_factory=dict)
    regions: dict[int | str, list[_Region]] = dataclasses.field(default_factory=lambda: collections.defaultdict(list))

    def add(self, path: epath.Path, kind: FileKind) -> None:
        file = read_coco_file(path, kind.required)
        images = {image["id"]: image for image in file.images}
        for image in file.images:
            known = self.file_names.setdefault(image["id"], image["file_name"])
            if known != image["file_name"]:
                raise InputError(f"{path}: image id {image['id']} names both {known} and {image['file_name']}.")
        names = {category["id"]: category["name"].strip() for category in file.categories}
        if kind.style == Style.LABEL:
            self.class_names = list(dict.fromkeys(names.values()))

        for index, annotation in enumerate(file.annotations):
            image_id = annotation["image_id"]
            text = names.get(annotation["category_id"]) if kind.style == Style.LABEL else annotation["caption"] or ""
            if image_id not in images:
                self.skips.add("annotation of an unlisted image", f"{path.name}, annotations[{index}]")
            elif text is None:
                self.skips.add("annotation of an unlisted category", f"{path.name}, annotations[{index}]")
            elif annotation.get("iscrowd"):
                self.skips.add("crowd box", f"{path.name}, annotations[{index}]")
            else:
                xywh = _normalise(annotation["bbox"], images[image_id]) if "bbox" in annotation else box_ops.WHOLE_IMAGE
                self.regions[image_id].append(_Region(xywh, text, kind.style))

    def records(self, image_folder: epath.Path, config: SourceConfig) -> list[Record]:
        excluded = _vg_test_images(config.exclude_test_of) if config.exclude_test_of else ()
        records: list[Record] = []
        for image_id in sorted(self.file_names, key=lambda image_id: (isinstance(image_id, str), image_id)):
            if image_id in excluded:
                self.skips.add("image in Visual Genome's test split", f"image {image_id}")
                continue
            regions = self.regions[image_id]
            record = clean_record(
                str(image_id),
                resolve_image(self.file_names[image_id], image_folder),
                box_ops.from_xywh(np.array([region.xywh for region in regions])),
                [region.text for region in regions],
                [region.style for region in regions],
                self.skips,
            )
            if not record.texts:
                self.skips.add("image with no usable region", f"image {image_id}")
                continue
            records.append(record)
            if len(records) == config.max_images:
                break
        return records


def _normalise(xywh: tuple[float, ...], image: ImageEntry) -> tuple[float, ...]:
    x, y, width, height = xywh
    return x / image["width"], y / image["height"], width / image["width"], height / image["height"]
