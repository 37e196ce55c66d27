"""Streams Visual Genome's JSON files, in all their versions. Boxes are x, y, width, height in pixels."""

import codecs
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import ijson
from etils import epath

from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.files import read_json_as
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

Item = dict[str, Any]
Region = tuple[tuple[float, float, float, float], str]


def _box(item: Item) -> tuple[float, float, float, float]:
    width, height = (item["w"], item["h"]) if "w" in item else (item["width"], item["height"])
    return float(item["x"]), float(item["y"]), float(width), float(height)


def _name(item: Item) -> str:
    return item.get("name") or (item.get("names") or item.get("object_names") or [""])[0]


def _union(relationship: Item) -> tuple[float, float, float, float]:
    (x, y, w, h), (u, v, other_w, other_h) = _box(relationship["subject"]), _box(relationship["object"])
    return min(x, u), min(y, v), max(x + w, u + other_w) - min(x, u), max(y + h, v + other_h) - min(y, v)


def _join(*parts: str) -> str:
    """Empty, and so skipped, if a part is missing."""
    return " ".join(parts) if all(part.strip() for part in parts) else ""


def _attributes(item: Item) -> list[Region]:
    return [(_box(item), _join(attribute, _name(item))) for attribute in item.get("attributes") or ()]


def _relationship(item: Item) -> list[Region]:
    return [(_union(item), _join(_name(item["subject"]), item["predicate"], _name(item["object"])))]


def _anonymous(item: Item) -> list[Region]:
    return [(_union(item), _join("{Subject}", item["predicate"].lower(), "{Object}"))]


class Annotation(NamedTuple):
    file: str
    key: str
    style: Style
    regions: Callable[[Item], list[Region]]


ANNOTATIONS = {
    "regions": Annotation(
        "region_descriptions.json", "regions", Style.CAPTION, lambda r: [(_box(r), r["phrase"] or "")]
    ),
    "objects": Annotation("objects.json", "objects", Style.LABEL, lambda item: [(_box(item), _name(item))]),
    "attributes": Annotation("attributes.json", "attributes", Style.CAPTION, _attributes),
    "relationships": Annotation("relationships.json", "relationships", Style.CAPTION, _relationship),
    "anonymous": Annotation("relationships.json", "relationships", Style.ANONYMOUS, _anonymous),
}


def entries(path: epath.Path) -> Iterator[tuple[int, Item]]:
    """Each image's id and entry."""
    if not path.exists():
        raise InputError(f"{path}: does not exist.")
    with path.open("rb") as file:
        if file.read(3) != codecs.BOM_UTF8:
            file.seek(0)
        try:
            for entry in progress(ijson.items(file, "item", use_float=True), f"Reading {path.name}", "images"):
                yield int(entry["image_id"] if "image_id" in entry else entry["id"]), entry
        except ijson.JSONError as error:
            raise InputError(f"{path}: not valid JSON: {str(error).splitlines()[0]}") from error
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: not in Visual Genome's layout: an entry has no usable image id.") from error


def read_regions(
    path: epath.Path, annotation: Annotation, wanted: Collection[int] | None, skips: SkipReport
) -> Iterator[tuple[int, list[Region]]]:
    for image_id, entry in entries(path):
        if wanted is not None and image_id not in wanted:
            continue
        regions = []
        for index, item in enumerate(entry.get(annotation.key) or ()):
            try:
                regions += [(box, str(text)) for box, text in annotation.regions(item)]
            except (KeyError, TypeError, ValueError, AttributeError):
                skips.add("annotation with a missing field", f"{path.name}, image {image_id}, item {index}")
        yield image_id, regions


def split_ids(folder: epath.Path, split: str) -> set[int] | None:
    """The images of a part of DenseCap's split, or None for "all"."""
    if split == "all":
        return None
    path = folder / "densecap_splits.json"
    if not path.exists():
        raise InputError(f"{path}: does not exist. Copy DenseCap's split file there, or use split=all.")
    splits = read_json_as(path, dict[str, set[int]], "DenseCap's layout")
    if split not in splits:
        raise unknown_name("Visual Genome split", split, [*splits, "all"])
    return splits[split]


def coco_ids(folder: epath.Path) -> dict[int, int]:
    """The COCO id of each image that is in both datasets."""
    return {own: int(entry["coco_id"]) for own, entry in entries(folder / "image_data.json") if entry.get("coco_id")}
