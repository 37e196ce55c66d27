"""The train step of a config on a mesh, as shapes and shardings. It needs no data, so `flexrel plan` shares it."""

import functools
import math
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from flexrel_jax.config.schema import Config
from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.input_pipeline.rows import Row, RowLayout
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.import_paths import import_with_options
from flexrel_jax.models.backbone import build_model
from flexrel_jax.models.prefixes import attention_mode
from flexrel_jax.models.weights import Weights, describe_weights, init_weights, under
from flexrel_jax.pretrained.hashed_words import STAND_IN
from flexrel_jax.pretrained.text_embedder import text_weight_shapes
from flexrel_jax.pretrained.text_models import text_module
from flexrel_jax.training import flops
from flexrel_jax.training.losses import ExtraLoss
from flexrel_jax.training.optimizer import Optimizer, TrainState, multipliers, warmup_cosine
from flexrel_jax.training.step import Objective, train_step

_MINILM_WIDTH = 384


def row_layout(config: Config) -> RowLayout:
    """The shape of a config's rows."""
    return RowLayout(
        max_regions=config.data.max_regions,
        max_region_tokens=config.data.max_region_tokens,
        token_budget=config.data.token_budget,
        queries=config.relational.queries,
        query_text_tokens=config.relational.text_tokens,
        packed=attention_mode(config.model).packs_segments,
        predicts_length=config.model.predicts_length,
        has_queries=config.relational.weight > 0,
        mask_share=config.data.mask_share,
    )


def build_optimizer(config: Config, names: list[str]) -> Optimizer:
    """The config's optimizer, with its patterns matched against the names of the model's weights."""
    settings = config.optimizer
    unfrozen = multipliers(names, [(pattern, 0.0) for pattern in settings.frozen], default=1.0)
    rates = multipliers(names, settings.lr_multipliers, default=1.0)
    decays = multipliers(names, settings.decay_multipliers, default=0.0)
    if not any(unfrozen.values()):
        raise InputError("optimizer.frozen matches every weight, so there is nothing to train.")
    return Optimizer(
        warmup_cosine(settings.learning_rate, settings.warmup_steps, config.total_steps),
        {name: rates[name] for name in names if unfrozen[name]},
        {name: decay * settings.weight_decay for name, decay in decays.items()},
        settings.b1,
        settings.b2,
        settings.clip_norm,
    )


def encoder_is_frozen(config: Config, weights: Weights) -> bool:
    def is_frozen(name: str) -> bool:
        return any(re.fullmatch(pattern, name) for pattern in config.optimizer.frozen)

    return all(map(is_frozen, under("encoder/", weights)))


def _import_extra_losses(config: Config) -> dict[str, ExtraLoss]:
    return {
        name: ExtraLoss(import_with_options(term.path, term.options, "loss"), term.weight)
        for name, term in config.extra_losses.items()
    }


def _check_sizes(config: Config, mesh: meshes.AnyMesh, relational: bool) -> None:
    shards = meshes.batch_shards(mesh)
    if config.batch_size % (shards * config.microbatches):
        raise InputError(
            f"batch_size {config.batch_size} must be a multiple of {shards * config.microbatches}: "
            f"{shards} devices that split the batch, times {config.microbatches} microbatches."
        )
    if relational and config.relational.text_model != STAND_IN and config.model.embedding_size != _MINILM_WIDTH:
        raise InputError(f"model.embedding_size must be MiniLM's {_MINILM_WIDTH}, not {config.model.embedding_size}.")


class TrainProgram:
    """Everything about a run's train step that is known before any data is read."""

    def __init__(self, config: Config, mesh: meshes.AnyMesh, relational: bool) -> None:
        """`relational` says whether there is a relational loss to compute."""
        _check_sizes(config, mesh, relational)
        self.config = config
        self.mesh = mesh
        self.layout = row_layout(config)
        self.model = build_model(config.model, meshes.compute_for(config.compute, mesh))
        weights = meshes.sharded_shapes(describe_weights(self.model), mesh)
        self.optimizer = build_optimizer(config, list(weights))
        self.state_shapes = TrainState(weights, self.optimizer.trained(weights), self.optimizer.trained(weights))

        self.encoder_mode: flops.EncoderMode = "trained"
        if encoder_is_frozen(config, weights):
            self.encoder_mode = "cached" if config.data.cache_features and config.data.smallest_crop == 1 else "frozen"
        text_embedder = text_module(config.relational.text_model, config.model.embedding_size, self.model.compute)
        self.objective = Objective(
            self.model,
            text_embedder if relational else None,
            config.relational.weight,
            config.microbatches,
            cached_features=self.encoder_mode == "cached",
            extra_losses=_import_extra_losses(config),
            longest_segment=config.data.max_region_tokens,
        )

    def initial_state(self, loaded: Weights) -> TrainState:
        """Creates every array already sharded: from `loaded` where it has the name, and from the seed otherwise."""
        shardings = jax.tree.map(lambda shape: shape.sharding, self.state_shapes)
        fresh = {name: sharding for name, sharding in shardings.weights.items() if name not in loaded}

        @functools.partial(jax.jit, out_shardings=shardings._replace(weights=fresh))
        def initialise() -> TrainState:
            weights = init_weights(self.model, jax.random.key(self.config.seed))
            zeros = jax.tree.map(jnp.zeros_like, self.optimizer.trained(weights))
            return TrainState({name: weights[name] for name in fresh}, zeros, zeros)

        state = initialise()
        placed = {name: meshes.place(array, shardings.weights[name]) for name, array in loaded.items()}
        return state._replace(weights=state.weights | placed)

    @functools.cached_property
    def batch_shapes(self) -> Row[jax.ShapeDtypeStruct]:
        """The shape and sharding of each array of the global batch."""
        model = self.config.model
        image: np.ndarray = np.empty((model.input_size, model.input_size, 3), np.uint8)
        if self.encoder_mode == "cached":
            image = np.empty((model.grid**2, model.encoder.size.width), np.float16)

        def batched(array: np.ndarray) -> jax.ShapeDtypeStruct:
            shape = (self.config.batch_size, *array.shape)
            return jax.ShapeDtypeStruct(shape, array.dtype, sharding=meshes.by_batch(self.mesh))

        return jax.tree.map(batched, self.layout.empty_row(image))

    def compile(self) -> jax.stages.Compiled:
        return self.trace().lower().compile()

    def trace(self) -> jax.stages.Traced:
        """Traces `train_step` as a function of (state, text weights, batch, step) that reuses the state's buffers."""
        text_embedder = self.objective.text_embedder
        text_shapes = {} if text_embedder is None else text_weight_shapes(text_embedder)

        def step(*arguments: Any) -> Any:
            with meshes.tracing_for(self.mesh):
                return train_step(self.objective, self.optimizer, *arguments)

        replicated = meshes.replicated(self.mesh)
        state_shardings = jax.tree.map(lambda shape: shape.sharding, self.state_shapes)
        jitted = jax.jit(
            step,
            in_shardings=(state_shardings, replicated, meshes.by_batch(self.mesh), replicated),
            out_shardings=(state_shardings, replicated),
            donate_argnums=0,
        )
        return jitted.trace(self.state_shapes, text_shapes, self.batch_shapes, np.int32(0))

    def global_batch(self, local_rows: Row[np.ndarray]) -> Row[jax.Array]:
        """Joins each process's own rows of a batch, which `meshes.local_rows` lists."""

        def to_devices(local_part: np.ndarray, whole: jax.ShapeDtypeStruct) -> jax.Array:
            return jax.make_array_from_process_local_data(whole.sharding, local_part, whole.shape)

        return jax.tree.map(to_devices, local_rows, self.batch_shapes)

    def full_batch_flops(self) -> float:
        """The model FLOPs of a step whose rows are all full."""
        layout = self.layout
        tokens_per_row = min(layout.token_budget, math.prod(layout.token_shape))
        return self.step_flops(self.config.batch_size * layout.slots, self.config.batch_size * tokens_per_row)

    def step_flops(self, segments: float, tokens: float) -> float:
        """The model FLOPs of a step whose batch has this many segments and text tokens in all."""
        return flops.training_flops(self.config.model, self.encoder_mode, self.config.batch_size, segments, tokens)
