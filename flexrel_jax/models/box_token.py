"""Turns a box and a style into the token that starts a segment."""

import math

import flax.linen as nn
from jaxtyping import Array, Float

from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.rows import Regions
from flexrel_jax.models.layers import dense, embedding
from flexrel_jax.models.pooling import region_weights
from flexrel_jax.models.products import product


class BoxToken(nn.Module):
    """A linear map of the box's corners, to which the style and the features under the box may be added."""

    width: int
    pooled: bool
    styled: bool
    dtype: str
    scale: float = 1.0  # of its initial values

    @nn.compact
    def __call__(
        self, regions: Regions[Array], features: Float[Array, "batch patches features"]
    ) -> Float[Array, "batch slots width"]:
        # bfloat16 has 8 bits, too few for a coordinate.
        corners = dense("corners", self.width, (None,), ("width",), "float32", scale=self.scale**2)
        token = corners(regions.boxes).astype(self.dtype)
        if self.styled:
            token += embedding("styles", len(Style), self.width, None, self.dtype, stddev=self.scale)(regions.styles)
        if self.pooled:
            weights = region_weights(regions, math.isqrt(features.shape[1])).astype(self.dtype)
            pooled = dense("pooled", self.width, ("features",), ("width",), self.dtype, scale=self.scale**2)
            token += pooled(product("bsp,bpf->bsf", weights, features))
        return token
