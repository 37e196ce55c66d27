"""What a task is: a prediction for each image, made on any host, and scores over all of them."""

import abc
import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from matplotlib.figure import Figure

from flexrel_jax.config.schema import Config
from flexrel_jax.evaluation.metrics.bootstrap import Estimates
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pictures.drawing import Marked

Prediction = dict[str, Any]  # JSON. `score` also finds each image's "index" and "image_id" in it


class NotApplicable(Exception):
    """The data lacks what the task needs. The message says what."""


class Example(NamedTuple):
    """An image for the report."""

    position: int  # in the source
    quality: float
    regions: Sequence[Marked] = ()
    lines: Sequence[str] = ()
    beside: int | None = None  # a second image


@dataclasses.dataclass(frozen=True)
class Scores:
    """All that a task reports."""

    estimates: Estimates
    examples: Sequence[Example] = ()
    figures: dict[str, Figure] = dataclasses.field(default_factory=dict)
    files: dict[str, Any] = dataclasses.field(default_factory=dict)  # by name: text, or a value to write as JSON
    table: Sequence[Sequence[str]] = ()  # the estimates as rows of systems, under a header row


class EvaluationTask(abc.ABC):
    """A task as the evaluator runs it. This is internal: users write a `flexrel_jax.Task`."""

    protocol: str  # how the scores are made, in a sentence or two for the report
    published: dict[str, str] = {}  # by metric, the papers' figures with their setting
    slow: ClassVar[bool] = False  # limited to eval.slow_task_images
    needs_scene: ClassVar[bool] = True  # if not, `predict` must not use its scene
    saves_predictions: ClassVar[bool] = True  # safe only if `settings` covers all that they depend on

    def __init__(self, config: Config, source: Source, skips: SkipReport) -> None:
        self.config = config
        self.source = source
        self.skips = skips
        self.set_up()

    def set_up(self) -> None:  # noqa: B027
        """Checks that the task can run, before any long work."""

    def fetch_models(self) -> None:  # noqa: B027
        """Loads each published model that the task will use, and lets it go again."""

    def settings(self) -> object:
        """Gives all that `predict` depends on besides the model and the data. Saved predictions are kept under it."""
        return None

    @abc.abstractmethod
    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> Sequence[Prediction | None]:
        """Makes one prediction for each record, or None where the task has nothing to ask of it."""

    @abc.abstractmethod
    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        """Scores the predictions of all images. Only the lead host calls this."""

    def require(self, style: Style, what: str) -> None:
        """Leaves the task out unless the data has texts of this style, which `what` names for the message."""
        if style not in self.source.styles:
            raise NotApplicable(f"the data has no {what}")


def image_rng(record: Record) -> np.random.Generator:
    """Gives a generator that makes the same choices for an image, whatever batch or host it falls to."""
    return np.random.default_rng(zlib.crc32(record.image_id.encode(errors="replace")))


def object_boxes(record: Record) -> Float[np.ndarray, "boxes 4"]:
    """Gives the distinct labelled boxes, or all of them if the image has no labels."""
    labelled = record.of_style(Style.LABEL).boxes
    return np.unique(labelled if len(labelled) else record.boxes, axis=0)


def image_numbers(counts: Sequence[int]) -> Int[np.ndarray, " items"]:
    """Numbers each item by its image, given how many items each image has: [2, 1] gives [0, 0, 1]."""
    return np.repeat(np.arange(len(counts)), counts)


def whole_image_boxes(records: Sequence[Record]) -> list[Float[np.ndarray, "1 4"]]:
    return [np.array([WHOLE_IMAGE]) for _ in records]
