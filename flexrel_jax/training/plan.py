"""Compiles a config's train step for a TPU slice that is not there, and reports what it would take."""

import dataclasses
import importlib.util
import math
import re
from collections import Counter
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from flexrel_jax.config.schema import Config
from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.training import flops
from flexrel_jax.training.program import TrainProgram

# GiB that a program may use on a chip, by the start of JAX's `device_kind`. The first match decides.
_USABLE_MEMORY = {"TPU v4": 30.75, "TPU v5 lite": 15.75, "TPU v5": 95.74, "TPU v6 lite": 31.25}
_COLLECTIVE = re.compile(r" (all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)(?:-start)?\(")
_MEMORY_NEEDED = re.compile(r"(?:Used|temporaries \(|size=)\s*(?P<amount>[\d.]+)(?P<unit>[MGT]?)")
_BYTES_IN_UNIT = {"": 1, "M": 2**20, "G": 2**30, "T": 2**40}
_SECONDS_A_DAY = 86_400


@dataclasses.dataclass(frozen=True)
class Plan:
    """What `flexrel plan` reports. The fields' names are the keys of its JSON."""

    topology: str
    devices: int
    mesh: dict[str, int]
    batch_size: int
    fits: bool
    memory_bytes_per_device: int | None  # None if the compiler refused without a figure
    memory_limit_bytes: int | None
    state_bytes_per_device: int  # weights and Adam's moments
    state_bytes_replicated: int
    collectives: dict[str, int]  # operations in the program; one in a scanned layer counts once
    flops_per_step: float
    utilisation: float
    days: float | None
    advice: list[str]


class _Compilation(NamedTuple):
    """What the compiler says of a train step."""

    fits: bool
    memory_bytes: int | None
    collectives: dict[str, int]


def slice_devices(topology: str, slices: int) -> list[Any]:
    """Describes the chips of a TPU slice such as "v5e:16x16". They can be compiled for, but run nothing."""
    if importlib.util.find_spec("libtpu") is None:
        raise InputError("Planning needs the TPU compiler. In the FlexRel folder, run: pip install '.[tpu]'")
    multislice: dict[str, Any] = {"num_slices": slices} if slices > 1 else {}
    try:
        return topologies.get_topology_desc(topology, "tpu", **multislice).devices
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"'{topology}' is not a TPU slice such as v5e:16x16 or v5p:4x4x4: {reason}") from error


def plan(config: Config, topology: str, devices: list[Any], utilisation: float) -> Plan:
    """Reports the memory, communication and time that a config would take on some devices.

    It takes every row to be full, and the data to have anonymous captions if the relational loss has a weight.

    Args:
        config: The run to plan.
        topology: The devices' name, for the report.
        devices: Real devices, or those of `slice_devices`.
        utilisation: The share of the devices' peak FLOPs that the run is assumed to reach.
    """
    device_kind = devices[0].device_kind
    mesh = meshes.build_mesh(config.mesh, config.model, devices)
    program = TrainProgram(config, mesh, relational=config.relational.weight > 0)
    compilation = _compile(program)
    memory_limit = _usable_memory_bytes(device_kind)
    state = jax.tree.leaves(program.state_shapes)
    state_bytes = sum(map(_bytes_per_device, state))

    step_flops = _flops_of_a_full_batch(program)
    peak_flops = flops.published_peak_flops(device_kind)
    days = None
    if peak_flops:
        flops_per_second = peak_flops * len(devices) * utilisation
        days = config.total_steps * step_flops / flops_per_second / _SECONDS_A_DAY

    return Plan(
        topology=topology,
        devices=len(devices),
        mesh=dict(mesh.shape),
        batch_size=config.batch_size,
        fits=compilation.fits,
        memory_bytes_per_device=compilation.memory_bytes,
        memory_limit_bytes=memory_limit,
        state_bytes_per_device=state_bytes,
        state_bytes_replicated=sum(array.size * array.dtype.itemsize for array in state),
        collectives=compilation.collectives,
        flops_per_step=step_flops,
        utilisation=utilisation,
        days=days,
        advice=[] if compilation.fits else _advice(program, compilation.memory_bytes, memory_limit, state_bytes),
    )


def _compile(program: TrainProgram) -> _Compilation:
    """Lets the compiler itself decide whether the step fits."""
    try:
        compiled = program.compile()
    except jax.errors.JaxRuntimeError as error:
        if error.error_code_string != "RESOURCE_EXHAUSTED":
            raise
        return _Compilation(fits=False, memory_bytes=_bytes_needed(str(error)), collectives={})
    analysis: Any = compiled.memory_analysis()
    collectives = Counter(_COLLECTIVE.findall(compiled.as_text() or ""))
    return _Compilation(fits=True, memory_bytes=analysis.peak_memory_in_bytes, collectives=dict(collectives))


def _bytes_needed(refusal: str) -> int | None:
    """Finds the size in the compiler's refusal, which is the only place that has it."""
    size = _MEMORY_NEEDED.search(refusal)
    if size is None:
        return None
    return int(float(size["amount"]) * _BYTES_IN_UNIT[size["unit"]])


def _usable_memory_bytes(device_kind: str) -> int | None:
    for name, gibibytes in _USABLE_MEMORY.items():
        if device_kind.startswith(name):
            return int(gibibytes * 2**30)
    return None


def _bytes_per_device(array: jax.ShapeDtypeStruct) -> int:
    return math.prod(array.sharding.shard_shape(array.shape)) * array.dtype.itemsize


def _flops_of_a_full_batch(program: TrainProgram) -> float:
    config = program.config
    layout = program.layout
    queries = config.relational.queries if config.relational.weight else 0
    segments_per_row = layout.max_regions + queries
    tokens_per_row = min(layout.token_budget, math.prod(layout.token_shape))
    return program.step_flops(config.batch_size * segments_per_row, config.batch_size * tokens_per_row)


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
