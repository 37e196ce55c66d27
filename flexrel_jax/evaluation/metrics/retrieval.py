"""Nearest neighbours within a gallery."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

_QUERIES_AT_ONCE = 1024


def unit(vectors: Float[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch size"]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def nearest_other(embeddings: Float[np.ndarray, "items size"], ids: Sequence[str]) -> Int[np.ndarray, " items"]:
    """Each item's most similar one with another id. Dropping the first rank instead would go wrong on ties."""
    numbers = np.unique(ids, return_inverse=True)[1]
    nearest = []
    for start in range(0, len(embeddings), _QUERIES_AT_ONCE):
        queries = slice(start, start + _QUERIES_AT_ONCE)
        same = numbers[queries, None] == numbers[None, :]
        nearest.append(np.where(same, -np.inf, embeddings[queries] @ embeddings.T).argmax(axis=1))
    return np.concatenate(nearest)
