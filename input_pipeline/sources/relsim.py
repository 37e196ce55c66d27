"""Whole images with anonymous captions: relsim's published files, folders of groups, and plain images."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from etils import epath
from typing_extensions import TypedDict

from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.formats.image_lists import find_images
from flexrel_jax.input_pipeline.formats.images import list_images
from flexrel_jax.input_pipeline.formats.tables import read_table, text_lines
from flexrel_jax.input_pipeline.records import Record, Style, clean_record
from flexrel_jax.input_pipeline.sources.base import InMemorySource, Source, SourceConfig
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, existing_folder, read_json_as
from flexrel_jax.input_pipeline.support.skips import SkipReport

GROUP_CAPTION_FILE = "caption.txt"
_COLUMNS = {"image": ("image_hash",), "caption": ("caption", "anonymous_caption")}

_Entry = tuple[str, epath.Path, str | None]  # the id, the image, and its caption


class _SeedGroup(TypedDict):
    anonymous_caption: str
    image_urls: list[str]


def without_quotes(caption: str) -> str:
    """relsim's captions come wrapped in stray double quotes, as models' replies often do."""
    return caption.strip().strip('"\u201c\u201d').strip()


def _source(name: object, entries: Iterable[_Entry], config: SourceConfig, skips: SkipReport) -> Source:
    def records() -> Iterator[Record]:
        for image_id, image, caption in entries:
            if not image.exists():  # relsim's images are downloaded by address, and many addresses are dead
                skips.add("image with no file", str(image))
            elif caption is None:
                yield Record.without_regions(image_id, str(image), apply_exif=True)
            else:
                texts, box = [without_quotes(caption)], np.array([WHOLE_IMAGE])
                if (record := clean_record(image_id, str(image), box, texts, [Style.ANONYMOUS], skips, True)).texts:
                    yield record

    found = list(itertools.islice(records(), config.max_images or None))
    if not found and (missing := skips.as_dict().get("image with no file")):
        raise InputError(f"{name}: none of its images is there, such as {missing['examples'][0]}.")
    return InMemorySource(str(name), found)


def read_relsim(config: SourceConfig, skips: SkipReport) -> Source:
    """`seed_group.json`, `anonymous_captions_*.jsonl`, or the list of distractors, which has no captions."""
    path = as_path(config.path)
    folder = existing_folder(config.images or path.parent, "image folder")
    entries: Iterable[_Entry]
    if path.suffix == ".json":
        names = (
            (
                f"group_{index}/{hashlib.md5(url.encode(), usedforsecurity=False).hexdigest()}",
                group["anonymous_caption"],
            )
            for index, group in enumerate(read_json_as(path, list[_SeedGroup], "the layout of seed_group.json"))
            for url in group["image_urls"]
        )
        entries = ((name, folder / f"{name}.png", caption) for name, caption in names)
    else:
        rows = (row for _, row in read_table(path, _COLUMNS, skips, optional=("caption",)))
        entries = ((str(row["image"]), folder / f"{row['image']}.png", row.get("caption")) for row in rows)
    return _source(path, entries, config, skips)


def list_groups(root: epath.Path) -> dict[epath.Path, list[epath.Path]]:
    """Each subfolder that holds images, with them."""
    folders = (path for path in sorted(root.iterdir()) if path.is_dir() and not path.name.startswith("."))
    if not (groups := {folder: images for folder in folders if (images := list(list_images(folder)))}):
        raise InputError(f"{root}: has no subfolder with images. Each group is one subfolder.")
    return groups


def read_groups(config: SourceConfig, skips: SkipReport) -> Source:
    root = existing_folder(config.path, "folder of groups")
    entries: list[_Entry] = []
    for folder, images in list_groups(root).items():
        if (folder / GROUP_CAPTION_FILE).exists():
            caption = " ".join(text_lines(folder / GROUP_CAPTION_FILE))
            entries += [(str(image.relative_to(root)), image, " ".join(caption.split())) for image in images]
        else:
            skips.add(f"group with no {GROUP_CAPTION_FILE}", str(folder))
    if not entries:
        raise InputError(f"{root}: no group has a {GROUP_CAPTION_FILE}. `flexrel anonymize` can write the captions.")
    return _source(root, entries, config, skips)


def read_images(config: SourceConfig, skips: SkipReport) -> Source:
    """Images with no text, as distractors."""
    prefix = f"{as_path(config.path)}/"
    entries = ((path.removeprefix(prefix), epath.Path(path), None) for path in find_images([config.path]))
    return _source(config.path, entries, config, skips)
