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
from flexrel_jax.pretrained.text_embedder import TextEmbedder, text_weight_shapes, without_surrogates

CLIP_STYLE = BlockStyle(activation="quick_gelu", epsilon=1e-5)
TEXT_RECIPE = {  # SigLIP's text tower has these names too
    "tokens/embedding": Origin("text_model.embeddings.token_embedding.weight"),
    "positions/embedding": Origin("text_model.embeddings.position_embedding.weight"),
    **conversion.torch_block("transformer/layers", "text_model.encoder.layers.{layer}", conversion.CLIP_BLOCK),
    **conversion.torch_norm("norm", "text_model.final_layer_norm"),
}

_DEFAULT_SIZE = TowerSize(width=512, depth=12, heads=8, mlp=2048)
_SHORT_LENGTHS = (6, 8, 10, 12, 16, 32)  # most phrases are short, and padding them all to full length is slow
_PIECES = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


class ClipText(nn.Module):
    """Embeds a text as a unit vector in the space that CLIP shares with images."""

    size: TowerSize
    compute: ComputeConfig
    vocab_size: int
    max_tokens: int
    embedding_size: int

    @nn.compact
    def __call__(self, ids: Int[Array, "batch tokens"]) -> Float[Array, "batch embedding"]:
        width = self.size.width
        dtype = self.compute.dtype
        batch, tokens = ids.shape
        x = embedding("tokens", self.vocab_size, width, "vocab", dtype)(ids)
        x += embedding("positions", self.max_tokens, width, "positions", dtype)(jnp.arange(tokens))
        causal = jnp.tri(tokens, dtype=bool)[None, None]
        x, _ = Transformer(self.size, self.compute, CLIP_STYLE, name="transformer")(x[:, None], causal)
        # The end token has the highest id. It cannot see the padding after it, so padding needs no mask.
        at_end = x[jnp.arange(batch), 0, ids.argmax(axis=1)]
        at_end = layer_norm("norm", dtype, CLIP_STYLE.epsilon)(at_end)
        return unit_length(dense("projection", self.embedding_size, ("width",), (None,), dtype, bias=False)(at_end))


def _read_merges(name: str) -> list[tuple[str, str]]:
    merges = []
    for line in read_bytes(model_file(name, "merges.txt")).decode().splitlines():
        if line and not line.startswith("#version"):
            left, _, right = line.partition(" ")
            merges.append((left, right))
    return merges


def _load_tokenizer(name: str) -> Callable[[str], list[int]]:
    """Builds CLIP's byte-pair tokenizer, as a function from a text to its ids between the start and end tokens."""
    vocabulary = read_json(model_file(name, "vocab.json"))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, _read_merges(name), end_of_word_suffix="</w>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    into_pieces = pre_tokenizers.Split(tokenizers.Regex(_PIECES), "removed", invert=True)
    into_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([into_pieces, into_bytes])
    start = vocabulary["<|startoftext|>"]
    end = vocabulary["<|endoftext|>"]
    return lambda text: [start, *tokenizer.encode(without_surrogates(text)).ids, end]


def clip_text_embedder(
    name: str, config: Mapping[str, Any], tensors: dict[str, np.ndarray], compute: ComputeConfig
) -> TextEmbedder:
    """Builds the text tower of the checkpoint `name`, from its tensors "text_model.*" and "text_projection.weight"."""
    text_config = config.get("text_config", {})
    default_max_tokens = 77 if config["model_type"] == "clip" else 16
    module = ClipText(
        tower_size(text_config, _DEFAULT_SIZE),
        compute,
        vocab_size=text_config.get("vocab_size", 49_408),
        max_tokens=text_config.get("max_position_embeddings", default_max_tokens),
        embedding_size=config.get("projection_dim", 512),
    )
    recipe = TEXT_RECIPE | conversion.torch_linear("projection", "text_projection")
    weights = conversion.convert(under("text_", tensors), recipe, text_weight_shapes(module), name)
    shorter = [length for length in _SHORT_LENGTHS if length < module.max_tokens]
    return TextEmbedder(module, weights, _load_tokenizer(name), lengths=(*shorter, module.max_tokens))
