"""Streams images with their texts from the layouts that image-text datasets come in."""

import collections
import itertools
import pathlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from etils import epath

from flexrel_jax.input_pipeline.formats import tables, tars
from flexrel_jax.input_pipeline.formats.images import IMAGE_SUFFIXES, list_images
from flexrel_jax.input_pipeline.sources.coco_file import read_coco_file
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import resolve_image
from flexrel_jax.input_pipeline.support.skips import SkipReport

IMAGE_COLUMNS = ("image", "image_path", "file_name", "file_path", "file", "path", "img", "image_name", "image_file")
TEXT_COLUMNS = ("caption", "captions", "text", "alt_text", "alt", "txt", "description", "title")


class Pair(NamedTuple):
    image: str
    image_id: int | str
    texts: list[str]


Stream = Callable[[SkipReport], Iterator[Pair]]


def open_streams(
    path: epath.Path, images: epath.Path | None, image_column: str | None = None, text_column: str | None = None
) -> list[Stream]:
    """One stream a tar, so that hosts need not read each other's; one in all for any other layout."""
    if not path.exists():
        raise InputError(f"{path}: does not exist.")
    suffix, folder = path.suffix.lower(), images or path.parent
    if path.is_dir() or suffix == ".tar":
        archives = sorted(path.glob("*.tar")) if path.is_dir() else [path]
        return [_from_tar(archive) for archive in archives] or [lambda skips: _from_folder(path, images, skips)]
    if suffix == ".json":
        return [lambda skips: _from_coco(path, folder, skips)]
    if suffix not in (*tables.SUFFIXES, ".txt"):
        raise InputError(f"{path}: expected COCO's .json, a .csv, .tsv, .jsonl or .tar file, or a folder.")
    columns = {
        "image": [image_column] if image_column else IMAGE_COLUMNS,
        "text": [text_column] if text_column else TEXT_COLUMNS,
    }
    return [lambda skips: _from_table(path, folder, columns, skips)]


def _from_coco(path: epath.Path, folder: epath.Path, skips: SkipReport) -> Iterator[Pair]:
    file, texts = read_coco_file(path, ("caption",)), collections.defaultdict(list)
    for annotation in file.annotations:
        texts[annotation["image_id"]].append(annotation["caption"] or "")
    for image_id in sorted(texts.keys() - {image["id"] for image in file.images}, key=str):
        skips.add("annotation of an unlisted image", f"image {image_id}")
    for image in file.images:
        yield Pair(resolve_image(image["file_name"], folder), image["id"], texts[image["id"]])


def _as_texts(cell: Any) -> list[str]:
    return [text for text in (cell if isinstance(cell, list) else [cell]) if isinstance(text, str)]


def _from_table(path: epath.Path, folder: epath.Path, columns: tables.Columns, skips: SkipReport) -> Iterator[Pair]:
    """Neighbouring rows of one image are joined, so that it is read once."""
    for name, group in itertools.groupby(tables.read_table(path, columns, skips), lambda row: row[1]["image"]):
        rows = list(group)
        if not (isinstance(name, str) and (name := name.strip())):
            skips.add("row with no image", rows[0][0])
        elif name.startswith(("http://", "https://")):
            skips.add("image that is a web address (download it first, as with img2dataset)", rows[0][0])
        else:
            texts = [text for _, row in rows for text in _as_texts(row["text"])]
            yield Pair(resolve_image(name, folder), name.replace("\\", "/"), texts)


def _from_folder(folder: epath.Path, images: epath.Path | None, skips: SkipReport) -> Iterator[Pair]:
    """Each line of `name.txt` is a text of `name.jpg`."""
    for image in list_images(images or folder):
        name = image.relative_to(images or folder)
        try:
            yield Pair(str(image), str(name), list(tables.text_lines((folder / name).with_suffix(".txt"))))
        except FileNotFoundError:
            skips.add("image with no .txt file", str(image))
        except InputError as error:
            skips.add("text that is not UTF-8", str(error))


def _from_tar(path: epath.Path) -> Stream:
    def stream(skips: SkipReport) -> Iterator[Pair]:
        images, texts = {}, {}
        try:
            for member, archive in tars.members(path):
                name = pathlib.PurePosixPath(member.name)
                key, suffix = str(name.with_suffix("")), name.suffix.lower()
                if suffix in IMAGE_SUFFIXES and not name.name.startswith("."):
                    images[key] = member.name
                elif suffix == ".txt" and (file := archive.extractfile(member)):
                    texts[key] = file.read().decode("utf-8-sig", errors="replace")
        except tars.DamagedTar as error:
            skips.add("rest of a damaged tar", str(error))
        for key, image in images.items():
            if key in texts:
                yield Pair(f"{path}{tars.SEPARATOR}{image}", key, texts[key].splitlines())
            else:
                skips.add("image with no .txt file", f"{path}{tars.SEPARATOR}{image}")

    return stream
