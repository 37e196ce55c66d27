"""SigLIP's text tower and tokenizer."""

import string
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import sentencepiece
from jaxtyping import Array, Float, Int

from flexrel_jax.input_pipeline.support.files import read_bytes
from flexrel_jax.models.config import VIT_SIZES, ComputeConfig, TowerSize
from flexrel_jax.models.flexrel import unit_length
from flexrel_jax.models.layers import dense, embedding, layer_norm
from flexrel_jax.models.transformer import Transformer
from flexrel_jax.models.weights import under
from flexrel_jax.pretrained import conversion
from flexrel_jax.pretrained.clip import TEXT_RECIPE
from flexrel_jax.pretrained.hub import model_file, tower_size
from flexrel_jax.pretrained.text_embedder import TextEmbedder, text_weight_shapes

_SIGLIP_END = 1  # also its padding
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class SiglipText(nn.Module):
    """Embeds a text as a unit vector in the space that SigLIP shares with images.

    It has no padding mask and pools the last position, so its input is always padded to full length.
    """

    size: TowerSize
    compute: ComputeConfig
    vocab_size: int
    max_tokens: int

    @nn.compact
    def __call__(self, ids: Int[Array, "batch tokens"]) -> Float[Array, "batch width"]:
        width = self.size.width
        dtype = self.compute.dtype
        x = embedding("tokens", self.vocab_size, width, "vocab", dtype)(ids)
        x += embedding("positions", self.max_tokens, width, "positions", dtype)(jnp.arange(ids.shape[1]))
        x, _ = Transformer(self.size, self.compute, name="transformer")(x[:, None])
        last = layer_norm("norm", dtype)(x[:, 0, -1])
        return unit_length(dense("projection", width, ("width",), (None,), dtype)(last))


def siglip_text_embedder(
    name: str, config: Mapping[str, Any], tensors: dict[str, np.ndarray], compute: ComputeConfig
) -> TextEmbedder:
    """Builds the text tower of the checkpoint `name`, from its tensors "text_model.*"."""
    text_config = config.get("text_config", {})
    module = SiglipText(
        tower_size(text_config, VIT_SIZES["B"]),
        compute,
        vocab_size=text_config.get("vocab_size", 32_000),
        max_tokens=text_config.get("max_position_embeddings", 64),
    )
    recipe = TEXT_RECIPE | conversion.torch_linear("projection", "text_model.head")
    weights = conversion.convert(under("text_model.", tensors), recipe, text_weight_shapes(module), name)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=read_bytes(model_file(name, "spiece.model")))

    def split(text: str) -> list[int]:
        words = text.lower().translate(_NO_PUNCTUATION).split()
        return [*pieces.encode(" ".join(words)), _SIGLIP_END]

    return TextEmbedder(module, weights, split, lengths=(module.max_tokens,), padding=_SIGLIP_END)
