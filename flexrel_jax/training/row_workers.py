"""Builds training rows in worker processes, since threads share one interpreter lock.

Each worker opens the run's data for itself. A row is a function of its position, so it is the same in any process.
"""

import dataclasses
import functools
import logging
import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from flexrel_jax.config.schema import Config
from flexrel_jax.distributed.environment import keep_freed_memory
from flexrel_jax.input_pipeline.rows import Row
from flexrel_jax.input_pipeline.sampling import TrainingRows
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.progress import hide_progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.workers import usable_cores, worker_pool
from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.pretrained.text_models import load_text_embedder
from flexrel_jax.training.data import TrainingData

logger = logging.getLogger(__name__)

_MOST_WORKERS = 16  # about 3,000 images a second. Each holds its own copy of the annotations


def worker_count(config: Config, on_cpu: bool) -> int:
    """`data.workers`, or else half of the cores. Training on a CPU needs them all, so it builds its rows itself."""
    if config.data.workers:
        return config.data.workers
    return 1 if on_cpu else max(1, min(_MOST_WORKERS, usable_cores() // 2))


@dataclasses.dataclass(frozen=True, eq=False)
class RowRecipe:
    """What a worker needs to build a run's rows."""

    config: Config
    sources: dict[str, Any]  # as `TrainingData.describe` gives them
    tokenizer_type: Callable[[bytes], Tokenizer]
    tokenizer_model: bytes
    load_image: Callable[..., np.ndarray]

    @classmethod
    def of(
        cls, config: Config, data: TrainingData, tokenizer: Tokenizer, load_image: Callable[..., np.ndarray]
    ) -> Self:
        return cls(config, data.describe(), type(tokenizer), tokenizer.model, load_image)

    def open(self) -> TrainingRows:
        data = TrainingData(self.config)
        if data.describe() != self.sources:
            raise InputError(
                "A worker process read other training data than the main one. The files have changed, or a reader "
                "gives another result each time. To use no workers, pass --config.data.workers=1"
            )
        relational = self.config.relational
        text_embedder = None
        if data.relational:
            text_embedder = load_text_embedder(relational.text_model, self.config.model.embedding_size, FLOAT32)
        return data.rows(self.tokenizer_type(self.tokenizer_model), text_embedder, self.load_image)


class _Built(NamedTuple):
    rows: Row[np.ndarray]
    skipped: list[tuple[str, str]]  # each one's cause and item
    doubted: list[tuple[str, str]]


class RowWorkers:
    """A pool of workers, which end with its `with` block. Threads may share it."""

    def __init__(self, recipe: RowRecipe, count: int, skips: SkipReport) -> None:
        """What the workers leave out is counted in `skips`."""
        self._skips = skips
        self._pool = worker_pool(count, functools.partial(_set_up, recipe))
        logger.info("Starting %d processes to build rows", count)
        for _ in range(count):  # they open the data while the step compiles
            self._pool.submit(_open_rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def stacked(self, positions: Sequence[int]) -> Row[np.ndarray]:
        """As `TrainingRows.stacked`."""
        try:
            built = self._pool.submit(_build, positions).result()
        except BrokenExecutor as error:
            for worker in multiprocessing.active_children():  # the pool's own SIGTERM does not end them
                worker.kill()
            raise InputError(
                "A process that builds rows was killed, perhaps for want of memory. Lower --config.data.workers, and "
                "run the same command to carry on."
            ) from error
        for cause, item in built.skipped:
            self._skips.add(cause, item)
        for cause, item in built.doubted:
            self._skips.warn(cause, item)
        return built.rows


# The rest runs in a worker.
_recipe: RowRecipe


def _set_up(recipe: RowRecipe) -> None:
    global _recipe
    _recipe = recipe
    jax.config.update("jax_platforms", "cpu")  # the accelerators are the main process's
    logging.disable()  # the main process has said it all
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    hide_progress()
    keep_freed_memory()  # or each image's buffers would be faulted in anew
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler sends it to all, and the run needs rows until it saves


@functools.cache
def _rows() -> TrainingRows:
    return _recipe.open()


def _open_rows() -> None:
    _rows()


def _build(positions: Sequence[int]) -> _Built:
    rows = _rows()
    with rows.packer.skips.recording() as skipped, rows.packer.skips.warnings.recording() as doubted:
        return _Built(rows.stacked(positions), skipped, doubted)
