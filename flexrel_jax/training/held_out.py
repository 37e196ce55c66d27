"""The training loss on a fixed sample of the evaluation data."""

import functools
import logging
import math
from collections.abc import Callable

import jax
import numpy as np

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.input_pipeline.batches import training_batches
from flexrel_jax.input_pipeline.sampling import NothingToTrainOn, TrainingRows
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.models.weights import Weights
from flexrel_jax.training.program import TrainProgram
from flexrel_jax.training.step import Batch, Metrics

logger = logging.getLogger(__name__)


class HeldOutLoss:
    """Measures every term of the loss on the same rows each time, in batches of the train step's shape."""

    def __init__(self, program: TrainProgram, rows: TrainingRows, images: int) -> None:
        """The sample is the first `images` rows, rounded up to whole batches."""
        self._program = program
        self._rows = rows
        self._has_reported = False
        self._batches = range(math.ceil(images / program.config.batch_size))

    def __call__(self, weights: Weights, text_weights: Weights) -> dict[str, float]:
        """Every host must call this, and gets the same values. Data with no text, such as questions, gives none."""
        if not self._batches or not self._has_text:
            return {}
        program = self._program
        size = program.config.batch_size
        assert isinstance(program.mesh, jax.sharding.Mesh)
        local_batches = training_batches(self._rows, self._batches, size, meshes.local_rows(program.mesh, size))
        by_batch = [
            jax.device_get(self._losses(weights, text_weights, program.global_batch(rows)))
            for rows in progress(local_batches, "Held-out loss", "batches", len(self._batches))
        ]
        self._report_skips()
        return {name: float(np.mean([losses[name] for losses in by_batch])) for name in by_batch[0]}

    def _report_skips(self) -> None:
        """Says what this host left out of the sample, the first time that it did."""
        counts = self._rows.packer.skips.counts
        if counts and not self._has_reported:
            self._has_reported = True
            listed = ", ".join(f"{count:,} ({cause})" for cause, count in sorted(counts.items()))
            logger.warning("The held-out loss leaves out %s.", listed)

    @functools.cached_property
    def _has_text(self) -> bool:
        try:
            self._rows(0)
        except NothingToTrainOn:
            logger.warning("There is no held-out loss, as the evaluation data has no region that fits a row.")
            return False
        return True

    @functools.cached_property
    def _losses(self) -> Callable[[Weights, Weights, Batch], Metrics]:
        def losses(weights: Weights, text_weights: Weights, batch: Batch) -> Metrics:
            with meshes.tracing_for(self._program.mesh):
                return self._program.objective.losses(weights, text_weights, batch)

        return jax.jit(losses, out_shardings=meshes.replicated(self._program.mesh))
