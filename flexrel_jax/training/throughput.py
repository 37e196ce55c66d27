"""Speed, utilisation and time left, over the steps since the last log line."""

import contextlib
import datetime
import math
import time
from collections import Counter
from collections.abc import Iterator

from flexrel_jax.training import flops
from flexrel_jax.training.program import TrainProgram


class Throughput:
    def __init__(self, program: TrainProgram) -> None:
        self._program, self._peak_flops = program, flops.peak_flops(program.model.compute.dtype)
        self._restart()

    def _restart(self) -> None:
        self._totals: Counter[str] = Counter()
        self._start, self._waiting = time.perf_counter(), 0.0

    @contextlib.contextmanager
    def waiting_for_input(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._waiting += time.perf_counter() - start

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._start += time.perf_counter() - start

    def count(self, regions: int, queries: int, tokens: int) -> None:
        self._totals.update(steps=1, regions=regions, segments=regions + queries, tokens=tokens)

    def report(self) -> dict[str, float]:
        config, totals, seconds = self._program.config, self._totals, time.perf_counter() - self._start
        steps, images = totals["steps"], totals["steps"] * config.batch_size
        step_flops = self._program.step_flops(totals["segments"] / steps, totals["tokens"] / steps)
        report = {
            "steps_per_second": steps / seconds,
            "images_per_second": images / seconds,
            "regions_per_second": totals["regions"] / seconds,
            "tokens_per_second": totals["tokens"] / seconds,
            "mfu": steps * step_flops / seconds / self._peak_flops,
            "input_wait_fraction": self._waiting / seconds,
            "packing_efficiency": totals["tokens"] / (images * math.prod(config.row_layout.token_shape)),
        }
        self._restart()
        return report


def progress_line(step: int, total_steps: int, metrics: dict[str, float]) -> str:
    left = datetime.timedelta(seconds=round((total_steps - step) / metrics["steps_per_second"]))
    return (
        f"step {step}/{total_steps}  loss {metrics['loss']:.4f}"
        f" (caption {metrics['caption_loss']:.3f}, relational {metrics['relational_loss']:.3f})"
        f"  {metrics['regions_per_second']:,.0f} regions/s  MFU {metrics['mfu']:.0%}  {left} left"
    )
