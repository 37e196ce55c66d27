"""One step of beam search. A prompt's beams are neighbouring groups, from the likeliest down."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class BeamStep(NamedTuple):
    parents: Int[Array, "prefixes groups"]  # the group that each beam continues
    tokens: Int[Array, "prefixes groups"]
    totals: Float[Array, "prefixes groups"]  # minus infinity for a beam that is not in use


def first_totals(prefixes: int, groups: int, beams: int) -> Float[Array, "prefixes groups"]:
    """Starts each prompt with one beam in use, or they would all take the same tokens."""
    return jnp.tile(jnp.where(jnp.arange(groups) % beams == 0, 0.0, -jnp.inf), (prefixes, 1))


def extend_beams(
    totals: Float[Array, "prefixes groups"], log_probs: Float[Array, "prefixes groups vocab"], beams: int
) -> BeamStep:
    """Keeps the likeliest continuations among all of each prompt's beams."""
    prefixes, groups, vocab = log_probs.shape
    candidates = (totals[..., None] + log_probs).reshape(prefixes, groups // beams, beams * vocab)
    best_totals, best = (array.reshape(prefixes, groups) for array in jax.lax.top_k(candidates, beams))
    first_beam = jnp.arange(groups) // beams * beams
    return BeamStep(first_beam + best // vocab, best % vocab, best_totals)


def follow(array: Array, parents: Int[Array, "prefixes groups"]) -> Array:
    """Gives each beam its parent's part of an array [prefixes groups ...]."""
    return jax.vmap(lambda by_group, chosen: by_group[chosen])(array, parents)
