"""How much memory a config's programs need on a device: by the compiler, or else by an estimate from shapes."""

import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.models.memory import ModelMemory
from flexrel_jax.preflight.evaluation_calls import EvaluationCalls
from flexrel_jax.training.program import TrainProgram

_COLLECTIVE = re.compile(r" (all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)(?:-start)?\(")
_MEMORY_NEEDED = re.compile(r"(?:Used|temporaries \(|size=)\s*(?P<amount>[\d.]+)(?P<unit>[MGT]?)")
_BYTES_IN_UNIT = {"": 1, "M": 2**20, "G": 2**30, "T": 2**40}


class Needs(NamedTuple):
    """What a program needs of each device."""

    memory_bytes: int | None  # None if the compiler refused without a figure
    refused: bool = False
    collectives: dict[str, int] = {}


def training_needs(program: TrainProgram) -> Needs:
    if isinstance(program.mesh, jax.sharding.AbstractMesh):
        return Needs(_estimate_training(program))
    return _ask_the_compiler(program.compile)


def evaluation_needs(calls: EvaluationCalls) -> Needs:
    """Gives the needs of the call that takes the most memory."""
    if isinstance(calls.mesh, jax.sharding.AbstractMesh):
        return Needs(calls.estimated_bytes())
    by_call = [_ask_the_compiler(traced.lower().compile) for traced in calls.trace().values()]
    return max(by_call, key=lambda needs: (needs.refused, needs.memory_bytes or 0))


def bytes_per_device(arrays: Any) -> int:
    """Adds up one device's parts of some sharded arrays."""
    leaves = jax.tree.leaves(arrays)
    return sum(math.prod(array.sharding.shard_shape(array.shape)) * array.dtype.itemsize for array in leaves)


def _ask_the_compiler(compile_program: Callable[[], jax.stages.Compiled]) -> Needs:
    try:
        compiled = compile_program()
    except jax.errors.JaxRuntimeError as error:
        if error.error_code_string != "RESOURCE_EXHAUSTED":
            raise
        return Needs(_bytes_needed(str(error)), refused=True)
    analysis: Any = compiled.memory_analysis()
    # A CPU's peak leaves out the temporary buffers.
    memory = max(analysis.peak_memory_in_bytes, analysis.argument_size_in_bytes + analysis.temp_size_in_bytes)
    return Needs(memory, collectives=dict(Counter(_COLLECTIVE.findall(compiled.as_text() or ""))))


def _bytes_needed(refusal: str) -> int | None:
    """Finds the size in the compiler's refusal, which is the only place that has it."""
    size = _MEMORY_NEEDED.search(refusal)
    if size is None:
        return None
    return int(float(size["amount"]) * _BYTES_IN_UNIT[size["unit"]])


def _estimate_training(program: TrainProgram) -> int:
    layout = program.layout
    memory = ModelMemory(program.model.config, program.model.compute)
    row = memory.training(layout.slots, math.prod(layout.token_shape), program.encoder_mode == "trained")
    rows_at_once = program.config.batch_size // meshes.batch_shards(program.mesh) // program.config.microbatches
    gradients = program.state_shapes.first_moments
    return bytes_per_device((program.state_shapes, gradients, program.batch_shapes)) + rows_at_once * row
