"""Streams images with their texts from the layouts that image-text datasets come in."""

import collections
import functools
import itertools
import pathlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from etils import epath

from flexrel_jax.input_pipeline.formats import tables, tars
from flexrel_jax.input_pipeline.formats.images import IMAGE_SUFFIXES, list_images
from flexrel_jax.input_pipeline.ids import json_id
from flexrel_jax.input_pipeline.sources.coco_file import read_coco_file
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import is_address, resolve_image
from flexrel_jax.input_pipeline.support.skips import SkipReport

IMAGE_COLUMNS = ("image", "image_path", "file_name", "file_path", "file", "path", "img", "image_name", "image_file")
TEXT_COLUMNS = ("caption", "captions", "text", "alt_text", "alt", "txt", "description", "title")


class Pair(NamedTuple):
    """An image's path, with all of its texts."""

    image: str
    image_id: int | str
    texts: list[str]


Stream = Callable[[SkipReport], Iterator[Pair]]  # reads nothing until it is called


def open_streams(
    path: epath.Path, images: epath.Path | None, image_column: str | None = None, text_column: str | None = None
) -> list[Stream]:
    """Opens a dataset of any layout. Each tar is its own stream, so that hosts need not read each other's.

    Args:
        path: COCO's captions, a table, a tar, or a folder of tars or of `.txt` files.
        images: Where relative image paths start. None means beside the texts.
        image_column: A table's column of image paths, if it is not one of `IMAGE_COLUMNS`.
        text_column: A table's column of texts, if it is not one of `TEXT_COLUMNS`.
    """
    if not path.exists():
        raise InputError(f"{path}: does not exist.")
    if path.is_dir():
        archives = sorted(path.glob("*.tar"))
        if archives:
            return [functools.partial(_from_tar, archive) for archive in archives]
        return [functools.partial(_from_folder, path, images or path)]

    suffix = path.suffix.lower()
    image_folder = images or path.parent
    if suffix == ".tar":
        return [functools.partial(_from_tar, path)]
    if suffix == ".json":
        return [functools.partial(_from_coco, path, image_folder)]
    if suffix not in (*tables.SUFFIXES, ".txt"):
        raise InputError(f"{path}: expected COCO's .json, a .csv, .tsv, .jsonl or .tar file, or a folder.")
    columns = {
        "image": [image_column] if image_column else IMAGE_COLUMNS,
        "text": [text_column] if text_column else TEXT_COLUMNS,
    }
    return [functools.partial(_from_table, path, image_folder, columns)]


def _from_coco(path: epath.Path, folder: epath.Path, skips: SkipReport) -> Iterator[Pair]:
    file = read_coco_file(path, ("caption",))
    texts = collections.defaultdict(list)
    for annotation in file.annotations:
        texts[str(annotation["image_id"])].append(annotation.get("caption") or "")
    file_names = collections.defaultdict(list)
    for image in file.images:
        file_names[image["id"]].append(image["file_name"])
    for image_id in sorted(texts.keys() - file_names.keys()):
        skips.add("annotation of an unlisted image", f"image {image_id}")
    for image_id, names in file_names.items():
        if len(set(names)) > 1:  # nothing says which of them the captions are about
            for name in names:
                skips.add("image whose id another image has too", f"image {image_id}, {name}")
            continue
        for repeat in range(1, len(names)):
            skips.add("repeated entry of an image (it is read once)", f"image {image_id}, repeat {repeat}")
        yield Pair(resolve_image(names[0], folder), json_id(image_id), texts[image_id])


def _as_texts(cell: Any) -> list[str]:
    """Reads a cell that holds one text or, in JSON lines, a list of them."""
    values = cell if isinstance(cell, list) else [cell]
    return [value for value in values if isinstance(value, str)]


def _from_table(path: epath.Path, folder: epath.Path, columns: tables.Columns, skips: SkipReport) -> Iterator[Pair]:
    """Reads a table's rows. Neighbouring rows of one image are joined, so that it is read once."""
    for cell, group in itertools.groupby(tables.read_table(path, columns, skips), lambda row: row.cells["image"]):
        rows = list(group)
        name = cell.strip() if isinstance(cell, str) else ""
        if not name:
            skips.add("row with no image", rows[0].place)
        elif is_address(name):
            skips.add("image that is a web address (download it first, as with img2dataset)", rows[0].place)
        else:
            texts = [text for row in rows for text in _as_texts(row.cells["text"])]
            yield Pair(resolve_image(name, folder), name.replace("\\", "/"), texts)


def _from_folder(text_folder: epath.Path, image_folder: epath.Path, skips: SkipReport) -> Iterator[Pair]:
    """Reads each line of `name.txt` as a text of `name.jpg`."""
    for image in list_images(image_folder):
        name = image.relative_to(image_folder)
        try:
            texts = list(tables.text_lines((text_folder / name).with_suffix(".txt")))
        except FileNotFoundError:
            skips.add("image with no .txt file", str(image))
        except InputError as error:
            skips.add("text that is not UTF-8", str(error))
        else:
            yield Pair(str(image), str(name), texts)


def _from_tar(path: epath.Path, skips: SkipReport) -> Iterator[Pair]:
    """Pairs the images and `.txt` files of a WebDataset tar by their keys, which are their names without suffixes.

    Of a repeated key, the last image and text are read, as they would be after unpacking.
    """
    images_by_key, texts_by_key = _tar_contents(path, skips)
    for key in images_by_key | texts_by_key:
        images = images_by_key.get(key, [])
        texts = texts_by_key.get(key, [])
        place = f"{path}{tars.SEPARATOR}{key}"
        for repeat in range(1, max(len(images), len(texts))):
            skips.add("repeated key in a tar (the last is read)", f"{place}, repeat {repeat}")
        if not images:
            skips.add(".txt file with no image", place)
        elif not texts:
            skips.add("image with no .txt file", images[-1])
        else:
            yield Pair(images[-1], key, texts[-1].splitlines())


def _tar_contents(path: epath.Path, skips: SkipReport) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Gives the paths of a tar's images, and the contents of its `.txt` files, by key."""
    images = collections.defaultdict(list)
    texts = collections.defaultdict(list)
    try:
        for member, archive in tars.members(path):
            name = pathlib.PurePosixPath(member.name)
            if name.name.startswith("."):  # such as the "._" files that macOS adds
                continue
            key = str(name.with_suffix(""))
            suffix = name.suffix.lower()
            if suffix in IMAGE_SUFFIXES:
                images[key].append(f"{path}{tars.SEPARATOR}{member.name}")
            elif suffix == ".txt" and (file := archive.extractfile(member)):
                texts[key].append(file.read().decode("utf-8-sig", errors="replace"))
    except tars.DamagedTar as error:
        skips.add("rest of a damaged tar", str(error))
    return images, texts
