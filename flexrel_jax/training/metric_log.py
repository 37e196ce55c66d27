"""Writes a run's metrics to `metrics.jsonl` and, through clu, to TensorBoard."""

import contextlib
import functools
import json
from collections.abc import Mapping
from typing import Self

import tensorflow as tf
from clu import metric_writers

from flexrel_jax.input_pipeline.support.files import append, is_remote, write_atomically, writing
from flexrel_jax.storage.workdir import Workdir


class MetricLog:
    """The log of a run's metrics. Opening it drops the steps past the checkpoint, which will be run again."""

    def __init__(self, workdir: Workdir, resumed_step: int, enabled: bool) -> None:
        """A log that is not `enabled`, as on every process but one, writes nothing."""
        self._path = workdir.metrics
        self._enabled = enabled
        if enabled:
            kept = [entry for entry in workdir.read_metrics() if entry["step"] <= resumed_step]
            self._text = "".join(map(_as_line, kept))
            write_atomically(self._path, self._text.encode())
            self._writing_events = functools.partial(writing, workdir.tensorboard, tf.errors.OpError)
            with self._writing_events():
                self._tensorboard = metric_writers.SummaryWriter(str(workdir.tensorboard))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._enabled:
            with contextlib.suppress(tf.errors.OpError):  # a full disk, which whatever failed first has reported
                self._tensorboard.close()

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        """Records a train step's metrics."""
        if self._enabled:
            self._append(_as_line({"step": step, **metrics}))
            with self._writing_events():
                self._tensorboard.write_scalars(step, metrics)

    def write_scores(self, step: int, results: Mapping[str, Mapping[str, float]]) -> None:
        """Shows an evaluation's scores in TensorBoard. The evaluator writes its own files."""
        if not self._enabled:
            return
        scalars: dict[str, float] = {}
        for task, scores in results.items():
            scalars |= {f"{task}/{metric}": value for metric, value in scores.items()}
        with self._writing_events():
            self._tensorboard.write_scalars(step, scalars)

    def _append(self, line: str) -> None:
        if is_remote(self._path):  # an object in a bucket can only be replaced
            self._text += line
            write_atomically(self._path, self._text.encode())
        else:
            append(self._path, line.encode())


def _as_line(entry: Mapping[str, float]) -> str:
    return json.dumps(entry) + "\n"
