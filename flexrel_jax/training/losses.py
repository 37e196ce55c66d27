"""The terms of the training loss."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from flexrel_jax.input_pipeline.rows import NO_TARGET
from flexrel_jax.models.axes import constrain
from flexrel_jax.models.flexrel import MIN_TEMPERATURE


class LossInputs(NamedTuple):
    """What a user's own loss is given: the model's outputs for some images of a batch, and their targets."""

    params: dict[str, Any]  # nested, like `Model.params`
    features: Float[Array, "images patches features"]  # the image encoder's output
    logits: Float[Array, "images tokens vocab"]
    targets: Int[Array, "images tokens"]  # the next token, where `has_target`
    has_target: Bool[Array, "images tokens"]
    embeddings: Float[Array, "images queries size"]  # relational, of unit length, where `has_query`
    text_embeddings: Float[Array, "images queries size"]  # of the queries' anonymous captions
    has_query: Bool[Array, "images queries"]


class ExtraLoss(NamedTuple):
    """A user's own term. Its function returns one value for each image, or their mean."""

    function: Callable[[LossInputs], Array]
    weight: float


def caption_loss_sum(logits: Float[Array, "*tokens vocab"], targets: Int[Array, " *tokens"]) -> Float[Array, ""]:
    """Next-token cross-entropy, summed so that microbatches can share the whole batch's token count."""
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets.clip(min=0))
    return jnp.where(targets == NO_TARGET, 0, losses).sum()


def ending_margin_loss(inputs: LossInputs, *, end: int, margin: float) -> Float[Array, ""]:
    """An extra loss that asks for a clear choice between ending a caption and going on.

    Greedy decoding ends as soon as END beats each single word, which a small probability may do. The caption loss
    hardly notices that, and this term does, until the log-odds of the right choice pass `margin`.
    """
    going_on = jax.nn.logsumexp(inputs.logits, axis=-1, where=jnp.arange(inputs.logits.shape[-1]) != end)
    odds_of_ending = inputs.logits[..., end] - going_on
    odds_of_right_choice = jnp.where(inputs.targets == end, odds_of_ending, -odds_of_ending)
    losses = jnp.where(inputs.has_target, jax.nn.softplus(margin - odds_of_right_choice), 0)
    return losses.sum() / jnp.maximum(inputs.has_target.sum(), 1)


def relational_loss(
    embeddings: Float[Array, "queries size"],
    log_temperature: Float[Array, ""],
    text_embeddings: Float[Array, "queries size"],
    text_hashes: Int[Array, " queries"],
    valid: Bool[Array, " queries"],
) -> Float[Array, ""]:
    """Image-to-text InfoNCE over the global batch: each query has to pick out its own anonymous caption.

    Args:
        embeddings: The relational head's output for each query.
        log_temperature: The learned temperature, which is kept from falling below `MIN_TEMPERATURE`.
        text_embeddings: The frozen text model's embedding of each query's caption.
        text_hashes: Equal for equal captions, which must not be each other's negatives.
        valid: False for an empty query slot, which has no loss and is nobody's negative.
    """
    temperature = jnp.exp(jnp.maximum(log_temperature, math.log(MIN_TEMPERATURE)))
    logits = constrain(jnp.matmul(embeddings, text_embeddings.T, precision="highest"), "batch") / temperature
    positive = jnp.eye(len(valid), dtype=bool)
    negative = valid[None, :] & (text_hashes[:, None] != text_hashes[None, :])
    losses = jax.nn.logsumexp(logits, axis=1, where=positive | negative) - jnp.where(positive, logits, 0).sum(axis=1)
    return jnp.where(valid, losses, 0).sum() / jnp.maximum(valid.sum(), 1)
