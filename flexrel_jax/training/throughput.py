"""Speed, utilisation and time left, over the steps since the last log line."""

import contextlib
import dataclasses
import datetime
import math
import time
from collections.abc import Iterator

from flexrel_jax.distributed import processes
from flexrel_jax.training import flops
from flexrel_jax.training.program import TrainProgram


@dataclasses.dataclass
class _Interval:
    """What has happened since the last report."""

    start: float
    seconds_waiting: float = 0.0
    steps: int = 0
    regions: int = 0
    segments: int = 0  # regions and relational queries
    tokens: int = 0


class Throughput:
    """Measures how fast a run trains, from one report to the next."""

    def __init__(self, program: TrainProgram) -> None:
        self._program = program
        flops.peak_flops(program.model.compute.dtype)  # if it has to be measured, now is a quiet moment
        self._interval = _Interval(start=time.perf_counter())

    @contextlib.contextmanager
    def waiting_for_input(self) -> Iterator[None]:
        """Counts the block's time as spent waiting for a batch."""
        start = time.perf_counter()
        yield
        self._interval.seconds_waiting += time.perf_counter() - start

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves the block's time out of every speed."""
        start = time.perf_counter()
        yield
        self._interval.start += time.perf_counter() - start

    def count(self, regions: int, queries: int, tokens: int) -> None:
        """Adds one step, with what its batch held."""
        self._interval.steps += 1
        self._interval.regions += regions
        self._interval.segments += regions + queries
        self._interval.tokens += tokens

    def report(self) -> dict[str, float]:
        """Returns the figures since the last report, and starts a new interval. Every host must call this."""
        config = self._program.config
        interval = self._interval
        seconds = time.perf_counter() - interval.start
        images = interval.steps * config.batch_size
        room_for_tokens = images * math.prod(self._program.layout.token_shape)
        step_flops = self._program.step_flops(interval.segments / interval.steps, interval.tokens / interval.steps)
        utilisation = flops.utilisation(interval.steps * step_flops / seconds, self._program.model.compute.dtype)
        waits = processes.gather(interval.seconds_waiting / seconds)
        self._interval = _Interval(start=time.perf_counter())
        return {
            "steps_per_second": interval.steps / seconds,
            "images_per_second": images / seconds,
            "regions_per_second": interval.regions / seconds,
            "tokens_per_second": interval.tokens / seconds,
            "mfu": utilisation,
            "input_wait_fraction": max(waits),  # the slowest host holds up all the others
            "slowest_input_host": waits.index(max(waits)),
            "packing_efficiency": interval.tokens / room_for_tokens,
        }


def progress_line(step: int, total_steps: int, metrics: dict[str, float]) -> str:
    """Words a step's metrics for the terminal, with every term of the loss."""
    terms = [f"{name.removesuffix('_loss')} {value:.3f}" for name, value in metrics.items() if name.endswith("_loss")]
    time_left = datetime.timedelta(seconds=round((total_steps - step) / metrics["steps_per_second"]))
    return (
        f"step {step}/{total_steps}  loss {metrics['loss']:.4f} ({', '.join(terms)})"
        f"  {metrics['regions_per_second']:,.1f} regions/s  utilisation {metrics['mfu']:.0%}  {time_left} left"
    )
