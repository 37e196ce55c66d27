"""Reads anyone's predictions, and notices boxes that are in the wrong frame."""

import collections
import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
import pydantic
from etils import epath
from jaxtyping import Float
from pydantic import FiniteFloat
from typing_extensions import TypedDict

from flexrel_jax.evaluation.metrics.densecap import Detections
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.sources.coco_file import Id
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_json_as

logger = logging.getLogger(__name__)

Size = tuple[float, float]
Boxes = Float[np.ndarray, "boxes 4"]
Text = Annotated[str, pydantic.Field(max_length=10_000), pydantic.BeforeValidator(lambda text: text or "")]
NOTHING = Detections(np.zeros((0, 4)), [], np.zeros(0))

_GRIT_LONG_SIDE = 720
_IMAGES_CHECKED = 200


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
    """Under the names of any benchmark's submission format."""

    question_id: Id = pydantic.Field(validation_alias=pydantic.AliasChoices("question_id", "questionId", "id", "image"))
    answer: str = pydantic.Field(validation_alias=pydantic.AliasChoices("answer", "prediction"))


def require_known(path: epath.Path, what: str, ids: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in ids if name not in known]:
        more = f", like {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
        raise InputError(f"{path}: {what} {unknown[0]} is not in the ground truth{more}.")


def read_detections(path: epath.Path, with_captions: bool = True) -> dict[str, Detections]:
    """By image id, with the boxes as corners in the file's own frame."""
    schema: type[list[Any]] = list[_CaptionedBox] if with_captions else list[_Box]
    by_image = collections.defaultdict(list)
    for entry in read_json_as(path, schema, "the layout [{image_id, bbox, caption, score}]"):
        by_image[str(entry["image_id"])].append(entry)
    return {
        image_id: Detections(
            box_ops.from_xywh([entry["bbox"] for entry in own]),
            [str(entry.get("caption", "")) for entry in own],
            np.array([entry["score"] for entry in own]),
        )
        for image_id, own in by_image.items()
    }


def _one_each(path: epath.Path, what: str, entries: Iterable[tuple[object, str]]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for name, text in entries:
        if str(name) in texts:
            raise InputError(f"{path}: {what} {name} has two predictions. Give one.")
        texts[str(name)] = text
    return texts


def read_captions(path: epath.Path) -> dict[str, str]:
    entries = read_json_as(path, list[_Caption], "COCO's results layout, [{image_id, caption}]")
    return _one_each(path, "image", ((entry["image_id"], entry["caption"]) for entry in entries))


def read_answers(path: epath.Path) -> dict[str, str]:
    entries = read_json_as(path, list[_Answer], "the layout [{question_id, answer}]")
    return _one_each(path, "question", ((entry.question_id, entry.answer) for entry in entries))


def to_pixels(boxes: Boxes, size: Size, frame: str) -> Boxes:
    return boxes * max(size) / _GRIT_LONG_SIDE if frame == "grit" else boxes


class Placed(NamedTuple):
    """One image's boxes, in what are taken to be pixels."""

    predicted: Boxes
    truth: Boxes
    size: Size


_MISTAKES: Mapping[str, Callable[[Boxes, Size], Boxes]] = {
    "in GRiT's 720-pixel frame, which the frame option 'grit' reads": lambda b, size: to_pixels(b, size, "grit"),
    "in pixels already, and not in GRiT's frame": lambda b, size: b * _GRIT_LONG_SIDE / max(size),
    "fractions of the image's size, not pixels": lambda b, size: box_ops.to_pixels(b, *size),
    "two corners, not x, y, width, height": lambda b, size: box_ops.to_xywh(b),
}


def warn_of_wrong_frame(images: Iterable[Placed]) -> None:
    """Warns if another reading of the boxes fits the ground truth clearly better, or many leave their image."""
    usable = [image for image in images if len(image.predicted) and len(image.truth)][:_IMAGES_CHECKED]
    if not usable:
        return

    def fit(convert: Callable[[Boxes, Size], Boxes]) -> float:
        best = [box_ops.iou(convert(i.predicted, i.size), i.truth).max(axis=1).mean() for i in usable]
        return float(np.mean(best))

    as_given, (better, reading) = fit(lambda boxes, size: boxes), max((fit(f), name) for name, f in _MISTAKES.items())
    outside = np.mean(np.concatenate([(i.predicted[:, 2:] > 1.05 * np.array(i.size)).any(axis=1) for i in usable]))
    if better > 1.15 * as_given:
        message = (
            "Warning: the boxes look to be in another frame: they fit better (mean IoU %.2f, not %.2f) if they are %s."
        )
        logger.warning(message, better, as_given, reading)
    elif outside > 0.2:
        logger.warning(
            "Warning: %.0f%% of the boxes leave their image, so they may be in another frame.", 100 * outside
        )
