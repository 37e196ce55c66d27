"""CLIP's text tower, which OWL-ViT uses for its queries."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from flexrel_jax.models.config import ComputeConfig, TowerSize
from flexrel_jax.models.flexrel import unit_length
from flexrel_jax.models.layers import dense, embedding, layer_norm
from flexrel_jax.models.transformer import BlockStyle, Transformer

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
