"""COCO instances and captions, GRiT-style regions and anonymous captions."""

import itertools

from etils import epath

from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.sources import vg_files
from flexrel_jax.input_pipeline.sources.base import InMemorySource, Source, SourceConfig
from flexrel_jax.input_pipeline.sources.coco_join import FileKind, JoinedFiles
from flexrel_jax.input_pipeline.sources.coco_splits import karpathy_images
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.files import as_path, existing_folder
from flexrel_jax.input_pipeline.support.skips import SkipReport

FILE_KINDS = {
    "instances": FileKind(Style.LABEL, required=("bbox", "category_id")),
    "captions": FileKind(Style.CAPTION, required=("caption",)),
    "regions": FileKind(Style.CAPTION, required=("bbox", "caption")),
    "anonymous": FileKind(Style.ANONYMOUS, required=("caption",)),
}
_YEARS = (2017, 2014)  # in order of preference

_Files = dict[epath.Path, FileKind]


def read_coco(config: SourceConfig, skips: SkipReport) -> Source:
    """Reads whichever of `annotations/{instances,captions,regions,anonymous}_SPLIT.json` the folder has."""
    if not config.path:
        raise InputError("No COCO folder was given. Name one, as in --config coco_small:data_dir=/data/coco")
    root = existing_folder(config.path, "COCO folder")
    kinds = _chosen_kinds(config.annotations)
    if config.split.startswith("karpathy"):
        return _read_karpathy(root, kinds, config, skips)

    splits = [f"{config.split}{year}" for year in _YEARS] if config.split in ("train", "val") else [config.split]
    for split in splits:
        files = _annotation_files(root, split, kinds)
        if files:
            image_folder = existing_folder(config.images or root / split, "image folder")
            return _read_files(files, image_folder, config, skips)
    names = ", ".join(f"{kind}_{splits[0]}.json" for kind in kinds)
    raise InputError(f"{root / 'annotations'}: holds none of {names}.")


def read_grit(config: SourceConfig, skips: SkipReport) -> Source:
    """Reads one file in COCO's layout whose annotations carry a `caption` in place of a category."""
    path = as_path(config.path)
    image_folder = existing_folder(config.images or path.parent, "image folder")
    return _read_files({path: FILE_KINDS["regions"]}, image_folder, config, skips)


def _chosen_kinds(annotations: tuple[str, ...]) -> list[str]:
    """Lists the kinds of file to read, always in the order of `FILE_KINDS`."""
    for name in annotations:
        if name not in FILE_KINDS:
            raise unknown_name("COCO annotation", name, FILE_KINDS)
    return [name for name in FILE_KINDS if name in annotations or not annotations]


def _annotation_files(root: epath.Path, split: str, kinds: list[str]) -> _Files:
    """Finds those of a split's files that are there."""
    files = {}
    for kind in kinds:
        path = root / "annotations" / f"{kind}_{split}.json"
        if path.exists():
            files[path] = FILE_KINDS[kind]
    return files


def _read_files(files: _Files, image_folder: epath.Path, config: SourceConfig, skips: SkipReport) -> Source:
    first, *others = files
    name = f"{first} and {len(others)} beside it" if others else str(first)
    return _as_source(name, _join(files, skips), image_folder, config)


def _read_karpathy(root: epath.Path, kinds: list[str], config: SourceConfig, skips: SkipReport) -> Source:
    """Reads the split's own captions, with the other annotations of its images from either year's files."""
    images = karpathy_images(root, config.split)
    other_kinds = [kind for kind in kinds if kind != "captions"]
    joined = _join(_files_of_fullest_year(root, other_kinds), skips)
    image_folder = existing_folder(config.images or root, "image folder")

    joined.file_names = {image.image_id: image.name_in(image_folder) for image in images}
    if "captions" in kinds:
        for image in images:
            for sentence in image.sentences:
                joined.add_caption(image.image_id, sentence["raw"])
    return _as_source(f"{root} ({config.split})", joined, image_folder, config)


def _files_of_fullest_year(root: epath.Path, kinds: list[str]) -> _Files:
    """Finds one year's train and val files. Both years cover the same images, which Karpathy's split mixes."""
    by_year = []
    for year in _YEARS:
        train = _annotation_files(root, f"train{year}", kinds)
        val = _annotation_files(root, f"val{year}", kinds)
        by_year.append(train | val)
    return max(by_year, key=len)


def _join(files: _Files, skips: SkipReport) -> JoinedFiles:
    joined = JoinedFiles(skips)
    for path, kind in files.items():
        joined.add_file(path, kind)
    return joined


def _as_source(name: str, joined: JoinedFiles, image_folder: epath.Path, config: SourceConfig) -> Source:
    excluded = _vg_test_images(config.exclude_test_of) if config.exclude_test_of else set()
    records = itertools.islice(joined.records(image_folder, excluded), config.max_images or None)
    return InMemorySource(name, list(records), joined.class_names)


def _vg_test_images(folder: str) -> set[str]:
    """Finds the COCO ids of the images in DenseCap's test split."""
    root = existing_folder(folder, "Visual Genome folder")
    test_ids = vg_files.split_ids(root, "test") or set()
    return {coco_id for vg_id, coco_id in vg_files.coco_ids(root).items() if vg_id in test_ids}
