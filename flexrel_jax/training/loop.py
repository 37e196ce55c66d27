"""Trains a config in a workdir, or carries on from its last checkpoint."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np

from flexrel_jax.config.schema import Config
from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.distributed import processes
from flexrel_jax.input_pipeline.batches import training_batches
from flexrel_jax.input_pipeline.formats.images import load_pixels
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import cache_root, write_json
from flexrel_jax.models.weights import Weights, under
from flexrel_jax.pretrained.text_models import load_text_embedder
from flexrel_jax.storage.checkpoints import Checkpoints, discard_unfinished
from flexrel_jax.storage.feature_cache import FeatureCache
from flexrel_jax.storage.saved_models import SavedModel
from flexrel_jax.storage.workdir import Workdir
from flexrel_jax.training.data import TrainingData
from flexrel_jax.training.metric_log import MetricLog
from flexrel_jax.training.optimizer import TrainState
from flexrel_jax.training.program import TrainProgram
from flexrel_jax.training.start import check_resumable, starting_weights
from flexrel_jax.training.step import Batch, Metrics
from flexrel_jax.training.throughput import Throughput, progress_line

logger = logging.getLogger(__name__)

Evaluate = Callable[[SavedModel], Mapping[str, Mapping[str, float]]]

_PROFILE_AFTER_STEPS, _PROFILED_STEPS = 2, 5


class Diverged(InputError):
    """The loss, the gradient or the weights are no longer finite."""


class Trainer:
    def __init__(self, config: Config, workdir: Workdir) -> None:
        self.config, self.workdir, self.step = config, workdir, workdir.latest_step()
        self.data = TrainingData(config)
        self.tokenizer = self.data.tokenizer(workdir)
        if self.step:
            check_resumable(workdir, config, self.tokenizer, self.data.describe())
        self.facts = self.data.model_facts(workdir)
        self.mesh = meshes.build_mesh(config.mesh, config.model, jax.devices())
        self.program = TrainProgram(config, self.mesh, self.data.relational)
        self.text_embedder = None
        if self.data.relational:
            name, size = config.relational.text_model, config.model.embedding_size
            self.text_embedder = load_text_embedder(name, size, self.program.model.compute)
        elif config.relational.weight:
            logger.warning("The data has no anonymous captions, so the relational head is not trained.")

    def run(self, evaluate: Evaluate | None = None, profile: bool = False) -> bool:
        """Returns False if SIGTERM ended the run early, after a save."""
        config, workdir = self.config, self.workdir
        loaded = {} if self.step else starting_weights(config, self.tokenizer, self.program.state_shapes.weights)
        processes.barrier("workdir read")
        if processes.is_lead():
            workdir.write_description(config, self.tokenizer, self.data.describe(), self.facts)
            discard_unfinished(workdir.checkpoints)
        processes.barrier("workdir written")

        with MetricLog(workdir, self.step, processes.is_lead()) as log:
            with Checkpoints(workdir.checkpoints, config.keep_checkpoints, config.keep_every_steps) as checkpoints:
                if self.step:
                    logger.info("Resuming from step %d", self.step)
                    self.state = TrainState(**checkpoints.restore(self.step, self.program.state_shapes._asdict()))
                else:
                    self.state = self.program.initial_state(loaded)
                del loaded
                if self.step < config.total_steps:
                    self._train(checkpoints, log, evaluate, profile)
            if evaluate and self.step == config.total_steps:
                log.write_scores(self.step, evaluate(self._snapshot()))
        return self.step == config.total_steps

    def _train(self, checkpoints: Checkpoints, log: MetricLog, evaluate: Evaluate | None, profile: bool) -> None:
        config, batches = self.config, self._batches()
        self._log_size()
        train_step = self.program.compile()
        text_weights = self.text_embedder.weights if self.text_embedder else {}
        text_weights = jax.tree.map(
            functools.partial(meshes.place, sharding=meshes.replicated(self.mesh)), text_weights
        )
        throughput = Throughput(self.program)
        trace_from = min(self.step + _PROFILE_AFTER_STEPS, config.total_steps - 1) if profile else math.inf
        unread: list[tuple[int, Metrics]] = []

        with processes.stop_requests() as stop_requested, contextlib.ExitStack() as trace:
            while self.step < config.total_steps:
                if self.step == trace_from:
                    trace.enter_context(jax.profiler.trace(self.workdir.tensorboard))
                with throughput.waiting_for_input():
                    batch = next(batches)
                self.state, metrics = train_step(self.state, text_weights, batch, np.int32(self.step))
                self.step += 1
                unread.append((self.step, metrics))

                last, stopping = self.step == config.total_steps, stop_requested(self.step)
                logs = last or self.step % config.log_steps == 0
                saves = last or stopping or self.step % config.ckpt_steps == 0
                evaluates = not (last or stopping) and config.eval_steps and self.step % config.eval_steps == 0
                # The newest step is read only when needed, so that the devices always have work queued.
                while len(unread) > (0 if logs or saves or evaluates else 1):
                    values = self._read(*unread.pop(0), throughput)
                if logs:
                    values |= throughput.report()
                    log.write(self.step, values)
                    logger.info(progress_line(self.step, config.total_steps, values))
                if saves:
                    checkpoints.save(self.step, self.state._asdict())
                    self._report_skips(aloud=last or stopping)
                if self.step == trace_from + _PROFILED_STEPS:
                    trace.close()
                if stopping:
                    return
                if evaluate and evaluates:
                    with throughput.paused():
                        log.write_scores(self.step, evaluate(self._snapshot()))

    def _read(self, step: int, metrics: Metrics, throughput: Throughput) -> dict[str, float]:
        values = {name: value.item() for name, value in jax.device_get(metrics).items()}
        throughput.count(values.pop("regions"), values.pop("queries"), values.pop("tokens"))
        if broken := [name for name in ("loss", "grad_norm", "weight_norm") if not math.isfinite(values[name])]:
            raise Diverged(
                f"Stopped at step {step}: {broken[0]} is {values[broken[0]]}. No checkpoint holds this step. "
                "Try a lower optimizer.learning_rate or more optimizer.warmup_steps."
            )
        return values

    def _batches(self) -> Iterator[Batch]:
        config = self.config
        load_image: Callable[[Record], np.ndarray] = functools.partial(load_pixels, size=config.model.input_size)
        if self.program.encoder_mode == "cached":
            encoder = meshes.to_host(under("encoder/", self.state.weights))
            cache = FeatureCache(cache_root(config.data.cache_dir), self.program.model, encoder)
            for source in self.data.sources.values():
                cache.fill(source)
            load_image = cache.load

        def to_devices(rows: np.ndarray) -> jax.Array:
            shape = (config.batch_size, *rows.shape[1:])
            return jax.make_array_from_process_local_data(meshes.by_batch(self.mesh), rows, shape)

        rows = self.data.rows(self.tokenizer, self.text_embedder, load_image)
        steps, mine = range(self.step, config.total_steps), meshes.local_rows(self.mesh, config.batch_size)
        return (jax.tree.map(to_devices, batch) for batch in training_batches(rows, steps, config.batch_size, mine))

    def _snapshot(self) -> SavedModel:
        return SavedModel(self.facts, meshes.to_host(self.state.weights), self.tokenizer, self.step)

    def _log_size(self) -> None:
        def millions(weights: Weights) -> str:
            return f"{sum(weight.size for weight in weights.values()) / 1e6:,.1f}M"

        mesh = " x ".join(f"{size} {axis}" for axis, size in self.mesh.shape.items())
        device = f"{jax.devices()[0].device_kind}, {self.program.model.compute.dtype}"
        sizes = millions(self.state.weights), millions(self.state.first_moments)
        logger.info("Compiling: %s weights, %s trained, on %s (%s)", *sizes, mesh, device)

    def _report_skips(self, aloud: bool) -> None:
        by_process = processes.gather(self.data.skips.as_dict())
        if processes.is_lead():
            write_json(self.workdir.skipped, by_process[0] if len(by_process) == 1 else dict(enumerate(by_process)))
        if aloud:
            self.data.skips.log()
