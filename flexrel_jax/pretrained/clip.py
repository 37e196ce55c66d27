"""CLIP's text tower and tokenizer, from a CLIP, OWL-ViT or OWLv2 checkpoint."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import tokenizers
from jaxtyping import Array, Float, Int
from tokenizers import normalizers, pre_tokenizers

from flexrel_jax.input_pipeline.support.files import read_bytes, read_json
from flexrel_jax.models.config import ComputeConfig, TowerSize
from flexrel_jax.models.flexrel import unit_length
from flexrel_jax.models.layers import dense, embedding, layer_norm
from flexrel_jax.models.transformer import BlockStyle, Transformer
from flexrel_jax.models.weights import under
from flexrel_jax.pretrained import conversion
from flexrel_jax.pretrained.conversion import Origin
from flexrel_jax.pretrained.hub import model_file, tower_size
from flexrel_jax.pretrained.text_embedder import TextEmbedder, text_weight_shapes

CLIP_STYLE = BlockStyle(activation="quick_gelu", epsilon=1e-5)


class ClipText(nn.Module):
    size: TowerSize
    compute: ComputeConfig
    vocab_size: int
    max_tokens: int
    embedding_size: int

    @nn.compact
    def __call__(self, ids: Int[Array, "batch tokens"]) -> Float[Array, "batch embedding"]:
        """Causal, and read at the end token, which has the highest id. So padding needs no mask."""
        width, dtype, tokens = self.size.width, self.compute.dtype, ids.shape[1]
        x = embedding("tokens", self.vocab_size, width, "vocab", dtype)(ids)
        x += embedding("positions", self.max_tokens, width, "positions", dtype)(jnp.arange(tokens))
        causal = jnp.tri(tokens, dtype=bool)[None, None]
        x, _ = Transformer(self.size, self.compute, CLIP_STYLE, name="transformer")(x[:, None], causal)
        x = layer_norm("norm", dtype, CLIP_STYLE.epsilon)(x[jnp.arange(len(ids)), 0, ids.argmax(axis=1)])
        return unit_length(dense("projection", self.embedding_size, ("width",), (None,), dtype, bias=False)(x))


TEXT_RECIPE = {  # SigLIP's text tower has these names too
    "tokens/embedding": Origin("text_model.embeddings.token_embedding.weight"),
    "positions/embedding": Origin("text_model.embeddings.position_embedding.weight"),
    **conversion.torch_block("transformer/layers", "text_model.encoder.layers.{layer}", conversion.CLIP_BLOCK),
    **conversion.torch_norm("norm", "text_model.final_layer_norm"),
}
_DEFAULT_SIZE = TowerSize(width=512, depth=12, heads=8, mlp=2048)
_PIECES = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


def _load_tokenizer(name: str) -> Callable[[str], list[int]]:
    vocabulary = read_json(model_file(name, "vocab.json"))
    lines = read_bytes(model_file(name, "merges.txt")).decode().splitlines()
    merges = [line.partition(" ")[::2] for line in lines if line and not line.startswith("#version")]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, end_of_word_suffix="</w>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    split = pre_tokenizers.Split(tokenizers.Regex(_PIECES), "removed", invert=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    start, end = vocabulary["<|startoftext|>"], vocabulary["<|endoftext|>"]
    return lambda text: [start, *tokenizer.encode(text.encode(errors="ignore").decode()).ids, end]


def clip_text_embedder(
    name: str, config: Mapping[str, Any], tensors: dict[str, np.ndarray], compute: ComputeConfig
) -> TextEmbedder:
    """`tensors` has the names "text_model.*" and "text_projection.weight"."""
    text = config.get("text_config", {})
    max_tokens = text.get("max_position_embeddings", 77 if config["model_type"] == "clip" else 16)
    sizes = text.get("vocab_size", 49_408), max_tokens, config.get("projection_dim", 512)
    module = ClipText(tower_size(text, _DEFAULT_SIZE), compute, *sizes)
    recipe = TEXT_RECIPE | conversion.torch_linear("projection", "text_projection")
    weights = conversion.convert(under("text_", tensors), recipe, text_weight_shapes(module), name)
    lengths = (*(length for length in (6, 8, 10, 12, 16, 32) if length < max_tokens), max_tokens)
    return TextEmbedder(module, weights, _load_tokenizer(name), lengths)
