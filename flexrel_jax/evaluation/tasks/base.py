"""What a task is: a prediction for each image, made on any host, and scores over all of them."""

import abc
import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from flexrel_jax.config.schema import Config
from flexrel_jax.evaluation.metrics.bootstrap import Estimates
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.models.flexrel import Scene
from flexrel_jax.pictures.drawing import Marked

Prediction = dict[str, Any]  # JSON. `score` also finds each image's "index" and "image_id" in it


class NotApplicable(Exception):
    """The data or the machine lacks what the task needs. The message says what."""


class Example(NamedTuple):
    """An image for the report."""

    position: int  # in the source
    quality: float
    regions: Sequence[Marked] = ()
    lines: Sequence[str] = ()
    beside: int | None = None  # a second image


@dataclasses.dataclass(frozen=True)
class Scores:
    estimates: Estimates
    examples: Sequence[Example] = ()
    figures: dict[str, Figure] = dataclasses.field(default_factory=dict)
    files: dict[str, Any] = dataclasses.field(default_factory=dict)  # by name: text, or a value to write as JSON
    table: Sequence[Sequence[str]] = ()  # the estimates as rows of systems, under a header row


class Task(abc.ABC):
    protocol: str
    published: dict[str, str] = {}  # by metric, the papers' figures with their setting
    slow: ClassVar[bool] = False  # limited to eval.slow_task_images
    needs_scene: ClassVar[bool] = True

    def __init__(self, config: Config, source: Source, skips: SkipReport) -> None:
        self.config, self.source, self.skips = config, source, skips
        self.set_up()

    def set_up(self) -> None:  # noqa: B027
        """Checks that the task can run, before any long work."""

    def settings(self) -> object:
        """All that `predict` depends on besides the model and the data. Saved predictions are kept under it."""
        return None

    @abc.abstractmethod
    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> Sequence[Prediction | None]:
        """One entry a record; None where the task has nothing to ask of it."""

    @abc.abstractmethod
    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores: ...

    def require(self, style: Style, what: str) -> None:
        if style not in self.source.styles:
            raise NotApplicable(f"the data has no {what}")


def image_rng(record: Record) -> np.random.Generator:
    """The same choices for an image, whatever batch or host it falls to."""
    return np.random.default_rng(zlib.crc32(record.image_id.encode(errors="replace")))


def object_boxes(record: Record) -> Float[np.ndarray, "boxes 4"]:
    """The labelled boxes, or all of them if the image has no labels."""
    labelled = record.of_style(Style.LABEL).boxes
    return np.unique(labelled if len(labelled) else record.boxes, axis=0)


def json_id(image_id: str) -> int | str:
    """COCO's tools expect numbers."""
    return int(image_id) if image_id.isdecimal() and str(int(image_id)) == image_id else image_id
