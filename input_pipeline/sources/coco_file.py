"""Parses and checks one annotation file in COCO's layout."""

import dataclasses
from typing import Annotated, Any, NotRequired

import pydantic
from etils import epath
from typing_extensions import TypedDict

from flexrel_jax.input_pipeline.ids import Id
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_json_as

Size = Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]


class ImageEntry(TypedDict):
    id: Id
    file_name: str
    width: Size
    height: Size


class Annotation(TypedDict):
    image_id: Id
    bbox: NotRequired[tuple[float, float, float, float]]  # x, y, width, height in pixels
    caption: NotRequired[str | None]
    category_id: NotRequired[Id]
    iscrowd: NotRequired[bool | None]


class Category(TypedDict):
    id: Id
    name: str


@dataclasses.dataclass(frozen=True)
class CocoFile:
    images: list[ImageEntry]
    annotations: list[Annotation]
    categories: list[Category] = dataclasses.field(default_factory=list)


def _without_masks(entry: dict[str, Any]) -> dict[str, Any]:
    entry.pop("segmentation", None)  # most of a stock instances file, and gigabytes as Python floats
    return entry


def read_coco_file(path: epath.Path, required: tuple[str, ...]) -> CocoFile:
    """Reads and checks an annotation file. `required` names the keys that every annotation must have."""
    file = read_json_as(path, CocoFile, "COCO's layout", object_hook=_without_masks)
    for index, annotation in enumerate(file.annotations):
        for key in required:
            if key not in annotation:
                raise InputError(f"{path}: annotations[{index}] has no '{key}'.")
    return file


class _Caption(TypedDict):
    image_id: Id
    caption: str


class _Captions(TypedDict):
    annotations: list[_Caption]


def read_coco_captions(path: epath.Path) -> list[tuple[str, str]]:
    """Reads each caption with its image's id. The file may lack a list of images, which scoring does not need."""
    annotations = read_json_as(path, _Captions, "COCO's captions layout")["annotations"]
    return [(entry["image_id"], entry["caption"]) for entry in annotations]
