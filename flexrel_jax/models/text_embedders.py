"""Frozen text models: padded token ids to unit vectors."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from flexrel_jax.models.config import ComputeConfig, TowerSize
from flexrel_jax.models.flexrel import unit_length
from flexrel_jax.models.layers import dense, embedding, layer_norm
from flexrel_jax.models.transformer import BlockStyle, Transformer

_BERT = BlockStyle(activation="gelu", epsilon=1e-12, post_norm=True)


def _pool(x: Float[Array, "batch tokens width"], ids: Int[Array, "batch tokens"]) -> Float[Array, "batch width"]:
    return unit_length((x.astype(jnp.float32) * (ids != 0)[..., None]).sum(axis=1))


class MiniLM(nn.Module):
    """all-MiniLM-L6-v2: BERT, mean pooling and normalisation."""

    compute: ComputeConfig
    size: TowerSize = TowerSize(width=384, depth=6, heads=12, mlp=1536)
    vocab_size: int = 30_522
    max_tokens: int = 512

    @nn.compact
    def __call__(self, ids: Int[Array, "batch tokens"]) -> Float[Array, "batch width"]:
        width, dtype = self.size.width, self.compute.dtype
        x = embedding("tokens", self.vocab_size, width, "vocab", dtype)(ids)
        x += embedding("positions", self.max_tokens, width, "positions", dtype)(jnp.arange(ids.shape[1]))
        x += embedding("token_types", 2, width, None, dtype)(jnp.zeros((), int))
        x = layer_norm("norm", dtype, _BERT.epsilon)(x)
        mask = (ids != 0)[:, None, None, :]
        x, _ = Transformer(self.size, self.compute, _BERT, name="transformer")(x[:, None], mask)
        return _pool(x[:, 0], ids)


class SiglipText(nn.Module):
    """It has no padding mask and pools the last position, so its input is always padded to full length."""

    size: TowerSize
    compute: ComputeConfig
    vocab_size: int
    max_tokens: int

    @nn.compact
    def __call__(self, ids: Int[Array, "batch tokens"]) -> Float[Array, "batch width"]:
        width, dtype = self.size.width, self.compute.dtype
        x = embedding("tokens", self.vocab_size, width, "vocab", dtype)(ids)
        x += embedding("positions", self.max_tokens, width, "positions", dtype)(jnp.arange(ids.shape[1]))
        x, _ = Transformer(self.size, self.compute, name="transformer")(x[:, None])
        return unit_length(
            dense("projection", width, ("width",), (None,), dtype)(layer_norm("norm", dtype)(x[:, 0, -1]))
        )


class HashedWords(nn.Module):
    """A stand-in for MiniLM that needs no download: the sum of a fixed random vector for each word."""

    width: int
    buckets: int = 2048

    @nn.compact
    def __call__(self, ids: Int[Array, "batch tokens"]) -> Float[Array, "batch width"]:
        return _pool(embedding("tokens", self.buckets, self.width, "vocab", "float32")(ids), ids)
