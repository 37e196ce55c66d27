"""Whole images with anonymous captions: relsim's published files, folders of groups, and plain images."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from etils import epath
from typing_extensions import TypedDict

from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.formats.image_lists import find_images
from flexrel_jax.input_pipeline.formats.images import list_images
from flexrel_jax.input_pipeline.formats.tables import read_table, text_lines
from flexrel_jax.input_pipeline.records import Record, Style, clean_record
from flexrel_jax.input_pipeline.sources.base import InMemorySource, Source, SourceConfig
from flexrel_jax.input_pipeline.support.buckets import KnownFiles
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, existing_folder, first_existing, read_json_as
from flexrel_jax.input_pipeline.support.skips import SkipReport

GROUP_CAPTION_FILE = "caption.txt"
_COLUMNS = {"image": ("image_hash",), "caption": ("caption", "anonymous_caption")}
_NO_FILE = "image with no file"


class _Entry(NamedTuple):
    image_id: str
    image: epath.Path
    caption: str | None  # a distractor has none


class _SeedGroup(TypedDict):
    anonymous_caption: str
    image_urls: list[str]


def without_quotes(caption: str) -> str:
    """Removes the stray double quotes that wrap relsim's captions, and often a model's reply."""
    return caption.strip().strip('"\u201c\u201d').strip()


def read_relsim(config: SourceConfig, skips: SkipReport) -> Source:
    """Reads `seed_group.json`, `anonymous_captions_*.jsonl`, or the list of distractors, which has no captions."""
    path = as_path(config.path)
    folder = _image_folder(path, existing_folder(config.images or path.parent, "image folder"))
    entries = _seed_entries(path, folder) if path.suffix == ".json" else _table_entries(path, folder, skips)
    return _as_source(str(path), entries, config, skips)


def _image_folder(path: epath.Path, given: epath.Path) -> epath.Path:
    """relsim's download script gives each file a folder of its own. Without those, all images are in the given one."""
    own_folder = "seed_groups_images" if path.suffix == ".json" else f"{path.stem}_images"
    beside = [given.parent / own_folder] if given.name.startswith("anonymous_captions_") else []
    return first_existing([given / own_folder, *beside]) or given


def _seed_entries(path: epath.Path, folder: epath.Path) -> Iterator[_Entry]:
    """Lists the seed groups' images, each of which is stored under the MD5 hash of its address."""
    groups = read_json_as(path, list[_SeedGroup], "the layout of seed_group.json")
    for number, group in enumerate(groups):
        for url in group["image_urls"]:
            url_hash = hashlib.md5(url.encode(), usedforsecurity=False).hexdigest()
            name = f"group_{number}/{url_hash}"
            yield _Entry(name, folder / f"{name}.png", group["anonymous_caption"])


def _table_entries(path: epath.Path, folder: epath.Path, skips: SkipReport) -> Iterator[_Entry]:
    for row in read_table(path, _COLUMNS, skips, optional=("caption",)):
        name = str(row.cells["image"])
        yield _Entry(name, folder / f"{name}.png", row.cells.get("caption"))


def list_groups(root: epath.Path) -> dict[epath.Path, list[epath.Path]]:
    """Maps each subfolder that holds images to those images."""
    groups = {}
    for folder in sorted(root.iterdir()):
        if folder.is_dir() and not folder.name.startswith("."):
            images = list(list_images(folder))
            if images:
                groups[folder] = images
    if not groups:
        raise InputError(f"{root}: has no subfolder with images. Each group is one subfolder.")
    return groups


def read_groups(config: SourceConfig, skips: SkipReport) -> Source:
    """Reads a folder of subfolders, in each of which the images share one caption."""
    root = existing_folder(config.path, "folder of groups")
    entries: list[_Entry] = []
    for folder, images in list_groups(root).items():
        caption_file = folder / GROUP_CAPTION_FILE
        if not caption_file.exists():
            skips.add(f"group with no {GROUP_CAPTION_FILE}", str(folder))
            continue
        words = "".join(text_lines(caption_file)).split()
        caption = " ".join(words)
        entries += [_Entry(str(image.relative_to(root)), image, caption) for image in images]
    if not entries:
        raise InputError(f"{root}: no group has a {GROUP_CAPTION_FILE}. `flexrel anonymize` can write the captions.")
    return _as_source(str(root), entries, config, skips)


def read_images(config: SourceConfig, skips: SkipReport) -> Source:
    """Reads images with no text, as distractors."""
    prefix = f"{as_path(config.path)}/"
    paths = find_images([config.path])
    entries = (_Entry(path.removeprefix(prefix), epath.Path(path), caption=None) for path in paths)
    return _as_source(config.path, entries, config, skips)


def _as_source(name: str, entries: Iterable[_Entry], config: SourceConfig, skips: SkipReport) -> Source:
    records = list(itertools.islice(_records(entries, skips), config.max_images or None))
    missing = skips.as_dict().get(_NO_FILE)
    if missing and not records:
        raise InputError(
            f"{name}: none of its images is there, such as {missing['examples'][0]}. "
            "relsim's are fetched by data/download_data.sh, in https://github.com/thaoshibe/relsim"
        )
    return InMemorySource(name, records)


def _records(entries: Iterable[_Entry], skips: SkipReport) -> Iterator[Record]:
    files = KnownFiles()
    for entry in entries:
        image = str(entry.image)
        if image not in files:  # relsim's images are downloaded by address, and many addresses are dead
            skips.add(_NO_FILE, image)
        elif entry.caption is None:
            yield Record.without_regions(entry.image_id, image, apply_exif=True)
        else:
            boxes = np.array([WHOLE_IMAGE])
            texts = [without_quotes(entry.caption)]
            record = clean_record(entry.image_id, image, boxes, texts, [Style.ANONYMOUS], skips, apply_exif=True)
            if record.texts:
                yield record
