"""The caption loss without ever holding all the logits, which would be a step's largest array."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from flexrel_jax.input_pipeline.rows import NO_TARGET
from flexrel_jax.models.axes import constrain
from flexrel_jax.models.transformer import Tokens
from flexrel_jax.models.weights import Weights
from flexrel_jax.training.losses import caption_loss_sum

_TOKENS_PER_CHUNK = 64  # of each row


def caption_loss_in_chunks(
    logits_of: Callable[[Weights, Tokens], Array],
    head: Weights,
    states: Tokens,
    targets: Int[Array, "batch groups tokens"],
) -> Float[Array, ""]:
    """`caption_loss_sum`, holding the logits of only a few tokens of each row at a time.

    Each chunk's gradient is found along with its loss, so no logits are kept, and none are computed twice.

    Args:
        logits_of: The caption head, as a function of its weights and some states.
        head: Those weights.
        states: The decoder's last states.
        targets: Each token's next token, or NO_TARGET.
    """
    batch, width = len(states), states.shape[-1]
    tokens = targets.size // batch
    chunks = math.ceil(tokens / _TOKENS_PER_CHUNK)
    size = math.ceil(tokens / chunks)

    def in_chunks(array: Array, filler: int) -> Array:
        padded = jnp.pad(array, ((0, 0), (0, chunks * size - tokens), (0, 0)), constant_values=filler)
        return constrain(padded.reshape(batch, chunks, 1, size, -1).swapaxes(0, 1), None, "batch")

    def chunk_loss(head: Weights, states: Tokens, targets: Array) -> Array:
        return caption_loss_sum(logits_of(head, states), targets[..., 0])

    by_chunk = (
        in_chunks(states.reshape(batch, tokens, width), 0),
        in_chunks(targets.reshape(batch, tokens, 1), NO_TARGET),
    )
    return _summed_over_chunks(chunk_loss, head, *by_chunk)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _summed_over_chunks(loss: Callable[..., Array], head: Weights, states: Array, targets: Array) -> Array:
    return jax.lax.map(lambda chunk: loss(head, *chunk), (states, targets)).sum()


def _sum_with_gradients(loss: Callable[..., Array], head: Weights, states: Array, targets: Array) -> tuple[Array, Any]:
    def add_chunk(head_gradient: Weights, chunk: tuple[Array, Array]) -> tuple[Weights, Any]:
        value, (more, state_gradient) = jax.value_and_grad(loss, argnums=(0, 1))(head, *chunk)
        return jax.tree.map(jnp.add, head_gradient, more), (value, state_gradient)

    zeros = jax.tree.map(jnp.zeros_like, head)
    head_gradient, (values, state_gradients) = jax.lax.scan(add_chunk, zeros, (states, targets))
    return values.sum(), (head_gradient, state_gradients)


def _scale_gradients(loss: Callable[..., Array], gradients: Any, cotangent: Array) -> tuple[Any, ...]:
    return *jax.tree.map(lambda gradient: (cotangent * gradient).astype(gradient.dtype), gradients), None


_summed_over_chunks.defvjp(_sum_with_gradients, _scale_gradients)
