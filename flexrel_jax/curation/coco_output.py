"""Rewrites the lines of a labelled dataset in COCO's layout, which labelling tools import."""

import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

from etils import epath

from flexrel_jax.input_pipeline.ids import json_id
from flexrel_jax.input_pipeline.records import UNNAMED
from flexrel_jax.input_pipeline.support.files import replacing, writing


def write_coco(lines_path: epath.Path, path: epath.Path) -> None:
    """Writes one annotation for each caption. It reads the lines several times, so that it never holds them all."""

    def lines() -> Iterator[dict[str, Any]]:
        with lines_path.open("rb") as file:
            yield from map(json.loads, file)

    names = sorted({region.get("label", UNNAMED) for line in lines() for region in line["regions"]})
    categories = {name: number for number, name in enumerate(names, 1)}
    # Labelling tools want numbers, so other ids give way to the images' places in the source.
    keeps_ids = all(isinstance(json_id(line["image_id"]), int) for line in lines())
    folder = _common_folder(line["image"] for line in lines())

    def image_id(line: dict[str, Any]) -> int:
        return int(line["image_id"]) if keeps_ids else line["position"] + 1

    def image(line: dict[str, Any]) -> dict[str, Any]:
        name = line["image"].removeprefix(folder)
        return {"id": image_id(line), "file_name": name, "width": line["width"], "height": line["height"]}

    regions = ((image_id(line), region) for line in lines() for region in line["regions"])
    annotations = (_annotation(number, *pair, categories) for number, pair in enumerate(regions, 1))
    with replacing(path) as partial, writing(path), partial.open("w") as file:
        info = {"description": "Model-labelled captions, by FlexRel", "image_folder": folder}
        file.write(f'{{"info": {json.dumps(info)}, "licenses": []')
        _write_list(file, "categories", ({"id": number, "name": name} for name, number in categories.items()))
        _write_list(file, "images", map(image, lines()))
        _write_list(file, "annotations", annotations)
        file.write("}\n")


def _common_folder(paths: Iterable[str]) -> str:
    """The deepest folder that holds every path, with its last slash."""
    common = None
    for path in paths:
        common = common or path
        while not (path.startswith(common) and common.endswith("/")):
            common, slash, _ = common.removesuffix("/").rpartition("/")
            if not slash:
                return ""
            common += slash
    return common or ""


def _annotation(number: int, image_id: int, region: dict[str, Any], categories: dict[str, int]) -> dict[str, Any]:
    x0, y0, x1, y1 = region["box"]
    width = round(x1 - x0, 2)
    height = round(y1 - y0, 2)
    return {
        "id": number,
        "image_id": image_id,
        "category_id": categories[region.get("label", UNNAMED)],
        "bbox": [x0, y0, width, height],
        "area": round(width * height, 2),
        "iscrowd": 0,
        "segmentation": region.get("mask", []),
        "caption": region["caption"],
        "score": region["score"],
        "attributes": {"caption": region["caption"]},  # where CVAT keeps free text
    }


def _write_list(file: IO[str], key: str, entries: Iterable[dict[str, Any]]) -> None:
    file.write(f',\n"{key}": [')
    for number, entry in enumerate(entries):
        file.write(("," if number else "") + "\n" + json.dumps(entry))
    file.write("\n]")
