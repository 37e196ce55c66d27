"""FlexRel's own train step and decoder, on random data: the programs that `flexrel train` and `Predictor` run."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workloads import DECODED_TOKENS, REGION_TOKENS, Case
from flexrel_jax.config.schema import Config, DataConfig, OptimizerConfig, RelationalConfig
from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.inference import decoding, programs
from flexrel_jax.input_pipeline.rows import Row
from flexrel_jax.input_pipeline.vocabulary import MAX_WORDS, SPECIAL_TOKEN_COUNT, SpecialTokens, TokenKinds
from flexrel_jax.models.config import ComputeConfig, ModelConfig
from flexrel_jax.models.weights import Weights, variables
from flexrel_jax.training.program import TrainProgram

OutOfMemory = jax.errors.JaxRuntimeError
# The defaults, except that no product is computed again in the backward pass, as none is in the peers.
COMPUTE = ComputeConfig(remat="none")
_SPECIAL = SpecialTokens.starting_at(0)


def train_program(model: ModelConfig, regions: int, images: int, compute: ComputeConfig = COMPUTE) -> TrainProgram:
    """A run on one device, whose rows have no padding when each region has `REGION_TOKENS` tokens."""
    config = Config(
        batch_size=images,
        model=model,
        compute=compute,
        data=DataConfig(max_regions=regions, max_region_tokens=REGION_TOKENS, token_budget=regions * REGION_TOKENS),
        relational=RelationalConfig(weight=0),
        optimizer=OptimizerConfig(learning_rate=1e-4, warmup_steps=1),
    )
    return TrainProgram(config, meshes.replica_mesh(jax.devices()[:1]), relational=False)


def _random_weights(program: TrainProgram) -> Weights:
    rng = np.random.default_rng(0)
    weights = {}
    for name, shape in program.state_shapes.weights.items():
        mean = 1.0 if name.endswith("scale") else 0.0
        weights[name] = np.asarray(mean + 0.02 * rng.standard_normal(shape.shape, np.float32))
    return weights


def _batch(program: TrainProgram) -> Row[jax.Array]:
    rng = np.random.default_rng(0)
    model = program.config.model
    layout = program.layout
    row = layout.empty_row(rng.integers(256, size=(model.input_size, model.input_size, 3), dtype=np.uint8))
    row.text.slots.flat[:] = np.arange(layout.token_budget) // REGION_TOKENS
    row.text.positions.flat[:] = np.arange(layout.token_budget) % REGION_TOKENS
    row.targets[:] = rng.integers(SPECIAL_TOKEN_COUNT, model.vocab_size, layout.token_shape)
    row.text.tokens[:] = np.where(row.text.positions == 0, _SPECIAL.box, np.roll(row.targets, 1))
    return program.global_batch(jax.tree.map(lambda array: np.stack([array] * program.config.batch_size), row))


def build(config: ModelConfig, case: Case, images: int, compute: ComputeConfig = COMPUTE) -> Callable[[], object]:
    """A function that does the case's work once, and returns when the device has finished."""
    program = train_program(config, case.regions, images, compute)
    return _training(program) if case.trains else _decoding(program)


def _training(program: TrainProgram) -> Callable[[], object]:
    state = program.initial_state(_random_weights(program))
    batch = _batch(program)
    step = functools.cache(program.compile)

    def run() -> float:
        nonlocal state
        state, metrics = jax.block_until_ready(step()(state, {}, batch, np.int32(1)))
        return float(metrics["loss"])

    return run


def _decoding(program: TrainProgram) -> Callable[[], object]:
    model = program.model
    drawn = _random_weights(program)
    drawn["caption_head/bias"][_SPECIAL.end] = -1e4  # every caption goes on to the last step, as the peers' do
    weights = jax.device_put(variables(drawn), meshes.replicated(program.mesh))
    rows = _batch(program)
    boxes = programs.BoxBatch(jnp.arange(len(rows.image)), rows.regions)
    is_text = jnp.arange(model.config.vocab_size) >= SPECIAL_TOKEN_COUNT
    kinds = TokenKinds(text=is_text, starts_word=is_text, bare_space=jnp.zeros_like(is_text))
    forced = jnp.array([[_SPECIAL.length(MAX_WORDS)] + [decoding.FREE] * DECODED_TOKENS])
    prompts = decoding.Prompts(forced, jnp.ones((1, MAX_WORDS), bool))

    def run() -> np.ndarray:
        with meshes.tracing_for(program.mesh):
            scene = programs.scene_of_pixels(model, weights, rows.image)
            decoded = programs.generate(
                model, weights, scene, boxes, prompts=prompts, kinds=kinds, special=_SPECIAL, draws=None, exact=False
            )
        return np.asarray(decoded.tokens)

    return run


def matrix_product(size: int) -> Callable[[], object]:
    dtype = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    matrix = jax.random.normal(jax.random.key(0), (size, size), dtype)
    square = jax.jit(lambda x: x @ x)
    return lambda: square(matrix).block_until_ready()


def device() -> tuple[str, int | None]:
    """The device's name, and on a GPU the most memory used so far."""
    first = jax.devices()[0]
    return first.device_kind, (first.memory_stats() or {}).get("peak_bytes_in_use")
