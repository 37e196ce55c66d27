"""Tries a config on the devices and hosts that are here, with random weights and no dataset."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from etils import epath

from flexrel_jax.config.schema import Config
from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.distributed import processes
from flexrel_jax.inference import programs
from flexrel_jax.models.weights import Weights, variables
from flexrel_jax.preflight import comparisons, stand_ins
from flexrel_jax.preflight.evaluation_calls import EvaluationCalls
from flexrel_jax.preflight.findings import Finding, Report, Speed, as_all_hosts_find
from flexrel_jax.preflight.saving import try_saving
from flexrel_jax.storage.workdir import library_versions
from flexrel_jax.training import flops
from flexrel_jax.training.optimizer import TrainState
from flexrel_jax.training.program import TrainProgram

logger = logging.getLogger(__name__)

# The largest relative errors that rounding explains.
_TOLERANCES = {
    "float32": {"loss": 1e-4, "gradients": 2e-3, "decoding": 2e-3, "embedding": 2e-3},
    "bfloat16": {"loss": 1e-2, "gradients": 0.12, "decoding": 0.08, "embedding": 0.06},
}
_MOST_ROWS_PER_ACCELERATOR = 64  # in one microbatch
_MOST_ROWS_PER_CPU = 4
_TIMED_SECONDS = 5
_MOST_TIMED_STEPS = 20


def check(config: Config, workdir: epath.Path) -> Report:
    """Runs every check. All processes of a job must call this, and they get the same verdict."""
    return _Checker(config, workdir).run()


class _Checker:
    _state: TrainState  # once a step has run
    _weights: Weights  # as they started, on the host

    def __init__(self, config: Config, workdir: epath.Path) -> None:
        self._workdir = workdir
        self._mesh = meshes.build_mesh(config.mesh, config.model, jax.devices())
        self._program = TrainProgram(_cut_to_size(config, self._mesh), self._mesh, config.relational.weight > 0)
        self._full_batch_size = config.batch_size
        self._calls = EvaluationCalls(config, meshes.local_mesh())
        self._speed: Speed | None = None

    def run(self) -> Report:
        microbatches = f"--config.microbatches={2 * self._program.config.microbatches}"
        findings = self._attempt("train step", self._training, [microbatches, "--config.compute.remat=full"])
        if self._speed:
            findings += self._attempt("save and restore", self._saving, ["another --workdir"], on_fast_path=False)
            del self._state  # the plain path needs its room
        if hasattr(self, "_weights"):
            findings += self._attempt("inference", self._inference, ["a lower --config.model.image_size"])
            findings += self._attempt("largest evaluation", self._evaluation, ["--config.eval.images_per_device=1"])
        compute = self._program.model.compute
        return Report(
            passed=all(finding.passed for finding in findings),
            device_kind=jax.devices()[0].device_kind,
            devices=jax.device_count(),
            processes=jax.process_count(),
            mesh=dict(self._mesh.shape),
            dtype=compute.dtype,
            attention_kernel=compute.attention_kernel,
            batch_size=self._program.config.batch_size,
            config_batch_size=self._full_batch_size,
            checks=findings,
            speed=self._speed,
            versions=library_versions(),
        )

    def _attempt(
        self, name: str, work: Callable[[], Iterator[Finding]], advice: list[str], on_fast_path: bool = True
    ) -> list[Finding]:
        """Runs some checks, and makes a finding of any error.

        Args:
            name: Names the work, and the finding if it fails.
            work: Yields the findings.
            advice: What avoids a lack of memory, or any error if the work is not `on_fast_path`.
            on_fast_path: Whether another error may come from the precision, the kernel or the mesh.
        """
        logger.info("Checking: %s", name)
        findings: list[Finding] = []
        try:
            findings.extend(work())
        except Exception as error:  # the compiler, its kernels and storage raise many types
            reason = str(error).strip().partition("\n")[0]
            if on_fast_path and "RESOURCE_EXHAUSTED" not in str(error):
                advice = self._plainer_settings()
            findings.append(Finding(name, passed=False, detail=f"{type(error).__name__}: {reason}", advice=advice))
        return as_all_hosts_find(findings)

    def _training(self) -> Iterator[Finding]:
        program = self._program
        self._weights = meshes.to_host(program.initial_state({}).weights)
        text_weights = stand_ins.random_text_weights(program)
        rows = stand_ins.random_rows(program, comparisons.distinct_row_count(program.config.batch_size))
        expected = comparisons.plain_step(program, self._weights, text_weights, rows)

        train_step = program.compile()
        batch = program.global_batch(
            comparisons.repeated(rows, meshes.local_rows(self._mesh, program.config.batch_size))
        )
        placed_text_weights = meshes.replicate(text_weights, self._mesh)
        processes.barrier("compiled")
        self._state = program.initial_state(self._weights)

        def step(number: int) -> dict[str, Any]:
            self._state, metrics = train_step(self._state, placed_text_weights, batch, np.int32(number))
            return metrics

        metrics = step(0)
        found = comparisons.read_first_step(program, self._state, metrics)
        yield self._compared("loss", comparisons.relative_error(found.loss, expected.loss))
        yield self._compared("gradients", comparisons.gradient_error(found.gradients, expected.gradients))
        self._speed = self._time(step)

    def _time(self, step: Callable[[int], dict[str, Any]]) -> Speed:
        def seconds_per_step(steps: int) -> float:
            processes.barrier("timing")
            start = time.perf_counter()
            jax.block_until_ready([step(1) for _ in range(steps)])
            return max(processes.gather((time.perf_counter() - start) / steps))

        seconds = seconds_per_step(min(_MOST_TIMED_STEPS, math.ceil(_TIMED_SECONDS / seconds_per_step(1))))
        utilisation = flops.utilisation(self._program.full_batch_flops() / seconds, self._program.model.compute.dtype)
        return Speed(seconds, self._program.config.batch_size / seconds, utilisation)

    def _saving(self) -> Iterator[Finding]:
        yield try_saving(self._workdir, self._state, self._program.state_shapes)

    def _inference(self) -> Iterator[Finding]:
        expected = comparisons.plain_inference(self._calls.model, self._weights)
        found = comparisons.inference(self._calls.model, self._weights, meshes.local_mesh())
        for name, by_device, (plain,) in zip(("decoding", "embedding"), found, expected, strict=True):
            yield self._compared(name, float(np.max([comparisons.relative_error(one, plain) for one in by_device])))

    def _evaluation(self) -> Iterator[Finding]:
        calls = self._calls
        weights = jax.device_put(variables(self._weights), meshes.replicated(calls.mesh))
        image = stand_ins.random_pixels(calls.model.config.input_size, np.random.default_rng(0))
        pixels = jax.device_put(np.stack([image] * calls.images), meshes.by_batch(calls.mesh))
        not_finite = []
        with meshes.tracing_for(calls.mesh):
            scene = programs.scene_of_pixels(calls.model, weights, pixels)
            for name, call in calls.by_name.items():
                batch = jax.device_put(call.batch, meshes.by_batch(calls.mesh))
                outputs = jax.device_get(call.program(calls.model, weights, scene, batch, **call.options))
                if not all(np.isfinite(array).all() for array in jax.tree.leaves(outputs)):
                    not_finite.append(name)
        if not_finite:
            raise FloatingPointError(f"the results of {', '.join(not_finite)} are not finite")
        yield Finding("largest evaluation", passed=True, detail=f"{calls.images} images at once on each host")

    def _compared(self, name: str, error: float) -> Finding:
        tolerance = _TOLERANCES[self._program.model.compute.dtype][name]
        passed = error <= tolerance
        detail = f"differs from plain float32 by {error:.1e} of its size; the limit is {tolerance:.1e}"
        return Finding(name, passed, detail, advice=[] if passed else self._plainer_settings())

    def _plainer_settings(self) -> list[str]:
        """Lists the settings that each give up one part of the fast path, with the likeliest culprit first."""
        compute = self._program.model.compute
        settings = []
        if compute.attention_kernel != "xla":
            settings.append("--config.compute.attention_kernel=xla")
        if compute.dtype != "float32":
            settings.append("--config.compute.dtype=float32")
        if self._mesh.size > self._mesh.shape["replica"]:
            settings.append("--config.mesh.replica=0 --config.mesh.fsdp=1 --config.mesh.tensor=1")
        if self._program.config.microbatches > 1:
            settings.append("--config.microbatches=1")
        return [*settings, f"--config.compute.scan={not compute.scan}"]


def _cut_to_size(config: Config, mesh: jax.sharding.Mesh) -> Config:
    """Lowers a batch that is meant for far more devices than are here, so that the check still takes minutes."""
    rows_per_device = _MOST_ROWS_PER_CPU if meshes.is_cpu(mesh) else _MOST_ROWS_PER_ACCELERATOR
    most_rows = rows_per_device * config.microbatches * meshes.batch_shards(mesh)
    return dataclasses.replace(config, batch_size=min(config.batch_size, most_rows))
