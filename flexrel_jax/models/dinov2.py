"""DINOv2's image tower: a baseline for appearance."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from flexrel_jax.models.axes import named
from flexrel_jax.models.config import ComputeConfig, TowerSize
from flexrel_jax.models.layers import dense, layer_norm
from flexrel_jax.models.transformer import BlockStyle, Transformer
from flexrel_jax.models.vit import cut_patches

PIXEL_MEAN, PIXEL_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Dinov2(nn.Module):
    """Its LayerScale factors are folded into the weights on loading, which leaves an ordinary block."""

    size: TowerSize
    compute: ComputeConfig
    patch: int

    @nn.compact
    def __call__(self, pixels: UInt8[Array, "batch size size 3"]) -> Float[Array, "batch tokens width"]:
        """The class token comes first."""
        width, dtype = self.size.width, self.compute.dtype
        images = (pixels / 255 - jnp.array(PIXEL_MEAN)) / jnp.array(PIXEL_STD)
        x = dense("patches", width, ("pixels",), ("width",), dtype)(cut_patches(images, self.patch))
        class_token = self.param("class_token", named(nn.initializers.zeros, "width"), (width,))
        x = jnp.concatenate([jnp.broadcast_to(class_token, (len(x), 1, width)), x], axis=1)
        x += self.param("positions", named(nn.initializers.zeros, "positions", "width"), x.shape[1:])
        x, _ = Transformer(self.size, self.compute, BlockStyle(activation="gelu"), name="transformer")(x[:, None])
        return layer_norm("norm", dtype)(x[:, 0])
