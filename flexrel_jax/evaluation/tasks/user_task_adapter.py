"""Runs a user's `flexrel_jax.Task` on the same path as the built-in tasks."""

import inspect
import json
import logging
import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from PIL import Image

from flexrel_jax.config.schema import Config, ExtraTaskConfig
from flexrel_jax.evaluation.metrics.bootstrap import RESAMPLES, Estimates, estimate, resamples
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import EvaluationTask, Prediction, Scores
from flexrel_jax.evaluation.tasks.user_task import Task
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, open_image
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.import_paths import import_with_options
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.models.prefixes import Scene

logger = logging.getLogger(__name__)

_ARRAYS = (np.ndarray, np.generic, jax.Array)


class UserTaskAdapter(EvaluationTask):
    """Presents one entry of `eval.extra_tasks` to the evaluator.

    A prediction travels as JSON text. So `score` sees the same values on one host as on many, and gets a fresh copy
    of them in every call.
    """

    needs_scene = False
    saves_predictions = False  # the task may depend on any code or file, so no hash could tell when they are stale

    def __init__(self, name: str, config: Config, source: Source, skips: SkipReport) -> None:
        super().__init__(config, source, skips)
        task_config = config.eval.extra_tasks[name]
        self._name = name
        self._task = _create(task_config)
        options = f", with the options {task_config.options}" if task_config.options else ""
        self.protocol = f"Predicted and scored by {task_config.path}{options}."

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        return [self._predict_image(subject, record) for record in records]

    def _predict_image(self, subject: Subject, record: Record) -> Prediction | None:
        try:
            image = open_image(record)
        except UnreadableImage as error:
            self.skips.add("unreadable image", str(error))
            return None
        # The image may still have an EXIF tag that its boxes ignore, and that the model would apply.
        untagged = Image.fromarray(np.asarray(image))
        prediction = self._task.predict(subject.model, untagged, record)
        if prediction is None:
            return None
        try:
            return {"json": json.dumps(prediction, default=_array_as_json)}
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The task '{self._name}' made a prediction for image {record.image_id} that JSON cannot hold: {error}."
            ) from error

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        texts = np.array([prediction["json"] for prediction in predictions], object)
        counts = resamples(len(texts), RESAMPLES)
        samples = [np.repeat(texts, count.astype(int)) for count in counts]
        values = self._checked_scores(samples[0])  # the data itself
        resampled = [self._scores_of_resample(sample) for sample in progress(samples[1:], self._name, "resamples")]

        estimates: Estimates = {}
        for metric, value in values.items():
            if math.isfinite(value):
                estimates[metric] = estimate([value, *(scores.get(metric, math.nan) for scores in resampled)])
            else:
                logger.warning("Leaving out %s of %s: it is %s.", metric, self._name, value)
        return Scores(estimates)

    def _scores_of_resample(self, texts: np.ndarray) -> dict[str, float]:
        """Gives the metrics that are defined in a resample, which may lack a rare kind of image that one needs."""
        try:
            scores = self._checked_scores(texts)
        except (ArithmeticError, LookupError, ValueError):
            return {}
        return {metric: value for metric, value in scores.items() if math.isfinite(value)}

    def _checked_scores(self, texts: np.ndarray) -> dict[str, float]:
        scores = self._task.score([json.loads(text) for text in texts])
        expected = f"The task '{self._name}' must give its scores as a dict from names to numbers"
        if not isinstance(scores, Mapping):
            raise InputError(f"{expected}, not {reprlib.repr(scores)}.")
        checked = {}
        for metric, value in scores.items():
            number = value.tolist() if isinstance(value, _ARRAYS) else value
            if not isinstance(metric, str) or not isinstance(number, int | float):
                raise InputError(f"{expected}, but it has {metric!r}: {reprlib.repr(number)}.")
            checked[metric] = float(number)
        return checked


def _create(task_config: ExtraTaskConfig) -> Task:
    """Imports a user's class and calls it with its options."""
    path = task_config.path
    create: Any = import_with_options(path, task_config.options, "task")
    if not (inspect.isclass(create.func) and issubclass(create.func, Task)):
        raise InputError(f"The task '{path}' must be a subclass of flexrel_jax.Task.")
    if inspect.isabstract(create.func):
        missing = " and ".join(sorted(create.func.__abstractmethods__))
        raise InputError(f"The task '{path}' must define {missing}.")
    try:
        inspect.signature(create).bind()
    except TypeError as error:
        raise InputError(f"The options do not fit the task '{path}': it is {error}.") from error
    return create()


def _array_as_json(value: object) -> Any:
    if isinstance(value, _ARRAYS):
        return value.tolist()
    raise TypeError(f"it has a {type(value).__name__}, and may have only dicts, lists, text, numbers and arrays")
