"""Trains a config in a workdir, or carries on from its last checkpoint."""

import contextlib
import functools
import logging
import math
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from flexrel_jax.config.schema import Config
from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.distributed import processes
from flexrel_jax.distributed.stopping import TrainingStop
from flexrel_jax.inference.compilation_cache import keep_compiled_programs
from flexrel_jax.input_pipeline.batches import RowBuilder, training_batches
from flexrel_jax.input_pipeline.formats.images import load_pixels
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import cache_root, write_json
from flexrel_jax.models.weights import Weights, under
from flexrel_jax.pretrained.text_embedder import TextEmbedder
from flexrel_jax.pretrained.text_models import load_text_embedder
from flexrel_jax.storage.best_checkpoint import HELD_OUT
from flexrel_jax.storage.checkpoints import Checkpoints, discard_unfinished
from flexrel_jax.storage.feature_cache import FeatureCache
from flexrel_jax.storage.run_lock import RunLock
from flexrel_jax.storage.saved_models import SavedModel
from flexrel_jax.storage.workdir import Workdir
from flexrel_jax.training.data import TrainingData
from flexrel_jax.training.held_out import HeldOutLoss
from flexrel_jax.training.image_sample import ImageSample
from flexrel_jax.training.metric_log import MetricLog
from flexrel_jax.training.optimizer import TrainState
from flexrel_jax.training.pending_metrics import PendingMetrics
from flexrel_jax.training.program import TrainProgram
from flexrel_jax.training.row_workers import RowRecipe, RowWorkers, worker_count
from flexrel_jax.training.scoring import Evaluator, Scoring, check_keep_best
from flexrel_jax.training.start import check_resumable, starting_weights
from flexrel_jax.training.step import Batch
from flexrel_jax.training.throughput import Throughput, progress_line

logger = logging.getLogger(__name__)

_STEPS_BEFORE_PROFILE = 2
_PROFILED_STEPS = 5


class _Due(NamedTuple):
    """What has to be done after a step."""

    log: bool
    save: bool
    evaluate: bool
    stop: bool


class Trainer:
    """One run. Making it opens the data and checks the config against the workdir, and writes nothing."""

    # Set by `run`:
    state: TrainState
    _scoring: Scoring

    def __init__(self, config: Config, workdir: Workdir) -> None:
        self.config = config
        self.workdir = workdir
        self.stopped_by: signal.Signals | None = None
        self._held_out: HeldOutLoss | None = None
        self._lock = RunLock(workdir.path)
        self._lock.check_free()
        self.step = workdir.latest_step()  # the number of updates so far
        self.data = TrainingData(config)
        self.tokenizer = self.data.tokenizer(workdir)
        self._image_sample = ImageSample.of(self.data.sources)
        if self.step:
            check_resumable(workdir, config, self.tokenizer, self.data.describe())
            self._image_sample.check_against(workdir.image_hashes)
        self.data.warn_of_many_epochs()
        self.facts = self.data.model_facts(workdir)
        self.mesh = meshes.build_mesh(config.mesh, config.model, jax.devices())
        self.program = TrainProgram(config, self.mesh, self.data.relational)
        self.text_embedder = self._load_text_embedder()

    @property
    def finished(self) -> bool:
        return self.step == self.config.total_steps

    def run(self, evaluator: Evaluator | None = None, profile: bool = False) -> bool:
        """Trains to `total_steps`, and evaluates the result.

        Args:
            evaluator: Scores the model, every `eval_steps` and at the end.
            profile: Whether to write a profiler trace of a few steps for TensorBoard.

        Returns:
            False if SIGTERM or Ctrl-C ended the run early, after a save.
        """
        config = self.config
        check_keep_best(config)
        keep_compiled_programs()
        # Read before anything is written, so that weights that do not fit leave no run behind.
        loaded = {} if self.step else starting_weights(config, self.tokenizer, self.program.state_shapes.weights)
        with self._lock, contextlib.ExitStack() as stack:
            self._prepare_workdir()
            log = stack.enter_context(MetricLog(self.workdir, self.step, enabled=processes.is_lead()))
            with Checkpoints(self.workdir.checkpoints, config.keep_checkpoints, config.keep_every_steps) as checkpoints:
                self.state = self._restore(checkpoints) if self.step else self.program.initial_state(loaded)
                del loaded  # frees the host's copy
                self._scoring = Scoring(config, self.workdir, log, checkpoints)
                if not self.finished:
                    self._train(self._batches(stack), checkpoints, log, evaluator, profile)
            if evaluator and self.finished:
                self._evaluate(evaluator)
        return self.finished

    def _train(
        self,
        batches: Iterator[Batch],
        checkpoints: Checkpoints,
        log: MetricLog,
        evaluator: Evaluator | None,
        profile: bool,
    ) -> None:
        if evaluator and self._scoring.was_interrupted_at(self.step):
            self._evaluate(evaluator)
        self._log_size()
        train_step = self.program.compile()
        throughput = Throughput(self.program)
        pending = PendingMetrics(throughput)
        trace_start = min(self.step + _STEPS_BEFORE_PROFILE, self.config.total_steps - 1) if profile else math.inf

        processes.barrier("compiled")
        with TrainingStop() as stop, contextlib.ExitStack() as trace:
            while not self.finished:
                if self.step == trace_start:
                    trace.enter_context(log.profiling())
                with throughput.waiting_for_input():
                    batch = next(batches)
                self.state, metrics = train_step(self.state, self._text_weights, batch, np.int32(self.step))
                self.step += 1
                pending.add(self.step, metrics)

                due = self._due(stop.is_due(self.step))
                if due.log or due.save:
                    values = pending.read_newest()  # raises if the step diverged, before it can be saved
                if due.log:
                    self._log(log, values | throughput.report())
                if due.save:
                    self._lock.check_held()
                    log.flush()
                    checkpoints.save(self.step, self.state._asdict())
                    self._report_skips(aloud=self.finished or due.stop)
                if self.step == trace_start + _PROFILED_STEPS:
                    trace.close()
                if due.stop or due.evaluate or self.finished:
                    checkpoints.wait()  # from here on, SIGTERM may end the process
                if due.stop and not self.finished:
                    self.stopped_by = stop.received or signal.SIGTERM  # it may have come to another process
                    return
                if due.evaluate and evaluator:
                    with throughput.paused(), stop.suspended():
                        self._evaluate(evaluator)

    def _evaluate(self, evaluator: Evaluator) -> None:
        results = dict(evaluator(self._snapshot()))
        self._held_out = self._held_out or self._held_out_loss(evaluator.held_out)
        if losses := self._held_out(self.state.weights, self._text_weights):
            results[HELD_OUT] = losses
        self._scoring.record(self.step, results, evaluator.sample_captions)

    def _held_out_loss(self, source: Source) -> HeldOutLoss:
        rows = self.data.held_out_rows(source, self.tokenizer, self.text_embedder, self._image_loader([source]))
        return HeldOutLoss(self.program, rows, min(len(source), self.config.eval.loss_images))

    @functools.cached_property
    def _text_weights(self) -> Weights:
        return meshes.replicate(self.text_embedder.weights if self.text_embedder else {}, self.mesh)

    def _due(self, stop_requested: bool) -> _Due:
        def every(steps: int) -> bool:
            return steps > 0 and self.step % steps == 0

        ending = self.finished or stop_requested
        evaluate = not ending and every(self.config.eval_steps)  # `run` evaluates the last step
        return _Due(
            log=self.finished or every(self.config.eval_steps) or every(self.config.log_steps),
            save=ending or evaluate or every(self.config.ckpt_steps),
            evaluate=evaluate,
            stop=stop_requested,
        )

    def _load_text_embedder(self) -> TextEmbedder | None:
        """Loads the frozen model that embeds anonymous captions, if there is a relational loss."""
        relational = self.config.relational
        if self.data.relational:
            size = self.config.model.embedding_size
            return load_text_embedder(relational.text_model, size, self.program.model.compute)
        if relational.weight:
            logger.warning("The data has no anonymous captions, so the relational head is not trained.")
        return None

    def _prepare_workdir(self) -> None:
        """Lets one process describe the run, once all of them have read what was there."""
        if self.workdir.latest_step() != self.step:
            raise InputError(f"{self.workdir.path}: another `flexrel train` wrote there just now. Run this one again.")
        processes.barrier("workdir read")
        if processes.is_lead():
            self.workdir.write_description(self.config, self.tokenizer, self.data.describe(), self.facts)
            self._image_sample.write(self.workdir.image_hashes)
            discard_unfinished(self.workdir.checkpoints)
        processes.barrier("workdir written")

    def _restore(self, checkpoints: Checkpoints) -> TrainState:
        logger.info("Resuming from step %d", self.step)
        return TrainState(**checkpoints.restore(self.step, self.program.state_shapes._asdict()))

    def _batches(self, stack: contextlib.ExitStack) -> Iterator[Batch]:
        """Gives the global batch of each remaining step. This host makes only the rows of its own devices."""
        config = self.config
        load_image = self._image_loader(list(self.data.sources.values()))
        builder: RowBuilder = self.data.rows(self.tokenizer, self.text_embedder, load_image)
        workers = worker_count(config, meshes.is_cpu(self.mesh))
        if workers > 1:
            recipe = RowRecipe.of(config, self.data, self.tokenizer, load_image)
            builder = stack.enter_context(RowWorkers(recipe, workers, self.data.skips))
        own_rows = meshes.local_rows(self.mesh, config.batch_size)
        steps = range(self.step, config.total_steps)
        local_batches = training_batches(builder, steps, config.batch_size, own_rows, workers)
        return map(self.program.global_batch, local_batches)

    def _image_loader(self, sources: Sequence[Source]) -> Callable[..., np.ndarray]:
        """Gives the function that loads a record's pixels, or else its features, which are all computed now."""
        if self.program.encoder_mode != "cached":
            return functools.partial(load_pixels, size=self.config.model.input_size)
        encoder_weights = meshes.to_host(under("encoder/", self.state.weights))
        cache = FeatureCache(cache_root(self.config.data.cache_dir), self.program.model, encoder_weights)
        for source in sources:
            cache.fill(source)
        return cache.load

    def _snapshot(self) -> SavedModel:
        return SavedModel(self.facts, meshes.to_host(self.state.weights), self.tokenizer, self.step)

    def _log(self, log: MetricLog, values: dict[str, float]) -> None:
        log.write(self.step, values)
        logger.info(progress_line(self.step, self.config.total_steps, values))

    def _log_size(self) -> None:
        logger.info(
            "Compiling: %s weights, %s trained, on %s (%s, %s)",
            _count_in_millions(self.state.weights),
            _count_in_millions(self.state.first_moments),
            " x ".join(f"{size} {axis}" for axis, size in self.mesh.shape.items()),
            jax.devices()[0].device_kind,
            self.program.model.compute.dtype,
        )

    def _report_skips(self, aloud: bool) -> None:
        """Writes `skipped.json`. With several processes, it has an entry for each."""
        by_process = processes.gather(self.data.skips.as_dict())
        if processes.is_lead():
            report = by_process[0] if len(by_process) == 1 else dict(enumerate(by_process))
            write_json(self.workdir.skipped, report)
        if aloud:
            self.data.skips.log()


def _count_in_millions(weights: Weights) -> str:
    count = sum(weight.size for weight in weights.values())
    return f"{count / 1e6:,.1f}M"
