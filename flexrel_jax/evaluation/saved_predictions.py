"""A task's predictions on disk, so that a killed evaluation carries on and a finished one is only scored again."""

import hashlib
import json
import time
import uuid

from etils import epath

from flexrel_jax.evaluation.tasks.base import Prediction
from flexrel_jax.input_pipeline.support.files import read_versioned_json, write_atomically

FORMAT_VERSION = 1
_SECONDS_BETWEEN_WRITES = 10


class SavedPredictions:
    """The folder's name is a hash of the model, the annotations and the settings; an entry has its image's hash."""

    def __init__(self, root: epath.Path, task: str, made_from: object) -> None:
        key = hashlib.sha256(repr((FORMAT_VERSION, made_from)).encode()).hexdigest()[:16]
        self._folder = root / f"{task}-{key}"
        files = (read_versioned_json(path, FORMAT_VERSION) for path in self._folder.glob("part-*.json"))
        self.by_image: dict[str, Prediction | None] = {k: v for file in files for k, v in file["predictions"].items()}
        self._unwritten: dict[str, Prediction | None] = {}
        self._written_at = time.monotonic()

    def add(self, predictions: dict[str, Prediction | None]) -> None:
        self.by_image |= predictions
        self._unwritten |= predictions
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        if self._unwritten:
            content = json.dumps({"format_version": FORMAT_VERSION, "predictions": self._unwritten})
            write_atomically(self._folder / f"part-{uuid.uuid4().hex}.json", content.encode())
        self._unwritten, self._written_at = {}, time.monotonic()
