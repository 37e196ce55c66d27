"""Reads anyone's predictions: boxes, captions or answers."""

import collections
from collections.abc import Collection, Iterable
from typing import Annotated, Any

import numpy as np
import pydantic
from etils import epath
from pydantic import FiniteFloat
from typing_extensions import TypedDict

from flexrel_jax.evaluation.metrics.densecap import Detections
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.ids import Id
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_json_as

Text = Annotated[str, pydantic.Field(max_length=10_000), pydantic.BeforeValidator(lambda text: text or "")]
NOTHING = Detections(np.zeros((0, 4)), [], np.zeros(0))


class _Box(TypedDict):
    image_id: Id
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    score: FiniteFloat


class _CaptionedBox(_Box):
    caption: Annotated[Text, pydantic.Field(validation_alias=pydantic.AliasChoices("caption", "object_descriptions"))]


class _Caption(TypedDict):
    image_id: Id
    caption: Text


class _Answer(pydantic.BaseModel, coerce_numbers_to_str=True):
    """An answer, under the field names of any benchmark's submission format."""

    question_id: Id = pydantic.Field(validation_alias=pydantic.AliasChoices("question_id", "questionId", "id", "image"))
    answer: str = pydantic.Field(validation_alias=pydantic.AliasChoices("answer", "prediction"))


def require_known(path: epath.Path, what: str, ids: Iterable[str], known: Collection[str]) -> None:
    """Refuses a file of predictions that names an image or a question which the ground truth lacks."""
    unknown = [name for name in ids if name not in known]
    if unknown:
        more = f", like {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
        raise InputError(f"{path}: {what} {unknown[0]} is not in the ground truth{more}.")


def read_detections(path: epath.Path, with_captions: bool = True) -> dict[str, Detections]:
    """Reads scored boxes by image id, with the boxes as corners in the file's own frame."""
    schema: type[list[Any]] = list[_CaptionedBox] if with_captions else list[_Box]
    by_image = collections.defaultdict(list)
    for entry in read_json_as(path, schema, "the layout [{image_id, bbox, caption, score}]"):
        by_image[str(entry["image_id"])].append(entry)
    return {image_id: _as_detections(entries) for image_id, entries in by_image.items()}


def _as_detections(entries: list[dict[str, Any]]) -> Detections:
    return Detections(
        boxes=box_ops.from_xywh([entry["bbox"] for entry in entries]),
        captions=[str(entry.get("caption", "")) for entry in entries],
        scores=np.array([entry["score"] for entry in entries]),
    )


def _one_each(path: epath.Path, what: str, entries: Iterable[tuple[object, str]]) -> dict[str, str]:
    """Gives the texts by id, and refuses an id that has two."""
    texts: dict[str, str] = {}
    for name, text in entries:
        if str(name) in texts:
            raise InputError(f"{path}: {what} {name} has two predictions. Give one.")
        texts[str(name)] = text
    return texts


def read_captions(path: epath.Path) -> dict[str, str]:
    """Reads one caption for each image id."""
    entries = read_json_as(path, list[_Caption], "COCO's results layout, [{image_id, caption}]")
    return _one_each(path, "image", ((entry["image_id"], entry["caption"]) for entry in entries))


def read_answers(path: epath.Path) -> dict[str, str]:
    """Reads one answer for each question id."""
    entries = read_json_as(path, list[_Answer], "the layout [{question_id, answer}]")
    return _one_each(path, "question", ((entry.question_id, entry.answer) for entry in entries))
