"""SigLIP's whole image tower: the ViT that FlexRel shares, and the pooling head that only SigLIP has."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from flexrel_jax.models.attention import Attention
from flexrel_jax.models.axes import named
from flexrel_jax.models.config import ComputeConfig, EncoderConfig, TowerSize
from flexrel_jax.models.layers import layer_norm
from flexrel_jax.models.transformer import NO_MEMORY, Mlp
from flexrel_jax.models.vit import ViT


class AttentionPool(nn.Module):
    """Turns patch features into SigLIP's image embedding. FlexRel's decoder does not use it."""

    size: TowerSize
    compute: ComputeConfig

    @nn.compact
    def __call__(self, features: Float[Array, "batch patches width"]) -> Float[Array, "batch width"]:
        width = self.size.width
        dtype = self.compute.dtype
        probe = self.param("probe", named(nn.initializers.normal(width**-0.5), "width"), (width,))
        probes = jnp.broadcast_to(probe, (len(features), 1, 1, width))
        x, _ = Attention(self.size, self.compute, name="attention")(probes, features[:, None], None, NO_MEMORY)
        x += Mlp(self.size, dtype, name="mlp")(layer_norm("mlp_norm", dtype)(x))
        return x[:, 0, 0]


class PooledViT(nn.Module):
    """Turns images into their patch features and their pooled embedding."""

    config: EncoderConfig
    compute: ComputeConfig

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch size size 3"]
    ) -> tuple[Float[Array, "batch patches width"], Float[Array, "batch width"]]:
        features = ViT(self.config, self.compute, name="encoder")(images)
        return features, AttentionPool(self.config.size, self.compute, name="pool")(features)
