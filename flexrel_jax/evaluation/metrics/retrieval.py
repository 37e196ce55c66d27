"""Nearest neighbours within a gallery. A query is excluded by its id: dropping the first rank would fail on ties."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

_QUERIES_AT_ONCE = 512


class Retrieved(NamedTuple):
    top: Int[np.ndarray, " queries"]
    top_captioned: Int[np.ndarray, " queries"]
    hit: Float[np.ndarray, " queries"]  # whether `top` is relevant; NaN where nothing is
    average_precision: Float[np.ndarray, " queries"]


def unit(vectors: Float[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch size"]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def retrieve(
    embeddings: Float[np.ndarray, "items size"],
    ids: Sequence[str],
    queries: Int[np.ndarray, " queries"],
    relevant: Sequence[Collection[int]],
    captioned: Bool[np.ndarray, " items"],
) -> Retrieved:
    """`relevant` lists, for each query, the items of its group."""
    numbers, rows = np.unique(ids, return_inverse=True)[1], []
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        chunk = queries[start : start + _QUERIES_AT_ONCE]
        similarities = np.where(numbers[chunk, None] == numbers, -np.inf, embeddings[chunk] @ embeddings.T)
        for own, group in zip(similarities, relevant[start : start + _QUERIES_AT_ONCE], strict=True):
            top, hit, precision = own.argmax(), np.nan, np.nan
            if others := [item for item in group if own[item] > -np.inf]:
                hits, ranked = np.sort(own[others]), np.sort(own)
                at_least = [len(scores) - np.searchsorted(scores, hits) for scores in (hits, ranked)]
                hit, precision = float(top in others), float(np.mean(at_least[0] / at_least[1]))
            rows.append((top, np.where(captioned, own, -np.inf).argmax(), hit, precision))
    return Retrieved(*map(np.array, zip(*rows, strict=True)))
