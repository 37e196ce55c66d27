"""Runs a frozen text model, which turns texts into unit vectors."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int

from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.models.flexrel import unit_length
from flexrel_jax.models.weights import Weights, variables, weight_shapes

MAX_TOKENS = 256  # where sentence-transformers cuts MiniLM's input


@dataclasses.dataclass(frozen=True, eq=False)
class TextEmbedder:
    """Holds a text model with its weights and tokenizer, and embeds texts with it."""

    module: nn.Module
    weights: Weights
    split: Callable[[str], list[int]]  # from a text to all of its token ids
    lengths: tuple[int, ...] = (16, 32, 64, MAX_TOKENS)  # the few shapes that texts are padded to
    padding: int = 0

    def tokenize(self, text: str, size: int) -> Int[np.ndarray, " size"]:
        """Gives a text's ids, padded to `size`. A longer text loses its end, but keeps its closing token."""
        ids = self.split(text)
        if len(ids) > size:
            ids = ids[: size - 1] + ids[-1:]
        return np.array(ids + [self.padding] * (size - len(ids)), np.int32)

    def embed(self, texts: Sequence[str]) -> Float[np.ndarray, "texts embedding"]:
        """Embeds texts as unit vectors. Each distinct text is embedded once, in a shape that depends on it alone."""
        rows = jax.local_device_count() * (64 if jax.default_backend() == "cpu" else 256)
        vectors: dict[str, np.ndarray] = {}
        for length, batch in progress(self._batches(texts, rows), "Embedding text", "batches", delay=10):
            ids = np.zeros((rows, length), np.int32)
            ids[: len(batch)] = [self.tokenize(text, length) for text in batch]
            embedded = np.asarray(self._apply(ids))[: len(batch)]
            vectors.update(zip(batch, embedded, strict=True))
        return np.array([vectors[text] for text in texts])

    def _batches(self, texts: Sequence[str], rows: int) -> list[tuple[int, list[str]]]:
        """Groups the distinct texts into batches of up to `rows`, each with the length that its texts are padded to."""
        by_length = collections.defaultdict(list)
        for text in dict.fromkeys(texts):
            by_length[self._padded_length(text)].append(text)
        batches = []
        for length, alike in by_length.items():
            batches += [(length, batch) for batch in in_batches(alike, rows)]
        return batches

    def _padded_length(self, text: str) -> int:
        tokens = len(self.split(text))
        return min((length for length in self.lengths if length >= tokens), default=self.lengths[-1])

    @functools.cached_property
    def _apply(self) -> Callable[[np.ndarray], jax.Array]:
        """The compiled model, which splits a batch over this process's devices."""
        mesh = Mesh(jax.local_devices(), "texts")
        replicated = NamedSharding(mesh, PartitionSpec())
        by_text = NamedSharding(mesh, PartitionSpec("texts"))
        apply = jax.jit(self.module.apply)
        weights = jax.device_put(variables(self.weights), replicated)
        return lambda ids: apply(weights, jax.device_put(ids, by_text))


def text_weight_shapes(module: nn.Module) -> Weights:
    """Gives the shapes of a text model's weights, without making them."""
    return weight_shapes(module, np.zeros((1, 1), np.int32))


def pool_words(x: Float[Array, "batch tokens width"], ids: Int[Array, "batch tokens"]) -> Float[Array, "batch width"]:
    """Averages each text's token vectors into a unit vector, leaving out the padding, whose id is 0."""
    is_token = (ids != 0)[..., None]
    return unit_length((x.astype(jnp.float32) * is_token).sum(axis=1))


def without_surrogates(text: str) -> str:
    """Drops halves of surrogate pairs, which JSON can hold and `tokenizers` refuses."""
    return text.encode(errors="ignore").decode()
