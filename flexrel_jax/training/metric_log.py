"""Writes a run's metrics to `metrics.jsonl` and, through clu, to TensorBoard."""

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import jax
import tensorflow as tf
from clu import metric_writers

from flexrel_jax.input_pipeline.support.files import append, write_atomically, writing
from flexrel_jax.input_pipeline.support.staged_folder import StagedFolder
from flexrel_jax.storage.workdir import Workdir


class MetricLog:
    """The log of a run's metrics. Opening it drops the steps past the checkpoint, which will be run again."""

    def __init__(self, workdir: Workdir, resumed_step: int, enabled: bool) -> None:
        """A log that is not `enabled`, as on every process but one, writes no metrics."""
        self._enabled = enabled
        self._staged = StagedFolder(workdir.path)
        self._local = Workdir(self._staged.local)
        if enabled:
            kept = [entry for entry in workdir.read_metrics() if entry["step"] <= resumed_step]
            write_atomically(self._local.metrics, b"".join(map(_as_line, kept)))
            self._writing_events = functools.partial(writing, self._local.tensorboard, tf.errors.OpError)
            with self._writing_events():
                self._tensorboard = metric_writers.SummaryWriter(str(self._local.tensorboard))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._enabled:
            with contextlib.suppress(tf.errors.OpError):  # a full disk, which whatever failed first has reported
                self._tensorboard.close()
        self._staged.close()

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        """Records a train step's metrics."""
        if self._enabled:
            append(self._local.metrics, _as_line({"step": step, **metrics}))
            self._write_events(step, metrics)

    def write_scores(self, step: int, scores: Mapping[str, float]) -> None:
        """Adds an evaluation's scores, named `task.metric`, to the line of their step."""
        if not self._enabled:
            return
        by_step = {entry["step"]: entry for entry in self._local.read_metrics()}
        by_step[step] = by_step.get(step, {"step": step}) | dict(scores)
        write_atomically(self._local.metrics, b"".join(map(_as_line, by_step.values())))
        self._write_events(step, {name.replace(".", "/", 1): value for name, value in scores.items()})
        self.flush()

    def write_captions(self, step: int, by_box: Sequence[Sequence[str]]) -> None:
        """Shows sample captions in TensorBoard, indented so that it does not read them as Markdown."""
        if self._enabled and by_box:
            blocks = ["\n".join(f"    {' '.join(text.split())}" for text in texts) for texts in by_box]
            with self._writing_events():
                self._tensorboard.write_texts(step, {"samples": "\n\n".join(blocks)})

    def flush(self) -> None:
        """Makes sure that all that was logged is in the workdir, as it must be before a checkpoint of its step."""
        self._staged.upload()

    @contextlib.contextmanager
    def profiling(self) -> Iterator[None]:
        """Writes a profiler trace of the block for TensorBoard."""
        with jax.profiler.trace(self._local.tensorboard):
            yield
        self.flush()

    def _write_events(self, step: int, scalars: Mapping[str, float]) -> None:
        with self._writing_events():
            self._tensorboard.write_scalars(step, scalars)
            self._tensorboard.flush()
        self._staged.upload_if_due()


def _as_line(entry: Mapping[str, float]) -> bytes:
    return f"{json.dumps(entry)}\n".encode()
