"""The image encoder: big_vision's ViT, as SigLIP uses it."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from flexrel_jax.models.axes import named
from flexrel_jax.models.config import ComputeConfig, EncoderConfig
from flexrel_jax.models.layers import dense, layer_norm
from flexrel_jax.models.transformer import Transformer


def scale_pixels(pixels: Real[Array, "batch size size 3"]) -> Float[Array, "batch size size 3"]:
    """Maps 0 to 255 onto -1 to 1. It is done on the device, so that hosts send a quarter of the bytes."""
    return pixels.astype(jnp.float32) / 127.5 - 1


def cut_patches(images: Float[Array, "batch size size channels"], patch: int) -> Float[Array, "batch patches values"]:
    """Cuts images into flat patches, row by row. Pixels past the last whole patch are dropped."""
    batch, size, _, channels = images.shape
    grid = size // patch
    cells = images[:, : grid * patch, : grid * patch].reshape(batch, grid, patch, grid, patch, channels)
    return cells.swapaxes(2, 3).reshape(batch, grid * grid, patch * patch * channels)


class ViT(nn.Module):
    """Gives one feature vector for each patch of an image."""

    config: EncoderConfig
    compute: ComputeConfig

    @nn.compact
    def __call__(self, images: Float[Array, "batch size size 3"]) -> Float[Array, "batch patches width"]:
        size = self.config.size
        dtype = self.compute.dtype
        x = dense("patches", size.width, ("pixels",), ("width",), dtype)(cut_patches(images, self.config.patch))
        initializer = named(nn.initializers.normal(size.width**-0.5), "positions", "width")
        x += self.param("positions", initializer, x.shape[1:]).astype(dtype)
        x, _ = Transformer(size, self.compute, name="transformer")(x[:, None])
        return layer_norm("norm", dtype)(x[:, 0])
