"""Compiles a config's train step for a TPU slice that is not there, and reports what it would take."""

import dataclasses
import importlib.util
import math
import re
from collections import Counter
from typing import Any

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
_MEMORY_NEEDED = re.compile(r"(?:Used|temporaries \(|size=)\s*([\d.]+)([MGT]?)")
_SECONDS_A_DAY = 86_400


@dataclasses.dataclass(frozen=True)
class Plan:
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


def slice_devices(topology: str, slices: int) -> list[Any]:
    if importlib.util.find_spec("libtpu") is None:
        raise InputError("Planning needs the TPU compiler. In the FlexRel folder, run: pip install '.[tpu]'")
    try:
        more: dict[str, Any] = {"num_slices": slices} if slices > 1 else {}
        return topologies.get_topology_desc(topology, "tpu", **more).devices
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"'{topology}' is not a TPU slice such as v5e:16x16 or v5p:4x4x4: {reason}") from error


def plan(config: Config, topology: str, devices: list[Any], utilisation: float) -> Plan:
    """Takes every row to be full, and the data to have anonymous captions if the relational loss has a weight."""
    kind, mesh = devices[0].device_kind, meshes.build_mesh(config.mesh, config.model, devices)
    program = TrainProgram(config, mesh, relational=config.relational.weight > 0)
    limit = next((int(size * 2**30) for name, size in _USABLE_MEMORY.items() if kind.startswith(name)), None)
    fits, memory, collectives = _compile(program)

    state = jax.tree.leaves(program.state_shapes)
    state_bytes = sum(math.prod(array.sharding.shard_shape(array.shape)) * array.dtype.itemsize for array in state)
    layout, queries = config.row_layout, config.relational.queries if config.relational.weight else 0
    tokens = min(layout.token_budget, math.prod(layout.token_shape))
    step_flops = program.step_flops(config.batch_size * (layout.max_regions + queries), config.batch_size * tokens)
    peak = flops.published_peak_flops(kind)
    return Plan(
        topology=topology,
        devices=len(devices),
        mesh=dict(mesh.shape),
        batch_size=config.batch_size,
        fits=fits,
        memory_bytes_per_device=memory,
        memory_limit_bytes=limit,
        state_bytes_per_device=state_bytes,
        state_bytes_replicated=sum(array.size * array.dtype.itemsize for array in state),
        collectives=collectives,
        flops_per_step=step_flops,
        utilisation=utilisation,
        days=peak and config.total_steps * step_flops / (peak * len(devices) * utilisation) / _SECONDS_A_DAY,
        advice=[] if fits else _advice(program, memory, limit, state_bytes),
    )


def _compile(program: TrainProgram) -> tuple[bool, int | None, dict[str, int]]:
    """The compiler itself decides whether the step fits."""
    try:
        compiled = program.compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        needed = _MEMORY_NEEDED.search(str(error))
        return False, int(float(needed[1]) * 1024 ** " KMGT".index(needed[2] or " ")) if needed else None, {}
    memory: Any = compiled.memory_analysis()
    return True, memory.peak_memory_in_bytes, dict(Counter(_COLLECTIVE.findall(compiled.as_text() or "")))


def _advice(program: TrainProgram, memory: int | None, limit: int | None, state_bytes: int) -> list[str]:
    config, mesh, advice = program.config, program.mesh, []
    rows = config.batch_size // meshes.batch_shards(mesh)
    # Activations shrink with the microbatch. The state, and a summed gradient a third of its size, do not.
    room = limit - 4 * state_bytes / 3 if limit else 0
    excess = memory / room if memory and room > 0 else 2
    if enough := [count for count in range(math.ceil(config.microbatches * excess), rows + 1) if rows % count == 0]:
        advice.append(f"--config.microbatches={enough[0]} gives the same gradient with fewer rows in memory at once")
    if config.compute.remat != "full":
        advice.append("--config.compute.remat=full recomputes activations in place of keeping them")
    if limit and state_bytes > limit / 4 and mesh.shape["replica"] > 1:
        advice.append(f"--config.mesh.fsdp={2 * mesh.shape['fsdp']} halves the weights and optimizer state on a chip")
    return [*advice, "a larger slice, or a lower --config.batch_size"]
