"""Cached decoding and text likelihoods, as pure functions of a bound model. All boxes of an image share its prefix."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from flexrel_jax.input_pipeline import vocabulary
from flexrel_jax.models.attention import KeyValues
from flexrel_jax.models.flexrel import Context, FlexRel

FREE = -1


class TokenKinds(NamedTuple):
    text: Bool[Array, " vocab"]
    starts_word: Bool[Array, " vocab"]
    bare_space: Bool[Array, " vocab"]  # starts a word and holds none of it


class Prompts(NamedTuple):
    """What is asked of every box."""

    forced: Int[Array, "prompts steps"]  # the token to write at each step, or FREE; step 0 writes LENGTH-K
    lengths: Bool[Array, "prompts max_words"]  # the choices, where step 0 is free


class Sampler(NamedTuple):
    keys: Array  # one for each sequence, so that a caption does not depend on its neighbours in the batch
    top_p: Float[Array, ""]
    temperature: Float[Array, ""]


class Decoded(NamedTuple):
    tokens: Int[Array, "*sequences steps"]  # LENGTH-K, the pieces, END, then PAD
    log_probs: Float[Array, "*sequences steps"]


class _Progress(NamedTuple):
    step: Int[Array, ""]
    previous: Int[Array, "prefixes groups"]
    words: Int[Array, "prefixes groups"]
    past: KeyValues
    decoded: Decoded


def nucleus(logits: Float[Array, "*batch vocab"], top_p: Float[Array, ""]) -> Float[Array, "*batch vocab"]:
    """Keeps the fewest likeliest tokens whose probability reaches `top_p`."""
    ranked = -jnp.sort(-logits, axis=-1)
    probabilities = jax.nn.softmax(ranked)
    needed = jnp.cumsum(probabilities, axis=-1) - probabilities < top_p
    return jnp.where(logits >= jnp.where(needed, ranked, jnp.inf).min(-1, keepdims=True), logits, -jnp.inf)


def _per_sequence(context: Context, x: Array) -> Array:
    """Repeats something given for each prompt, for each box of a prefix."""
    return jnp.tile(x, (context.box_tokens.shape[1],) + (1,) * (x.ndim - 1))


def _slots(context: Context, prompts: int) -> Int[Array, "prefixes groups 1"]:
    prefixes, slots, _ = context.box_tokens.shape
    return jnp.broadcast_to(jnp.repeat(jnp.arange(slots), prompts)[:, None], (prefixes, slots * prompts, 1))


def decode(
    model: FlexRel, context: Context, prompts: Prompts, kinds: TokenKinds, sampler: Sampler | None, exact: bool
) -> Decoded:
    """Writes every prompt for every box, greedily if there is no sampler, and stops once all have ended."""
    slots, steps = _slots(context, len(prompts.forced)), prompts.forced.shape[1]
    forced = _per_sequence(context, prompts.forced)
    ids = jnp.arange(len(kinds.text))
    is_end = ids == vocabulary.END
    lengths = jnp.pad(prompts.lengths, ((0, 0), (vocabulary.FIRST_LENGTH, len(ids) - vocabulary.FIRST_PIECE)))
    lengths = _per_sequence(context, lengths)

    def words_left(state: _Progress) -> Int[Array, "prefixes groups 1"]:
        length = state.decoded.tokens[..., 0] - vocabulary.FIRST_LENGTH + 1  # below 0 until it is written
        return jnp.maximum(length - state.words, 0)[..., None]

    def allowed(state: _Progress) -> Bool[Array, "prefixes groups vocab"]:
        # After a forced prefix, carrying on its last word would change it.
        at_boundary = ((state.step == 1) | (forced[:, state.step - 1] != FREE))[:, None]
        mid_word = kinds.bare_space[state.previous][..., None]
        may_end = ~mid_word & (state.words > 0)[..., None]
        may_start, may_continue = ~mid_word & kinds.starts_word, ~at_boundary & ~kinds.starts_word
        if exact:
            left = words_left(state)
            hurried = steps - state.step <= left + 2
            may_end &= left == 0
            may_start &= (left > 0) & ~(hurried & kinds.bare_space)
            may_continue &= mid_word | ~hurried
        return jnp.where(state.step == 0, lengths, kinds.text & (may_start | may_continue) | is_end & may_end)

    def choose(logits: Float[Array, "prefixes groups vocab"], step: Array) -> Int[Array, "prefixes groups"]:
        if sampler is None:
            return logits.argmax(-1)
        kept = nucleus(logits / sampler.temperature, sampler.top_p)
        draw = jax.vmap(lambda key, row: jax.random.categorical(jax.random.fold_in(key, step), row))
        return draw(sampler.keys.reshape(-1), kept.reshape(-1, kept.shape[-1])).reshape(kept.shape[:-1])

    def ended(state: _Progress) -> Bool[Array, "prefixes groups"]:
        return (state.previous == vocabulary.END) | (state.previous == vocabulary.PAD)

    def advance(state: _Progress) -> _Progress:
        step = state.step
        mask = jnp.append(jnp.arange(steps) < step, True)[None, None, None]
        inputs = state.previous[..., None], slots, step[None, None, None], words_left(state)
        states, own = model.extend(context, *inputs, mask, state.past)
        logits = model.logits(states)[:, :, 0]
        token = jnp.where(
            forced[:, step] == FREE, choose(jnp.where(allowed(state), logits, -jnp.inf), step), forced[:, step]
        )
        token = jnp.where(ended(state), vocabulary.PAD, token)
        log_prob = jnp.where(ended(state), 0, _log_prob(logits, token))
        past = jax.tree.map(
            lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, step, axis=-2), state.past, own
        )
        decoded = Decoded(
            state.decoded.tokens.at[..., step].set(token), state.decoded.log_probs.at[..., step].set(log_prob)
        )
        return _Progress(step + 1, token, state.words + kinds.starts_word[token], past, decoded)

    layers, prefixes, heads, _, head_size = context.prefix.keys.shape
    sequences = slots.shape[:2]
    empty = jnp.zeros((layers, prefixes, sequences[1], heads, steps, head_size), context.prefix.keys.dtype)
    blank = Decoded(jnp.full((*sequences, steps), vocabulary.PAD, jnp.int32), jnp.zeros((*sequences, steps)))
    box, no_words = jnp.full(sequences, vocabulary.BOX, jnp.int32), jnp.zeros(sequences, jnp.int32)
    start = _Progress(jnp.zeros((), jnp.int32), box, no_words, KeyValues(empty, empty), blank)
    return jax.lax.while_loop(lambda state: (state.step < steps) & ~ended(state).all(), advance, start).decoded


def _log_prob(logits: Float[Array, "*batch vocab"], tokens: Int[Array, " *batch"]) -> Float[Array, " *batch"]:
    return jnp.take_along_axis(logits, tokens[..., None], axis=-1)[..., 0] - jax.nn.logsumexp(logits, axis=-1)


def _read_for_every_box(
    model: FlexRel, context: Context, tokens: Int[Array, "texts tokens"], words_left: Int[Array, "texts tokens"]
) -> Array:
    slots = _slots(context, len(tokens))
    shape = (*slots.shape[:2], tokens.shape[1])
    fields = (_per_sequence(context, tokens), slots, jnp.arange(tokens.shape[1]), _per_sequence(context, words_left))
    return model.read(context, *(jnp.broadcast_to(field, shape) for field in fields))


def log_likelihood(
    model: FlexRel, context: Context, segments: Int[Array, "texts tokens"], words_left: Int[Array, "texts tokens"]
) -> Float[Array, "prefixes groups"]:
    """log p(K) + log p(text | K), of segments that run from BOX to END and are padded after it."""
    logits = model.logits(_read_for_every_box(model, context, segments[:, :-1], words_left[:, :-1]))
    targets = jnp.broadcast_to(_per_sequence(context, segments[:, 1:]), logits.shape[:-1])
    log_probs = jnp.where(targets == vocabulary.PAD, 0, _log_prob(logits, targets))
    return log_probs[..., 0 if model.config.predicts_length else 1 :].sum(-1)


def embed(model: FlexRel, context: Context) -> Float[Array, "prefixes slots size"]:
    states = _read_for_every_box(
        model, context, jnp.array([[vocabulary.BOX, vocabulary.QUERY]]), jnp.zeros((1, 2), int)
    )
    return model.embedding(states[:, :, 1])
