"""A stand-in for MiniLM that needs no download."""

import functools
import zlib

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float, Int

from flexrel_jax.models.layers import embedding
from flexrel_jax.pretrained.text_embedder import TextEmbedder, pool_words

STAND_IN = "hashed_words_stand_in"


class HashedWords(nn.Module):
    """Embeds a text as the normalised sum of a fixed random vector for each word."""

    width: int
    buckets: int = 2048

    @nn.compact
    def __call__(self, ids: Int[Array, "batch tokens"]) -> Float[Array, "batch width"]:
        return pool_words(embedding("tokens", self.buckets, self.width, "vocab", "float32")(ids), ids)


def _hash_words(text: str, buckets: int) -> list[int]:
    """Gives each word an id from 1 up, since 0 is padding."""
    hashes = [zlib.crc32(word.encode(errors="ignore")) for word in text.lower().split()]
    return [1 + word_hash % (buckets - 1) for word_hash in hashes]


def load_hashed_words(module: HashedWords) -> TextEmbedder:
    # RandomState's stream is frozen across NumPy versions, so a resumed run keeps its targets.
    """Gives the stand-in its vectors, which are the same on every machine."""
    table = np.random.RandomState(0).standard_normal((module.buckets, module.width)).astype(np.float32)
    return TextEmbedder(module, {"tokens/embedding": table}, functools.partial(_hash_words, buckets=module.buckets))
