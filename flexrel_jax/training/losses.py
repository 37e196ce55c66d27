"""The caption loss and the relational loss."""

import math

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from flexrel_jax.input_pipeline import vocabulary
from flexrel_jax.models.axes import constrain
from flexrel_jax.models.flexrel import MIN_TEMPERATURE


def caption_loss_sum(logits: Float[Array, "*tokens vocab"], targets: Int[Array, " *tokens"]) -> Float[Array, ""]:
    """Next-token cross-entropy, summed so that microbatches can share the whole batch's token count."""
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
    return jnp.where(targets == vocabulary.PAD, 0, losses).sum()


def relational_loss(
    embeddings: Float[Array, "queries size"],
    log_temperature: Float[Array, ""],
    text_embeddings: Float[Array, "queries size"],
    text_hashes: Int[Array, " queries"],
    valid: Bool[Array, " queries"],
) -> Float[Array, ""]:
    """Image-to-text InfoNCE over the global batch. Empty slots and equal captions are not negatives."""
    temperature = jnp.exp(jnp.maximum(log_temperature, math.log(MIN_TEMPERATURE)))
    logits = constrain(jnp.matmul(embeddings, text_embeddings.T, precision="highest"), "batch") / temperature
    own = jnp.eye(len(valid), dtype=bool)
    negative = valid[None, :] & (text_hashes[:, None] != text_hashes[None, :])
    losses = jax.nn.logsumexp(logits, axis=1, where=own | negative) - jnp.where(own, logits, 0).sum(axis=1)
    return jnp.where(valid, losses, 0).sum() / jnp.maximum(valid.sum(), 1)
