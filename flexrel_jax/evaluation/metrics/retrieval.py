"""Nearest neighbours within a gallery. A query is excluded by its id: dropping the first rank would fail on ties."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

_QUERIES_AT_ONCE = 512


class Retrieved(NamedTuple):
    """What each query found."""

    top: Int[np.ndarray, " queries"]  # the nearest item
    top_captioned: Int[np.ndarray, " queries"]  # the nearest item that has a caption
    hit: Float[np.ndarray, " queries"]  # whether `top` is relevant; NaN where nothing is
    average_precision: Float[np.ndarray, " queries"]


def unit(vectors: Float[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch size"]:
    """Scales vectors to length 1, and leaves a zero vector as it is."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def retrieve(
    embeddings: Float[np.ndarray, "items size"],
    ids: Sequence[str],
    queries: Int[np.ndarray, " queries"],
    relevant: Sequence[Collection[int]],
    captioned: Bool[np.ndarray, " items"],
) -> Retrieved:
    """Ranks all other items for each query. `relevant` lists, for each query, the items of its group."""
    top = np.zeros(len(queries), int)
    top_captioned = np.zeros(len(queries), int)
    hit = np.full(len(queries), np.nan)
    average_precision = np.full(len(queries), np.nan)
    for row, (similarities, group) in enumerate(zip(_similarities(embeddings, ids, queries), relevant, strict=True)):
        top[row] = similarities.argmax()
        top_captioned[row] = np.where(captioned, similarities, -np.inf).argmax()
        others = [item for item in group if similarities[item] > -np.inf]
        if others:
            hit[row] = top[row] in others
            average_precision[row] = _average_precision(similarities, others)
    return Retrieved(top, top_captioned, hit, average_precision)


def _similarities(
    embeddings: Float[np.ndarray, "items size"], ids: Sequence[str], queries: Int[np.ndarray, " queries"]
) -> Iterator[Float[np.ndarray, " items"]]:
    """Yields each query's similarity to every item, with minus infinity for the items that have its id."""
    _, id_numbers = np.unique(ids, return_inverse=True)
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        chunk = queries[start : start + _QUERIES_AT_ONCE]
        same_id = id_numbers[chunk, None] == id_numbers
        yield from np.where(same_id, -np.inf, embeddings[chunk] @ embeddings.T)


def _average_precision(similarities: Float[np.ndarray, " items"], relevant: list[int]) -> float:
    """Averages, over the relevant items, the relevant share of all items that are at least as similar."""
    of_relevant = np.sort(similarities[relevant])
    relevant_at_least = len(of_relevant) - np.searchsorted(of_relevant, of_relevant)
    all_at_least = len(similarities) - np.searchsorted(np.sort(similarities), of_relevant)
    return float(np.mean(relevant_at_least / all_at_least))
