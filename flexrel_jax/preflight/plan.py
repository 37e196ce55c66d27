"""Reports what a config would take on hardware that is not here: memory, communication, time and epochs."""

import dataclasses
import logging
import math

import jax

from flexrel_jax.config.schema import Config
from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.input_pipeline.support.bucket_errors import reaching_buckets
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.preflight.evaluation_calls import EvaluationCalls
from flexrel_jax.preflight.memory_needs import Needs, bytes_per_device, evaluation_needs, training_needs
from flexrel_jax.preflight.slices import Hardware
from flexrel_jax.training import flops
from flexrel_jax.training.data import TrainingData
from flexrel_jax.training.program import TrainProgram

logger = logging.getLogger(__name__)

_SECONDS_A_DAY = 86_400


@dataclasses.dataclass(frozen=True)
class Plan:
    """What `flexrel plan` reports. The fields' names are the keys of its JSON."""

    topology: str
    devices: int
    mesh: dict[str, int]
    batch_size: int
    fits: bool
    memory_is_estimated: bool  # from shapes, with no compiler; `fits` is then an estimate too
    memory_bytes_per_device: int | None  # of the train step; None if the compiler refused without a figure
    evaluation_bytes_per_device: int | None  # of its largest call, with the weights
    memory_limit_bytes: int | None
    state_bytes_per_device: int  # weights and Adam's moments
    state_bytes_replicated: int
    collectives: dict[str, int]  # operations in the program; one in a scanned layer counts once
    flops_per_step: float
    utilisation: float
    days: float | None
    epochs: dict[str, float | None]  # by source; None if the data is not here
    advice: list[str]


def plan(config: Config, hardware: Hardware, utilisation: float) -> Plan:
    """Plans a run whose rows are all full, and whose data has anonymous captions if the relational loss has a weight.

    `utilisation` is the share of the devices' peak FLOPs that the run is assumed to reach.
    """
    mesh = hardware.mesh
    limit = hardware.memory_limit
    program = TrainProgram(config, mesh, relational=config.relational.weight > 0)
    state_bytes = bytes_per_device(program.state_shapes)
    training = training_needs(program)
    advice = [] if _fits(training, limit) else _advice(program, training.memory_bytes, limit, state_bytes)

    evaluation_bytes = None
    if config.eval.tasks or config.eval.extra_tasks:
        evaluation = evaluation_needs(EvaluationCalls(config, hardware.host_mesh))
        evaluation_bytes = evaluation.memory_bytes
        if not _fits(evaluation, limit and limit - state_bytes):  # a run keeps its state while it evaluates
            advice.append(
                "--config.eval.images_per_device=1, or '--config.eval.tasks=()' and `flexrel eval` afterwards"
            )

    step_flops = program.full_batch_flops()
    days = None
    if peak_flops := flops.published_peak_flops(hardware.device_kind):
        flops_per_second = peak_flops * mesh.size * utilisation
        days = config.total_steps * step_flops / flops_per_second / _SECONDS_A_DAY

    return Plan(
        topology=hardware.name,
        devices=mesh.size,
        mesh=dict(mesh.shape),
        batch_size=config.batch_size,
        fits=not advice,
        memory_is_estimated=isinstance(mesh, jax.sharding.AbstractMesh),
        memory_bytes_per_device=training.memory_bytes,
        evaluation_bytes_per_device=evaluation_bytes,
        memory_limit_bytes=limit,
        state_bytes_per_device=state_bytes,
        state_bytes_replicated=sum(
            array.size * array.dtype.itemsize for array in jax.tree.leaves(program.state_shapes)
        ),
        collectives=training.collectives,
        flops_per_step=step_flops,
        utilisation=utilisation,
        days=days,
        epochs=_epochs(config),
        advice=advice,
    )


def _fits(needs: Needs, limit: int | None) -> bool:
    return not needs.refused and (limit is None or (needs.memory_bytes or 0) <= limit)


def _epochs(config: Config) -> dict[str, float | None]:
    """Counts the passes over each source. A plan needs no data, so without it they are unknown."""
    try:
        with reaching_buckets():
            data = TrainingData(config)
    except (InputError, OSError) as error:
        logger.info("The epochs are not counted: %s", error)
        return dict.fromkeys(config.data.train)
    data.warn_of_many_epochs()
    return {**data.epochs()}


def _advice(program: TrainProgram, memory: int | None, limit: int | None, state_bytes: int) -> list[str]:
    """Lists the changes that would make a step fit, the most harmless first."""
    advice = []
    microbatches = _microbatches_that_fit(program, memory, limit, state_bytes)
    if microbatches:
        advice.append(f"--config.microbatches={microbatches} gives the same gradient with fewer rows in memory at once")
    if program.config.compute.remat != "full":
        advice.append("--config.compute.remat=full recomputes activations in place of keeping them")
    axes = program.mesh.shape
    if limit and state_bytes > limit / 4 and axes["replica"] > 1:
        advice.append(f"--config.mesh.fsdp={2 * axes['fsdp']} halves the weights and optimizer state on a chip")
    advice.append("a larger slice, or a lower --config.batch_size")
    return advice


def _microbatches_that_fit(
    program: TrainProgram, memory: int | None, limit: int | None, state_bytes: int
) -> int | None:
    """Estimates the fewest microbatches that fit and that divide a device's rows. With no sizes, it doubles them."""
    # Activations shrink with the microbatch. The state, and a summed gradient a third of its size, do not.
    room = limit - 4 * state_bytes / 3 if limit else 0
    times_too_large = memory / room if memory and room > 0 else 2
    fewest = math.ceil(program.config.microbatches * times_too_large)
    rows_per_device = program.config.batch_size // meshes.batch_shards(program.mesh)
    for count in range(fewest, rows_per_device + 1):
        if rows_per_device % count == 0:
            return count
    return None
