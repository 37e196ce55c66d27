"""Writes a run's metrics to `metrics.jsonl` and, through clu, to TensorBoard."""

import json
from collections.abc import Mapping
from typing import Self

from clu import metric_writers

from flexrel_jax.input_pipeline.support.files import is_remote, write_atomically
from flexrel_jax.storage.workdir import Workdir


def _lines_up_to(text: str, step: int) -> str:
    """Drops steps past the checkpoint, which will be run again, and a last line that a kill cut short."""
    whole_lines = text.split("\n")[:-1]
    return "".join(f"{line}\n" for line in whole_lines if line.strip() and json.loads(line)["step"] <= step)


class MetricLog:
    def __init__(self, workdir: Workdir, resumed_step: int, enabled: bool) -> None:
        self._path, self._enabled, self._text = workdir.metrics, enabled, ""
        if enabled:
            self._text = _lines_up_to(self._path.read_text(), resumed_step) if self._path.exists() else ""
            write_atomically(self._path, self._text.encode())
            self._tensorboard = metric_writers.SummaryWriter(str(workdir.tensorboard))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._enabled:
            self._tensorboard.close()

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        if not self._enabled:
            return
        line = json.dumps({"step": step, **metrics}) + "\n"
        if is_remote(self._path):  # objects cannot be appended to
            self._text += line
            write_atomically(self._path, self._text.encode())
        else:
            with self._path.open("a") as file:
                file.write(line)
        self._tensorboard.write_scalars(step, metrics)

    def write_scores(self, step: int, results: Mapping[str, Mapping[str, float]]) -> None:
        if self._enabled:
            scores = {f"{task}/{name}": value for task, metrics in results.items() for name, value in metrics.items()}
            self._tensorboard.write_scalars(step, scores)
