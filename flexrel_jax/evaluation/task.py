"""What a task is: a prediction for each image, made on any host, and scores over all of them."""

import abc
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from flexrel_jax.inference.predictor import Predictor
from flexrel_jax.models.flexrel import Scene
from flexrel_jax.runtime.config import Config
from input_pipeline.records import Record
from input_pipeline.sources.base import Source

Prediction = dict[str, Any]  # JSON


class NotApplicable(Exception):
    """The data lacks what the task needs. The message says what."""


class Task(abc.ABC):
    def __init__(self, config: Config, source: Source) -> None:
        self.config, self.source = config, source

    @abc.abstractmethod
    def predict(self, predictor: Predictor, scene: Scene, records: Sequence[Record]) -> Sequence[Prediction | None]:
        """One entry a record; None where the task has nothing to ask of it."""

    @abc.abstractmethod
    def score(self, predictions: Sequence[Prediction]) -> dict[str, float]: ...


def image_rng(record: Record) -> np.random.Generator:
    """The same choices for an image, whatever batch or host it falls to."""
    return np.random.default_rng(zlib.crc32(record.image_id.encode(errors="replace")))
