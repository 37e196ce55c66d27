"""Parses and checks one annotation file in COCO's layout."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, NotRequired

import pydantic
from etils import epath
from typing_extensions import TypedDict

from flexrel_jax.input_pipeline.box_formats import Size
from flexrel_jax.input_pipeline.formats.segmentations import parse_segmentation
from flexrel_jax.input_pipeline.ids import Id
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_json_as


def _or_none(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except pydantic.ValidationError:
        return None


# One bad entry must not cost the whole file, so a bad value reads as None, and the reader counts it.
_BAD_IS_NONE = pydantic.WrapValidator(_or_none)
Side = Annotated[Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)] | None, _BAD_IS_NONE]


class ImageEntry(TypedDict):
    id: Id
    file_name: NotRequired[str]
    coco_url: NotRequired[Annotated[str | None, _BAD_IS_NONE]]  # LVIS has only this
    width: NotRequired[Side]
    height: NotRequired[Side]


class Annotation(TypedDict):
    image_id: Annotated[Id | None, _BAD_IS_NONE]
    bbox: NotRequired[Annotated[tuple[float, float, float, float] | None, _BAD_IS_NONE]]
    caption: NotRequired[Annotated[str | None, _BAD_IS_NONE]]
    category_id: NotRequired[Annotated[Id | None, _BAD_IS_NONE]]
    iscrowd: NotRequired[bool | None]
    attributes: NotRequired[Annotated[dict[str, Any] | None, _BAD_IS_NONE]]  # CVAT's
    segmentation: NotRequired[Any]  # a `Shape`, or None if it cannot be read


class Category(TypedDict):
    id: Id
    name: str
    supercategory: NotRequired[Any]
    synset: NotRequired[Any]  # LVIS's


def listed_size(image: ImageEntry) -> Size | None:
    width = image.get("width")
    height = image.get("height")
    return (width, height) if width and height else None


@dataclasses.dataclass(frozen=True)
class CocoFile:
    images: list[ImageEntry]
    annotations: list[Annotation]
    categories: list[Category] = dataclasses.field(default_factory=list)

    @property
    def is_lvis(self) -> bool:
        return any("synset" in category for category in self.categories[:1])


def _with_compact_mask(entry: dict[str, Any]) -> dict[str, Any]:
    """Parses a mask as soon as it is read. As Python floats, those of a stock instances file would take gigabytes."""
    if segmentation := entry.pop("segmentation", None):
        try:
            entry["segmentation"] = parse_segmentation(segmentation)
        except InputError:
            entry["segmentation"] = None
    return entry


def read_coco_file(path: epath.Path, required: tuple[str, ...]) -> CocoFile:
    """Reads and checks an annotation file. `required` names the keys that its kind of annotation has."""
    file = read_json_as(path, CocoFile, "COCO's layout", object_hook=_with_compact_mask)
    for key in required:
        if file.annotations and not any(key in annotation for annotation in file.annotations):
            raise InputError(f"{path}: annotations[0] has no '{key}'.")
    # LVIS goes by its addresses, which end in COCO's names of 2017. Any file names that it has are those of 2014.
    is_lvis = file.is_lvis
    for index, image in enumerate(file.images):
        names = [image.get("file_name"), image.get("coco_url")]
        name = next(filter(None, reversed(names) if is_lvis else names), None)
        if not name:
            raise InputError(f"{path}: not in COCO's layout: images[{index}].file_name is missing.")
        image["file_name"] = name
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
