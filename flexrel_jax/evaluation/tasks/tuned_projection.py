"""Trains the linear map of the "siglip_tuned" baseline, with the same loss as our relational head."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from flexrel_jax.models.flexrel import INITIAL_TEMPERATURE, unit_length
from flexrel_jax.training.losses import relational_loss

_STEPS = 600
_BATCH_SIZE = 64


class _Weights(NamedTuple):
    projection: Float[Array, "size text"]
    log_temperature: Float[Array, ""]


class _Batch(NamedTuple):
    images: Float[Array, "batch size"]
    texts: Float[Array, "batch text"]
    text_ids: Int[Array, " batch"]


def _loss(weights: _Weights, batch: _Batch) -> Float[Array, ""]:
    projected = unit_length(batch.images @ weights.projection)
    valid = jnp.ones(len(projected), bool)
    return relational_loss(projected, weights.log_temperature, batch.texts, batch.text_ids, valid)


def tune_projection(
    images: Float[np.ndarray, "pairs size"], texts: Float[np.ndarray, "pairs text"], text_ids: Int[np.ndarray, " pairs"]
) -> Float[np.ndarray, "size text"]:
    """Fits a linear map from image embeddings to their texts' embeddings. Equal texts must have equal ids."""
    optimizer = optax.adamw(optax.cosine_decay_schedule(1e-3, _STEPS), weight_decay=0.1)

    @jax.jit
    def step(weights: _Weights, state: optax.OptState, batch: _Batch) -> tuple[Any, optax.OptState]:
        updates, state = optimizer.update(jax.grad(_loss)(weights, batch), state, weights)
        return optax.apply_updates(weights, updates), state

    rng = np.random.default_rng(0)
    projection = jnp.float32(rng.normal(0, 0.01, (images.shape[1], texts.shape[1])))
    weights = _Weights(projection, jnp.log(INITIAL_TEMPERATURE))
    state = optimizer.init(weights)
    for _ in range(_STEPS):
        rows = rng.choice(len(images), min(_BATCH_SIZE, len(images)), replace=False)
        batch = _Batch(jnp.asarray(images[rows]), jnp.asarray(texts[rows]), jnp.asarray(text_ids[rows]))
        weights, state = step(weights, state, batch)
    return np.asarray(weights.projection)
