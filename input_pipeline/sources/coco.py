"""Files in COCO's layout: COCO's own folder, LVIS, GRiT-style regions, and the exports of labelling tools."""

import functools
from collections.abc import Callable

from etils import epath

from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.sources import vg_files
from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
from flexrel_jax.input_pipeline.sources.coco_join import JoinedFiles
from flexrel_jax.input_pipeline.sources.coco_splits import karpathy_images
from flexrel_jax.input_pipeline.sources.coco_texts import FileKind
from flexrel_jax.input_pipeline.sources.image_finder import ImageFinder, split_names
from flexrel_jax.input_pipeline.support.buckets import KnownFiles
from flexrel_jax.input_pipeline.support.errors import InputError, how_to_download, unknown_name
from flexrel_jax.input_pipeline.support.files import as_path, existing_folder, first_existing, resolve_image
from flexrel_jax.input_pipeline.support.skips import SkipReport

FILE_KINDS = {
    "instances": FileKind(has_labels=True, caption_style=None, required=("bbox", "category_id")),
    "captions": FileKind(has_labels=False, caption_style=Style.CAPTION, required=("caption",)),
    "regions": FileKind(has_labels=False, caption_style=Style.CAPTION, required=("bbox", "caption")),
    "anonymous": FileKind(has_labels=False, caption_style=Style.ANONYMOUS, required=("caption",)),
}
_ANY_FILE = FileKind(has_labels=True, caption_style=Style.CAPTION, required=())
ROBOFLOW_FILE = "_annotations.coco.json"
UNSPLIT_EXPORTS = ("result.json", "annotations/instances_default.json", ROBOFLOW_FILE)  # Label Studio, CVAT, Roboflow
_YEARS = (2017, 2014)  # in order of preference

_STOCK_FOLDERS = ("annotations", "downloads", "train2017", "val2017", "train2014", "val2014")

_Files = dict[epath.Path, FileKind]


def read_coco(config: SourceConfig, skips: SkipReport) -> Source:
    """Reads one file, a tool's export, or whichever `annotations/{instances,captions,...}_SPLIT.json` a folder has."""
    if not config.path:
        raise InputError(
            "No COCO folder was given. Name one, as in --config coco_small:data_dir=data/coco, "
            "which `flexrel download coco` fills."
        )
    if as_path(config.path).is_file():
        return _read_export({as_path(config.path): _ANY_FILE}, config, skips)
    root = existing_folder(config.path, "COCO folder", how_to_download("coco", config.path))
    kinds = _chosen_kinds(config.annotations)
    if config.split.startswith("karpathy"):
        return _read_karpathy(root, kinds, config, skips)

    splits = [f"{config.split}{year}" for year in _YEARS] if config.split in ("train", "val") else [config.split]
    for split in splits:
        files = _annotation_files(root, split, kinds)
        if config.boxes_only and not config.annotations:  # the objects, without the other files' captions
            files = dict(list(files.items())[:1])
        if files and (config.images or (root / split).is_dir()):
            return _read_files(files, existing_folder(config.images or root / split, "image folder"), config, skips)
        if files:
            return _read_without_image_folder(files, root, split, config, skips)
    if export := _find_export(root, config.split):
        return _read_export({export: _ANY_FILE}, config, skips)
    names = ", ".join(f"{kind}_{splits[0]}.json" for kind in kinds)
    raise InputError(
        f"{root / 'annotations'}: holds none of {names}. For another layout, give the file as the path. "
        f"{_how_to_download(root, splits[0])}"
    )


def _how_to_download(root: epath.Path, split: str) -> str:
    if split in ("train2014", "val2014"):
        return how_to_download("coco", root, "annotations2014", split)
    return how_to_download("coco", root, *(["annotations", split] if split in ("train2017", "val2017") else []))


def _read_without_image_folder(
    files: _Files, root: epath.Path, split: str, config: SourceConfig, skips: SkipReport
) -> Source:
    """Looks for the images elsewhere, as for a tool's export. If it is COCO itself, they were not downloaded."""
    has_other_folders = any(entry.is_dir() and entry.name not in _STOCK_FOLDERS for entry in root.iterdir())
    if split in _STOCK_FOLDERS and not has_other_folders and not any(root.glob("*.jpg")):
        raise InputError(f"{root / split}: the image folder does not exist. {_how_to_download(root, split)}")
    return _read_export(files, config, skips)


def _find_export(root: epath.Path, split: str) -> epath.Path | None:
    names = []
    for name in split_names(split):
        names += [f"{name}/{ROBOFLOW_FILE}", f"annotations/instances_{name}.json", f"lvis_v1_{name}.json"]
        names.append(f"annotations/instances_{name.capitalize()}.json")
    return first_existing(root / name for name in (*names, *UNSPLIT_EXPORTS))


def _read_export(files: _Files, config: SourceConfig, skips: SkipReport) -> Source:
    """Reads files whose images are somewhere near them."""
    first = next(iter(files))
    subset = first.stem.partition("_")[2]  # of "instances_default"
    bases = [existing_folder(config.images, "image folder")] if config.images else [first.parent, first.parent.parent]
    subfolders = ("", subset, "images", f"images/{subset}", "train2017", "val2017")
    joined = _join(files, config, skips)
    finder = ImageFinder([base / name for base in bases for name in subfolders], list(joined.file_names.values()))
    return _as_source(_name(files), joined, finder.find, config)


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
    find_image = functools.partial(resolve_image, folder=image_folder)
    return _as_source(_name(files), _join(files, config, skips), find_image, config)


def _name(files: _Files) -> str:
    first, *others = files
    return f"{first} and {len(others)} beside it" if others else str(first)


def _read_karpathy(root: epath.Path, kinds: list[str], config: SourceConfig, skips: SkipReport) -> Source:
    """Reads the split's own captions, with the other annotations of its images from either year's files."""
    images = karpathy_images(root, config.split)
    other_kinds = [kind for kind in kinds if kind != "captions"]
    joined = _join(_files_of_fullest_year(root, other_kinds), config, skips)
    image_folder = existing_folder(config.images or root, "image folder")

    files = KnownFiles()
    joined.file_names = {image.image_id: image.name_in(image_folder, files) for image in images}
    if "captions" in kinds:
        for image in images:
            for sentence in image.sentences:
                joined.add_caption(image.image_id, sentence["raw"])
    return _as_source(f"{root} ({config.split})", joined, functools.partial(resolve_image, folder=image_folder), config)


def _files_of_fullest_year(root: epath.Path, kinds: list[str]) -> _Files:
    """Finds one year's train and val files. Both years cover the same images, which Karpathy's split mixes."""
    by_year = []
    for year in _YEARS:
        train = _annotation_files(root, f"train{year}", kinds)
        val = _annotation_files(root, f"val{year}", kinds)
        by_year.append(train | val)
    return max(by_year, key=len)


def _join(files: _Files, config: SourceConfig, skips: SkipReport) -> JoinedFiles:
    joined = JoinedFiles(config, skips)
    for path, kind in files.items():
        joined.add_file(path, kind)
    return joined


def _as_source(name: str, joined: JoinedFiles, find_image: Callable[[str], str], config: SourceConfig) -> Source:
    excluded = _vg_test_images(config.exclude_test_of) if config.exclude_test_of else set()
    return joined.as_source(name, find_image, excluded)


def _vg_test_images(folder: str) -> set[str]:
    """Finds the COCO ids of the images in DenseCap's test split."""
    root = existing_folder(folder, "Visual Genome folder", how_to_download("vg", folder))
    test_ids = vg_files.split_ids(root, "test") or set()
    return {coco_id for vg_id, coco_id in vg_files.coco_ids(root).items() if vg_id in test_ids}
