"""Loads the frozen text embedder that relational targets come from: MiniLM, or its stand-in."""

import collections
import dataclasses
import functools
import zlib
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import numpy as np
import tokenizers
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Float, Int

from flexrel_jax.models.config import ComputeConfig
from flexrel_jax.models.text_embedders import HashedWords, MiniLM
from flexrel_jax.models.weights import Weights, variables, weight_shapes
from flexrel_jax.pretrained import conversion
from flexrel_jax.pretrained.arrays import read_safetensors
from flexrel_jax.pretrained.conversion import Origin
from flexrel_jax.pretrained.hub import model_file
from input_pipeline.files import read_bytes
from input_pipeline.progress import progress
from input_pipeline.streams import in_batches

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
STAND_IN = "hashed_words_stand_in"
MAX_TOKENS = 256  # where sentence-transformers cuts MiniLM's input

_BERT_BLOCK = {
    "attention/query": "attention.self.query",
    "attention/key": "attention.self.key",
    "attention/value": "attention.self.value",
    "attention/out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "mlp/up": "intermediate.dense",
    "mlp/down": "output.dense",
    "mlp_norm": "output.LayerNorm",
}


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


def text_module(name: str, width: int, compute: ComputeConfig) -> nn.Module:
    """The embedder's architecture, with nothing downloaded."""
    return HashedWords(width) if name == STAND_IN else MiniLM(dataclasses.replace(compute, attention_kernel="xla"))


def text_weight_shapes(module: nn.Module) -> Weights:
    return weight_shapes(module, np.zeros((1, 1), np.int32))


def load_text_embedder(name: str, width: int, compute: ComputeConfig) -> TextEmbedder:
    """`name` is STAND_IN, or a folder or Hugging Face id with all-MiniLM-L6-v2's architecture."""
    module = text_module(name, width, compute)
    if isinstance(module, HashedWords):
        # RandomState's stream is frozen across NumPy versions, so a resumed run keeps its targets.
        table = np.random.RandomState(0).standard_normal((module.buckets, width)).astype(np.float32)
        return TextEmbedder(module, {"tokens/embedding": table}, functools.partial(_hash_words, buckets=module.buckets))

    path = model_file(name, "model.safetensors")
    published = {key: array for key, array in read_safetensors(path).items() if not key.startswith("pooler.")}
    recipe = {
        "tokens/embedding": Origin("embeddings.word_embeddings.weight"),
        "positions/embedding": Origin("embeddings.position_embeddings.weight"),
        "token_types/embedding": Origin("embeddings.token_type_embeddings.weight"),
        **conversion.torch_norm("norm", "embeddings.LayerNorm"),
        **conversion.torch_block("transformer/layers", "encoder.layer.{layer}", _BERT_BLOCK),
    }
    weights = conversion.convert(published, recipe, text_weight_shapes(module), str(path))
    tokenizer = tokenizers.Tokenizer.from_buffer(read_bytes(model_file(name, "tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    # JSON can hold half of a surrogate pair, which the tokenizer refuses.
    return TextEmbedder(module, weights, lambda text: tokenizer.encode(text.encode(errors="ignore").decode()).ids)


def _hash_words(text: str, buckets: int) -> list[int]:
    return [1 + zlib.crc32(word.encode(errors="ignore")) % (buckets - 1) for word in text.lower().split()]
