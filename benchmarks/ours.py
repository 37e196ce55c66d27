"""FlexRel's own train step and decoder, on random data."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workloads import DECODED_TOKENS, REGION_TOKENS, Case
from flexrel_jax.inference import decoding
from flexrel_jax.input_pipeline.rows import Row, RowLayout
from flexrel_jax.input_pipeline.vocabulary import MAX_WORDS, SPECIAL_TOKEN_COUNT, SpecialTokens, TokenKinds
from flexrel_jax.models.config import ComputeConfig, ModelConfig
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.prefixes import attention_mode
from flexrel_jax.models.weights import Weights, describe_weights, variables
from flexrel_jax.training.optimizer import Optimizer, TrainState, warmup_cosine
from flexrel_jax.training.step import Objective, train_step

OutOfMemory = jax.errors.JaxRuntimeError
_SPECIAL = SpecialTokens.starting_at(0)


def _random_weights(model: FlexRel) -> Weights:
    rng = np.random.default_rng(0)
    weights = {}
    for name, described in describe_weights(model).items():
        mean = 1.0 if name.endswith("scale") else 0.0
        weights[name] = jnp.asarray(mean + 0.02 * rng.standard_normal(described.value.shape, np.float32))
    return weights


def _batch(config: ModelConfig, regions: int, images: int) -> Row[jax.Array]:
    """Rows with no padding, in which every region has `REGION_TOKENS` random tokens."""
    rng = np.random.default_rng(0)
    token_count = regions * REGION_TOKENS
    layout = RowLayout(
        max_regions=regions,
        max_region_tokens=REGION_TOKENS,
        token_budget=token_count,
        queries=0,
        query_text_tokens=1,
        packed=attention_mode(config).packs_segments,
    )
    row = layout.empty_row(rng.integers(256, size=(config.input_size, config.input_size, 3), dtype=np.uint8))
    row.text.slots.flat[:] = np.arange(token_count) // REGION_TOKENS
    row.text.positions.flat[:] = np.arange(token_count) % REGION_TOKENS
    row.targets[:] = rng.integers(SPECIAL_TOKEN_COUNT, config.vocab_size, layout.token_shape)
    row.text.tokens[:] = np.where(row.text.positions == 0, _SPECIAL.box, np.roll(row.targets, 1))
    return jax.tree.map(lambda array: jnp.asarray(np.stack([array] * images)), row)


def build(config: ModelConfig, case: Case, images: int) -> Callable[[], object]:
    """A function that does the case's work once, and returns when the device has finished."""
    on_cpu = jax.default_backend() == "cpu"
    # Unrolled layers train faster, but on a CPU there is time to compile them only for the main side.
    scan = on_cpu and not (case.trains and attention_mode(config).packs_segments)
    compute = ComputeConfig(scan=scan, remat="none").resolve(jax.default_backend(), 0 if on_cpu else 8)
    model = FlexRel(config, compute)
    weights = _random_weights(model)
    batch = _batch(config, case.regions, images)
    return _training(model, weights, batch) if case.trains else _decoding(model, weights, batch)


def _training(model: FlexRel, weights: Weights, batch: Row[jax.Array]) -> Callable[[], object]:
    optimizer = Optimizer(warmup_cosine(1e-4, 1, 10**6), dict.fromkeys(weights, 1.0), dict.fromkeys(weights, 0.05))
    step = jax.jit(functools.partial(train_step, Objective(model, text_embedder=None), optimizer), donate_argnums=0)
    state = TrainState(weights, jax.tree.map(jnp.zeros_like, weights), jax.tree.map(jnp.zeros_like, weights))

    def run() -> float:
        nonlocal state
        state, metrics = jax.block_until_ready(step(state, {}, batch, np.int32(1)))
        return float(metrics["loss"])

    return run


def _decoding(model: FlexRel, weights: Weights, batch: Row[jax.Array]) -> Callable[[], object]:
    weights = variables({name: weight.astype(model.compute.dtype) for name, weight in weights.items()})
    is_text = jnp.arange(model.config.vocab_size) >= SPECIAL_TOKEN_COUNT
    kinds = TokenKinds(text=is_text, starts_word=is_text, bare_space=jnp.zeros_like(is_text))
    # LENGTH-64 and an exact length keep every caption going to the last step, as the peer's do.
    forced = jnp.array([[_SPECIAL.length(MAX_WORDS)] + [decoding.FREE] * DECODED_TOKENS])
    prompts = decoding.Prompts(forced, jnp.ones((1, MAX_WORDS), bool))

    @jax.jit
    def decode(weights: Any, batch: Row[jax.Array], prompts: decoding.Prompts, kinds: TokenKinds[Any]) -> jax.Array:
        bound = model.bind(weights)
        context = bound.context(bound.scene(bound.encode(batch.image)), batch.regions)
        return decoding.decode(bound, context, prompts, kinds, _SPECIAL, exact=True).tokens

    return lambda: np.asarray(decode(weights, batch, prompts, kinds))


def matrix_product(size: int) -> Callable[[], object]:
    matrix = jax.random.normal(
        jax.random.key(0), (size, size), "float32" if jax.default_backend() == "cpu" else "bfloat16"
    )
    square = jax.jit(lambda x: x @ x)
    return lambda: square(matrix).block_until_ready()


def device() -> tuple[str, int | None]:
    """The device's name, and on a GPU the most memory used so far."""
    first = jax.devices()[0]
    return first.device_kind, (first.memory_stats() or {}).get("peak_bytes_in_use")
