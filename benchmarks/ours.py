"""FlexRel's own train step and decoder, on random data."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workloads import DECODED_TOKENS, REGION_TOKENS, Case
from flexrel_jax.inference import decoding
from flexrel_jax.input_pipeline import vocabulary
from flexrel_jax.input_pipeline.packing import Row, RowLayout
from flexrel_jax.models.config import ComputeConfig, ModelConfig
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.weights import Weights, describe_weights, variables
from flexrel_jax.training.optimizer import Optimizer, TrainState, warmup_cosine
from flexrel_jax.training.step import Objective, train_step

OutOfMemory = jax.errors.JaxRuntimeError


def _random_weights(model: FlexRel) -> Weights:
    rng = np.random.default_rng(0)
    shapes = {name: weight.value.shape for name, weight in describe_weights(model).items()}
    return {n: jnp.asarray(0.02 * rng.standard_normal(s, np.float32) + n.endswith("scale")) for n, s in shapes.items()}


def _batch(config: ModelConfig, regions: int, images: int) -> Row[jax.Array]:
    rng, size, count = np.random.default_rng(0), config.input_size, regions * REGION_TOKENS
    layout = RowLayout(regions, REGION_TOKENS, count, 0, 1, packed=config.attention == "shared")
    row, shape = layout.empty_row(rng.integers(256, size=(size, size, 3), dtype=np.uint8)), layout.token_shape
    row.segments[:], row.positions[:] = (x.reshape(shape) for x in np.divmod(np.arange(count), REGION_TOKENS))
    row.targets[:] = rng.integers(vocabulary.FIRST_PIECE, config.vocab_size, shape)
    row.tokens[:] = np.where(row.positions == 0, vocabulary.BOX, np.roll(row.targets, 1))
    return jax.tree.map(lambda x: jnp.asarray(np.stack([x] * images)), row)


def build(config: ModelConfig, case: Case, images: int) -> Callable[[], object]:
    on_cpu = jax.default_backend() == "cpu"
    # Unrolled layers train faster, but on a CPU there is time to compile them only for the main side.
    scan = on_cpu and not (case.trains and config.attention == "shared")
    compute = ComputeConfig(scan=scan, remat="none").resolve(jax.default_backend(), 0 if on_cpu else 8)
    model = FlexRel(config, compute)
    weights, batch = _random_weights(model), _batch(config, case.regions, images)
    return _training(model, weights, batch) if case.trains else _decoding(model, weights, batch)


def _training(model: FlexRel, weights: Weights, batch: Row[jax.Array]) -> Callable[[], object]:
    optimizer = Optimizer(warmup_cosine(1e-4, 1, 10**6), dict.fromkeys(weights, 1.0), dict.fromkeys(weights, 0.05))
    objective = Objective(model, None, longest_segment=REGION_TOKENS)
    step = jax.jit(functools.partial(train_step, objective, optimizer), donate_argnums=0)
    state = TrainState(weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)))

    def run() -> float:
        nonlocal state
        state, metrics = jax.block_until_ready(step(state, {}, batch, np.int32(1)))
        return float(metrics["loss"])

    return run


def _decoding(model: FlexRel, weights: Weights, batch: Row[jax.Array]) -> Callable[[], object]:
    weights = variables({name: weight.astype(model.compute.dtype) for name, weight in weights.items()})
    pieces = jnp.arange(model.config.vocab_size) >= vocabulary.FIRST_PIECE
    # LENGTH-64 and an exact length keep every caption going to the last step, as the peer's do.
    forced = jnp.array([[vocabulary.length_token(vocabulary.MAX_WORDS)] + [decoding.FREE] * DECODED_TOKENS])
    prompts = decoding.Prompts(forced, jnp.ones((1, vocabulary.MAX_WORDS), bool))

    @jax.jit
    def decode(weights: Any, batch: Row[jax.Array], prompts: decoding.Prompts, kinds: decoding.TokenKinds) -> jax.Array:
        bound = model.bind(weights)
        context = bound.context(bound.scene(batch.image), batch.boxes, batch.styles)
        return decoding.decode(bound, context, prompts, kinds, None, exact=True).tokens

    return lambda: np.asarray(decode(weights, batch, prompts, decoding.TokenKinds(pieces, pieces, ~pieces & pieces)))


def matrix_product(size: int) -> Callable[[], object]:
    matrix = jax.random.normal(
        jax.random.key(0), (size, size), "float32" if jax.default_backend() == "cpu" else "bfloat16"
    )
    square = jax.jit(lambda x: x @ x)
    return lambda: square(matrix).block_until_ready()


def device() -> tuple[str, int | None]:
    """Its name, and on a GPU the most memory used so far."""
    own = jax.devices()[0]
    return own.device_kind, (own.memory_stats() or {}).get("peak_bytes_in_use")
