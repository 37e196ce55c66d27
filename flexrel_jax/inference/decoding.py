"""Writes captions token by token, with a cache of keys and values. All boxes of an image share its prefix."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from flexrel_jax.inference.beams import extend_beams, first_totals, follow
from flexrel_jax.inference.reading import for_each_slot, slot_of_each_group, token_log_probs
from flexrel_jax.input_pipeline.rows import Text
from flexrel_jax.input_pipeline.vocabulary import MAX_WORDS, SpecialTokens, TokenKinds, count_down
from flexrel_jax.models.attention import KeyValues
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.prefixes import Context

FREE = -1


class Prompts(NamedTuple):
    """What is asked of every box."""

    forced: Int[Array, "prompts steps"]  # the token to write at each step, or FREE; step 0 writes LENGTH-K
    lengths: Bool[Array, "prompts max_words"]  # the choices of K, where step 0 is free


class Sampler(NamedTuple):
    """Nucleus sampling."""

    keys: Array  # one for each sequence, so that a caption does not depend on its neighbours in the batch
    top_p: Float[Array, ""]
    temperature: Float[Array, ""]


class Decoded(NamedTuple):
    tokens: Int[Array, "*sequences steps"]  # LENGTH-K, the text, END, then padding
    log_probs: Float[Array, "*sequences steps"]


class _State(NamedTuple):
    """The loop's state. A group is one beam of one prompt for one box."""

    step: Int[Array, ""]
    previous: Int[Array, "prefixes groups"]  # the token that the decoder reads next
    words_left: Int[Array, "prefixes groups"]  # once it has read that token
    past: KeyValues
    decoded: Decoded
    totals: Float[Array, "prefixes groups"]  # what beam search ranks by

    def reordered(self, parents: Int[Array, "prefixes groups"]) -> "_State":
        """Gives each beam what its parent has written."""
        past = jax.tree.map(jax.vmap(lambda layer: follow(layer, parents)), self.past)
        previous, decoded = jax.tree.map(lambda array: follow(array, parents), (self.previous, self.decoded))
        return self._replace(previous=previous, past=past, decoded=decoded)


def decode(
    model: FlexRel,
    context: Context,
    prompts: Prompts,
    kinds: TokenKinds[Array],
    special: SpecialTokens,
    sampler: Sampler | None = None,
    exact: bool = False,
    beams: int = 1,
) -> Decoded:
    """Writes a caption for every prompt and every box, and stops once all have ended.

    Args:
        model: Bound to its weights.
        context: The images and boxes.
        prompts: The lengths and prefixes to write, the same for every box.
        kinds: The vocabulary's kinds of token, which keep the text well formed.
        special: The vocabulary's special tokens.
        sampler: How to draw tokens. None takes the likeliest.
        exact: Whether to forbid any other number of words than LENGTH-K asks for.
        beams: Above 1, how many captions beam search keeps for each prompt. It takes no sampler.

    Returns:
        Arrays [prefixes groups steps], where a prefix's groups go through each box's prompts in turn, and each
        prompt's beams from the likeliest down.
    """
    prompts = jax.tree.map(lambda array: jnp.repeat(array, beams, axis=0), prompts)
    slots = slot_of_each_group(context, len(prompts.forced))
    prompts = jax.tree.map(lambda array: for_each_slot(context, array), prompts)
    steps = prompts.forced.shape[1]

    def has_ended(state: _State) -> Bool[Array, "prefixes groups"]:
        return (state.previous == special.end) | (state.previous == special.pad)

    def write_one_token(state: _State) -> _State:
        step = state.step
        text = Text(
            tokens=state.previous[..., None],
            slots=slots,
            positions=jnp.full_like(slots, step),
            words_left=state.words_left[..., None],
        )
        written = (jnp.arange(steps) < step)[None, None, None]
        states, key_values = model.extend(context, text, past=state.past, past_mask=written)
        logits = model.logits(states)[:, :, 0]

        allowed = _allowed_tokens(state, prompts, kinds, special, exact)
        wishes = _end_in_place_of_more_words(logits, state.words_left, kinds, special) if exact else logits
        wishes = jnp.where(allowed, wishes, -jnp.inf)
        given = jnp.where(has_ended(state), special.pad, prompts.forced[:, step])
        state = state._replace(past=state.past.write_at(step, key_values))
        if beams == 1:
            token = jnp.where(given == FREE, _choose(wishes, sampler, step), given)
        else:
            parents, token, totals = extend_beams(state.totals, _beam_log_probs(logits, wishes, given), beams)
            token = jnp.where(jnp.isfinite(totals), token, special.pad)
            state = state.reordered(parents)._replace(totals=totals)
            logits = follow(logits, parents)
        log_prob = jnp.where(has_ended(state), 0, token_log_probs(logits, token))

        tokens = state.decoded.tokens.at[..., step].set(token)
        return state._replace(
            step=step + 1,
            previous=token,
            words_left=count_down(tokens, kinds.starts_word, special)[..., step],
            decoded=Decoded(tokens, state.decoded.log_probs.at[..., step].set(log_prob)),
        )

    def is_unfinished(state: _State) -> Bool[Array, ""]:
        return (state.step < steps) & ~has_ended(state).all()

    start = _initial_state(context, groups=slots.shape[1], steps=steps, beams=beams, special=special)
    return jax.lax.while_loop(is_unfinished, write_one_token, start).decoded


def _initial_state(context: Context, groups: int, steps: int, beams: int, special: SpecialTokens) -> _State:
    layers, prefixes, heads, _, head_size = context.prefix.keys.shape
    empty = jnp.zeros((layers, prefixes, groups, heads, steps, head_size), context.prefix.keys.dtype)
    return _State(
        step=jnp.zeros((), jnp.int32),
        previous=jnp.full((prefixes, groups), special.box, jnp.int32),
        words_left=jnp.zeros((prefixes, groups), jnp.int32),
        past=KeyValues(empty, empty),
        decoded=Decoded(
            tokens=jnp.full((prefixes, groups, steps), special.pad, jnp.int32),
            log_probs=jnp.zeros((prefixes, groups, steps)),
        ),
        totals=first_totals(prefixes, groups, beams),
    )


def _allowed_tokens(
    state: _State, prompts: Prompts, kinds: TokenKinds[Array], special: SpecialTokens, exact: bool
) -> Bool[Array, "prefixes groups vocab"]:
    """The tokens that may come next: a length at step 0, and after it text that is well formed, or END."""
    vocab = len(kinds.text)
    lengths = jnp.pad(prompts.lengths, ((0, 0), (special.first_length, vocab - special.first_length - MAX_WORDS)))

    # After a forced prefix, carrying on its last word would change it.
    word_is_closed = ((state.step == 1) | (prompts.forced[:, state.step - 1] != FREE))[:, None]
    word_is_empty = kinds.bare_space[state.previous][..., None]
    may_end = ~word_is_empty & (state.step > 1)
    may_start_word = ~word_is_empty & kinds.starts_word
    may_continue_word = ~word_is_closed & ~kinds.starts_word
    if exact:
        words_left = state.words_left[..., None]
        # With few steps to spare, each word must be a single token.
        hurried = prompts.forced.shape[1] - state.step <= words_left + 2
        may_end &= words_left == 0
        may_start_word &= (words_left > 0) & ~(hurried & kinds.bare_space)
        may_continue_word &= word_is_empty | ~hurried

    text = kinds.text & (may_start_word | may_continue_word)
    end = (jnp.arange(vocab) == special.end) & may_end
    return jnp.where(state.step == 0, lengths, text | end)


def _end_in_place_of_more_words(
    logits: Float[Array, "prefixes groups vocab"],
    words_left: Int[Array, "prefixes groups"],
    kinds: TokenKinds[Array],
    special: SpecialTokens,
) -> Float[Array, "prefixes groups vocab"]:
    """Where no words are left, adds the probability of starting another to END's.

    Both say that the last word is complete. Otherwise a model that wants to go on glues fragments to that word.
    """
    another_word = jax.nn.logsumexp(logits, axis=-1, where=kinds.text & kinds.starts_word)
    end = logits[..., special.end]
    return logits.at[..., special.end].set(jnp.where(words_left == 0, jnp.logaddexp(end, another_word), end))


def _beam_log_probs(
    logits: Float[Array, "prefixes groups vocab"],
    wishes: Float[Array, "prefixes groups vocab"],
    given: Int[Array, "prefixes groups"],
) -> Float[Array, "prefixes groups vocab"]:
    """What each token would add to a beam's total. Where a token is given, it costs nothing and no other may come."""
    only_given = jnp.where(jnp.arange(logits.shape[-1]) == given[..., None], 0, -jnp.inf)
    return jnp.where(given[..., None] == FREE, wishes - jax.nn.logsumexp(logits, axis=-1, keepdims=True), only_given)


def _choose(
    logits: Float[Array, "prefixes groups vocab"], sampler: Sampler | None, step: Int[Array, ""]
) -> Int[Array, "prefixes groups"]:
    if sampler is None:
        return logits.argmax(-1)

    def draw(key: Array, sequence_logits: Float[Array, " vocab"]) -> Int[Array, ""]:
        return jax.random.categorical(jax.random.fold_in(key, step), sequence_logits)

    kept = nucleus(logits / sampler.temperature, sampler.top_p)
    drawn = jax.vmap(draw)(sampler.keys.reshape(-1), kept.reshape(-1, kept.shape[-1]))
    return drawn.reshape(kept.shape[:-1])


def nucleus(logits: Float[Array, "*batch vocab"], top_p: Float[Array, ""]) -> Float[Array, "*batch vocab"]:
    """Keeps the fewest likeliest tokens whose probability reaches `top_p`."""
    ranked = -jnp.sort(-logits, axis=-1)
    probabilities = jax.nn.softmax(ranked)
    needed = jnp.cumsum(probabilities, axis=-1) - probabilities < top_p
    lowest_kept = jnp.where(needed, ranked, jnp.inf).min(-1, keepdims=True)
    return jnp.where(logits >= lowest_kept, logits, -jnp.inf)
