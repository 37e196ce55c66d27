"""Streams Visual Genome's JSON files, in all their versions. Boxes are x, y, width, height in pixels."""

import codecs
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import ijson
from etils import epath

from flexrel_jax.input_pipeline.ids import id_text
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.support.errors import InputError, how_to_download, unknown_name
from flexrel_jax.input_pipeline.support.files import read_json_as
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

Item = dict[str, Any]  # a JSON object: an image's entry, or a region, object or relationship in it
Xywh = tuple[float, float, float, float]
Region = tuple[Xywh, str]  # a box and its text


def _box(item: Item) -> Xywh:
    if "w" in item:
        return float(item["x"]), float(item["y"]), float(item["w"]), float(item["h"])
    return float(item["x"]), float(item["y"]), float(item["width"]), float(item["height"])


def _name(item: Item) -> str:
    """Finds an object's name, which each version of the files keeps under another key."""
    if item.get("name"):
        return item["name"]
    names = item.get("names") or item.get("object_names")
    return names[0] if names else ""


def _union_box(relationship: Item) -> Xywh:
    """Gives the smallest box that holds both the subject and the object."""
    boxes = [_box(relationship["subject"]), _box(relationship["object"])]
    left = min(x for x, _, _, _ in boxes)
    top = min(y for _, y, _, _ in boxes)
    right = max(x + width for x, _, width, _ in boxes)
    bottom = max(y + height for _, y, _, height in boxes)
    return left, top, right - left, bottom - top


def _phrase(*parts: str) -> str:
    """Joins the parts of a text. If one is missing the text is empty, and its region is skipped."""
    return " ".join(parts) if all(part.strip() for part in parts) else ""


def _description(item: Item) -> list[Region]:
    return [(_box(item), item["phrase"] or "")]


def _object(item: Item) -> list[Region]:
    return [(_box(item), _name(item))]


def _attributes(item: Item) -> list[Region]:
    attributes = item.get("attributes") or ()
    return [(_box(item), _phrase(attribute, _name(item))) for attribute in attributes]


def _relationship(item: Item) -> list[Region]:
    text = _phrase(_name(item["subject"]), item["predicate"], _name(item["object"]))
    return [(_union_box(item), text)]


def _anonymous_relationship(item: Item) -> list[Region]:
    text = _phrase("{Subject}", item["predicate"].lower(), "{Object}")
    return [(_union_box(item), text)]


class Annotation(NamedTuple):
    """One way to get regions from Visual Genome."""

    file: str
    key: str  # where an image's entry keeps its items
    style: Style
    regions: Callable[[Item], list[Region]]  # of one item


ANNOTATIONS = {
    "regions": Annotation("region_descriptions.json", "regions", Style.CAPTION, _description),
    "objects": Annotation("objects.json", "objects", Style.LABEL, _object),
    "attributes": Annotation("attributes.json", "attributes", Style.CAPTION, _attributes),
    "relationships": Annotation("relationships.json", "relationships", Style.CAPTION, _relationship),
    "anonymous": Annotation("relationships.json", "relationships", Style.ANONYMOUS, _anonymous_relationship),
}


def entries(path: epath.Path) -> Iterator[tuple[int, Item]]:
    """Streams each image's id and entry from one of the files."""
    if not path.exists():
        raise InputError(f"{path}: does not exist. {how_to_download('vg', path.parent)}")
    with path.open("rb") as file:
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        try:
            for entry in progress(ijson.items(file, "item", use_float=True), f"Reading {path.name}", "images"):
                id_key = "image_id" if "image_id" in entry else "id"
                yield int(entry[id_key]), entry
        except ijson.JSONError as error:
            raise InputError(f"{path}: not valid JSON: {str(error).splitlines()[0]}") from error
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: not in Visual Genome's layout: an entry has no usable image id.") from error


def read_regions(
    path: epath.Path, annotation: Annotation, wanted: Collection[int] | None, skips: SkipReport
) -> Iterator[tuple[int, list[Region]]]:
    """Streams each image's id and regions. `wanted` holds the ids to read, or is None for them all."""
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
    """Reads the image ids of a part of DenseCap's split, or gives None for "all"."""
    if split == "all":
        return None
    path = folder / "densecap_splits.json"
    if not path.exists():
        raise InputError(f"{path}: does not exist. {how_to_download('vg', folder, 'splits')}")
    splits = read_json_as(path, dict[str, set[int]], "DenseCap's layout")
    if split not in splits:
        raise unknown_name("Visual Genome split", split, [*splits, "all"])
    return splits[split]


def coco_ids(folder: epath.Path) -> dict[int, str]:
    """Maps the Visual Genome id of each image that is in both datasets to its COCO id."""
    images = entries(folder / "image_data.json")
    return {vg_id: id_text(entry["coco_id"]) for vg_id, entry in images if entry.get("coco_id")}
