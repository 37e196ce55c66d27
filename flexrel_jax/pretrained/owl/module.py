"""The image side of OWL-ViT and OWLv2: every patch predicts one box, and how well it would match any text."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from flexrel_jax.models.axes import named
from flexrel_jax.models.config import ComputeConfig, TowerSize
from flexrel_jax.models.layers import dense, layer_norm
from flexrel_jax.models.transformer import Transformer
from flexrel_jax.models.vit import cut_patches
from flexrel_jax.pretrained.clip import CLIP_STYLE

PIXEL_MEAN, PIXEL_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


class Candidates(NamedTuple):
    boxes: Float[Array, "batch patches 4"]  # as fractions of the model's square input
    embeddings: Float[Array, "batch patches embedding"]
    shifts: Float[Array, "batch patches 1"]
    scales: Float[Array, "batch patches 1"]
    objectness: Float[Array, "batch patches"] | None  # OWLv2 only

    def logits(self, queries: Float[Array, "batch queries embedding"]) -> Float[Array, "batch patches queries"]:
        return (jnp.einsum("bpe,bqe->bpq", self.embeddings, queries, precision="highest") + self.shifts) * self.scales


class Head(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch patches width"]) -> Float[Array, "batch patches outputs"]:
        for name in ("dense0", "dense1"):
            x = jax.nn.gelu(dense(name, x.shape[-1], (None,), (None,), "float32")(x), approximate=False)
        return dense("dense2", self.outputs, (None,), (None,), "float32")(x)


def _box_prior(grid: int) -> Float[Array, "patches 4"]:
    """In logits: a box of one patch, centred on the patch's lower right corner."""
    y, x = (jnp.indices((grid, grid)).reshape(2, -1) + 1) / grid
    prior = jnp.stack([x, y, jnp.full_like(x, 1 / grid), jnp.full_like(x, 1 / grid)], axis=1)
    return jnp.log(prior + 1e-4) - jnp.log1p(1e-4 - prior)


class Owl(nn.Module):
    size: TowerSize
    compute: ComputeConfig
    patch: int
    embedding_size: int
    has_objectness: bool

    @nn.compact
    def __call__(self, pixels: UInt8[Array, "batch size size 3"]) -> Candidates:
        width, dtype, epsilon = self.size.width, self.compute.dtype, CLIP_STYLE.epsilon
        images = (pixels / 255 - jnp.array(PIXEL_MEAN)) / jnp.array(PIXEL_STD)
        x = dense("patches", width, ("pixels",), ("width",), dtype, bias=False)(cut_patches(images, self.patch))
        class_token = self.param("class_token", named(nn.initializers.zeros, "width"), (width,))
        x = jnp.concatenate([jnp.broadcast_to(class_token, (len(x), 1, width)), x], axis=1)
        x += self.param("positions", named(nn.initializers.zeros, "positions", "width"), x.shape[1:])
        x = layer_norm("input_norm", dtype, epsilon)(x)
        x, _ = Transformer(self.size, self.compute, CLIP_STYLE, name="transformer")(x[:, None])
        x = layer_norm("norm", "float32", epsilon)(x[:, 0])
        x = layer_norm("merged_norm", "float32", epsilon)(x[:, 1:] * x[:, :1])

        def linear(name: str, outputs: int) -> Array:
            return dense(name, outputs, (None,), (None,), "float32")(x)

        prior = _box_prior(pixels.shape[1] // self.patch)
        centres, sides = jnp.split(jax.nn.sigmoid(Head(4, name="box_head")(x) + prior), 2, axis=-1)
        embeddings = linear("embedding", self.embedding_size)
        return Candidates(
            jnp.concatenate([centres - sides / 2, centres + sides / 2], axis=-1),
            embeddings / (jnp.linalg.norm(embeddings, axis=-1, keepdims=True) + 1e-6),
            linear("shift", 1),
            jax.nn.elu(linear("scale", 1)) + 1,
            Head(1, name="objectness_head")(x)[..., 0] if self.has_objectness else None,
        )
