"""Brings each step's metrics to the host, and stops a run that has diverged."""

import math

import jax

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.training.step import Metrics
from flexrel_jax.training.throughput import Throughput

_MUST_BE_FINITE = ("loss", "grad_norm", "weight_norm")


class Diverged(InputError):
    """The loss, the gradient or the weights are no longer finite."""


class PendingMetrics:
    """Reads every step's metrics once, and one step late unless they are needed sooner.

    Reading waits for the step to end. Leaving the newest step unread keeps work queued on the devices.
    """

    def __init__(self, throughput: Throughput) -> None:
        self._throughput = throughput
        self._step = 0
        self._unread: Metrics | None = None

    def add(self, step: int, metrics: Metrics) -> None:
        """Takes the metrics of a step that has just been queued, and checks the step before it."""
        if self._unread is not None:
            self.read_newest()
        self._step = step
        self._unread = metrics

    def read_newest(self) -> dict[str, float]:
        """Waits for the step that was added last, and returns its metrics. Raises `Diverged` if they are not finite."""
        assert self._unread is not None, "the newest step has been read already"
        values = {name: value.item() for name, value in jax.device_get(self._unread).items()}
        self._unread = None
        self._throughput.count(values.pop("regions"), values.pop("queries"), values.pop("tokens"))
        for name in _MUST_BE_FINITE:
            if not math.isfinite(values[name]):
                raise Diverged(
                    f"Stopped at step {self._step}: {name} is {values[name]}. No checkpoint holds this step. "
                    "Try a lower optimizer.learning_rate or more optimizer.warmup_steps."
                )
        return values
