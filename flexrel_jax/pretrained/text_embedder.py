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
    module: nn.Module
    weights: Weights
    split: Callable[[str], list[int]]
    lengths: tuple[int, ...] = (16, 32, 64, MAX_TOKENS)  # the few shapes that texts are padded to
    padding: int = 0

    def tokenize(self, text: str, size: int) -> Int[np.ndarray, " size"]:
        """A longer text loses its end, but keeps its closing token."""
        ids = self.split(text)
        ids = ids if len(ids) <= size else ids[: size - 1] + ids[-1:]
        return np.array(ids + [self.padding] * (size - len(ids)), np.int32)

    def embed(self, texts: Sequence[str]) -> Float[np.ndarray, "texts embedding"]:
        """Unit vectors. Each distinct text is embedded once, in a shape that depends on it alone."""
        by_length = collections.defaultdict(list)
        for text in dict.fromkeys(texts):
            tokens = len(self.split(text))
            by_length[next((size for size in self.lengths if size >= tokens), self.lengths[-1])].append(text)
        rows = jax.local_device_count() * (64 if jax.default_backend() == "cpu" else 256)
        batches = [(size, batch) for size, own in by_length.items() for batch in in_batches(own, rows)]
        vectors: dict[str, np.ndarray] = {}
        for size, batch in progress(batches, "Embedding text", "batches", delay=10):
            ids = np.zeros((rows, size), np.int32)
            ids[: len(batch)] = [self.tokenize(text, size) for text in batch]
            vectors.update(zip(batch, np.asarray(self._apply(ids)), strict=False))
        return np.array([vectors[text] for text in texts])

    @functools.cached_property
    def _apply(self) -> Callable[[np.ndarray], jax.Array]:
        """Splits a batch over this process's devices."""
        mesh = Mesh(jax.local_devices(), "texts")
        whole, split = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("texts"))
        apply, weights = jax.jit(self.module.apply), jax.device_put(variables(self.weights), whole)
        return lambda ids: apply(weights, jax.device_put(ids, split))


def text_weight_shapes(module: nn.Module) -> Weights:
    return weight_shapes(module, np.zeros((1, 1), np.int32))


def pool_words(x: Float[Array, "batch tokens width"], ids: Int[Array, "batch tokens"]) -> Float[Array, "batch width"]:
    return unit_length((x.astype(jnp.float32) * (ids != 0)[..., None]).sum(axis=1))
