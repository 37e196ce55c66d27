"""Keeps a task's predictions, so that a killed evaluation carries on and a finished one is only scored again."""

import hashlib
import json
import time
import uuid

from etils import epath

from flexrel_jax import __version__
from flexrel_jax.evaluation.tasks.base import Prediction
from flexrel_jax.input_pipeline.support.files import read_versioned_json, write_atomically

FORMAT_VERSION = 1
_SECONDS_BETWEEN_WRITES = 10


def discard_saved(root: epath.Path, task: str) -> None:
    """Deletes a task's saved predictions, whatever they were made from."""
    for path in list(root.glob(f"{task}-*/part-*.json")):
        path.unlink()


class PredictionStore:
    """Holds one task's predictions in memory, each under its image's key."""

    def __init__(self) -> None:
        self.by_image: dict[str, Prediction | None] = {}

    def add(self, predictions: dict[str, Prediction | None]) -> None:
        self.by_image |= predictions

    def flush(self) -> None:
        """Writes what is not yet on disk. A store that lives only in memory has nothing to write."""


class SavedPredictions(PredictionStore):
    """Also keeps the predictions on disk, and starts from those of earlier runs.

    The folder's name has a hash of FlexRel's version and of `made_from`: the model, the data and the task's settings.
    """

    def __init__(self, root: epath.Path, task: str, made_from: object) -> None:
        super().__init__()
        digest = hashlib.sha256(repr((FORMAT_VERSION, __version__, made_from)).encode()).hexdigest()
        self._folder = root / f"{task}-{digest[:16]}"
        for path in self._folder.glob("part-*.json"):
            self.by_image |= read_versioned_json(path, FORMAT_VERSION)["predictions"]
        self._unwritten: dict[str, Prediction | None] = {}
        self._written_at = time.monotonic()

    def add(self, predictions: dict[str, Prediction | None]) -> None:
        super().add(predictions)
        self._unwritten |= predictions
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        if self._unwritten:
            content = json.dumps({"format_version": FORMAT_VERSION, "predictions": self._unwritten})
            write_atomically(self._folder / f"part-{uuid.uuid4().hex}.json", content.encode())
        self._unwritten = {}
        self._written_at = time.monotonic()
