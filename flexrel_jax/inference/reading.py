"""Reads given segments for every box in one pass: texts for their likelihood, or the query for its embedding.

The decoder sees one group for each pair of a box and a segment, box by box.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from flexrel_jax.input_pipeline.packing import query_segment
from flexrel_jax.input_pipeline.rows import Text
from flexrel_jax.input_pipeline.vocabulary import SpecialTokens, TokenKinds, count_down
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.prefixes import Context
from flexrel_jax.models.transformer import Tokens


def for_each_slot(context: Context, by_segment: Array) -> Array:
    """Repeats an array with one entry for each segment, so that it has one for each group."""
    slots = context.box_tokens.shape[1]
    return jnp.tile(by_segment, (slots,) + (1,) * (by_segment.ndim - 1))


def slot_of_each_group(context: Context, segments: int) -> Int[Array, "prefixes groups 1"]:
    prefixes, slots, _ = context.box_tokens.shape
    return jnp.broadcast_to(jnp.repeat(jnp.arange(slots), segments)[:, None], (prefixes, slots * segments, 1))


def token_log_probs(logits: Float[Array, "*batch vocab"], tokens: Int[Array, " *batch"]) -> Float[Array, " *batch"]:
    return jnp.take_along_axis(logits, tokens[..., None], axis=-1)[..., 0] - jax.nn.logsumexp(logits, axis=-1)


def log_likelihood(
    model: FlexRel,
    context: Context,
    segments: Int[Array, "texts tokens"],
    kinds: TokenKinds[Array],
    special: SpecialTokens,
    given_length: bool = False,
) -> Float[Array, "prefixes groups"]:
    """Scores each text for each box, as log p(K) + log p(text | K).

    Args:
        model: Bound to its weights.
        context: The images and boxes.
        segments: Each text from BOX to END, padded after that.
        kinds: The vocabulary's kinds of token.
        special: The vocabulary's special tokens.
        given_length: Whether to leave out log p(K).
    """
    inputs = segments[:, :-1]
    logits = model.logits(_read(model, context, inputs, count_down(inputs, kinds.starts_word, special)))
    targets = jnp.broadcast_to(for_each_slot(context, segments[:, 1:]), logits.shape[:-1])
    log_probs = jnp.where(targets == special.pad, 0, token_log_probs(logits, targets))
    first_scored = 0 if model.config.predicts_length and not given_length else 1
    return log_probs[..., first_scored:].sum(-1)


def embed(model: FlexRel, context: Context, special: SpecialTokens) -> Float[Array, "prefixes slots size"]:
    """The relational embedding of each box."""
    tokens = jnp.array([query_segment(special)])
    states = _read(model, context, tokens, words_left=jnp.zeros_like(tokens))
    return model.embedding(states[:, :, -1])


def _read(
    model: FlexRel,
    context: Context,
    tokens: Int[Array, "segments tokens"],
    words_left: Int[Array, "segments tokens"],
) -> Tokens:
    count, length = tokens.shape
    text = Text(
        tokens=for_each_slot(context, tokens),
        slots=slot_of_each_group(context, count),
        positions=jnp.arange(length),
        words_left=for_each_slot(context, words_left),
    )
    return model.read(context, Text(*jnp.broadcast_arrays(*text)))
