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

PIXEL_MEAN = (0.48145466, 0.4578275, 0.40821073)
PIXEL_STD = (0.26862954, 0.26130258, 0.27577711)


class Candidates(NamedTuple):
    """What each patch predicts, before any text is known."""

    boxes: Float[Array, "batch patches 4"]  # as fractions of the model's square input
    embeddings: Float[Array, "batch patches embedding"]
    shifts: Float[Array, "batch patches 1"]
    scales: Float[Array, "batch patches 1"]
    objectness: Float[Array, "batch patches"] | None  # OWLv2 only

    def logits(self, queries: Float[Array, "batch queries embedding"]) -> Float[Array, "batch patches queries"]:
        """Scores each patch's box against each text embedding."""
        cosines = jnp.einsum("bpe,bqe->bpq", self.embeddings, queries, precision="highest")
        return (cosines + self.shifts) * self.scales


def _linear(name: str, outputs: int) -> nn.Module:
    """Makes a layer of a head. The heads are small, so they stay in float32 and are not sharded."""
    return dense(name, outputs, (None,), (None,), "float32")


class Head(nn.Module):
    """Predicts `outputs` numbers for each patch, with three dense layers."""

    outputs: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch patches width"]) -> Float[Array, "batch patches outputs"]:
        for name in ("dense0", "dense1"):
            x = jax.nn.gelu(_linear(name, x.shape[-1])(x), approximate=False)
        return _linear("dense2", self.outputs)(x)


def _box_prior(grid: int) -> Float[Array, "patches 4"]:
    """Gives each patch's default box, in logits: the size of one patch, centred on the patch's lower right corner."""
    y, x = (jnp.indices((grid, grid)).reshape(2, -1) + 1) / grid
    side = jnp.full_like(x, 1 / grid)
    prior = jnp.stack([x, y, side, side], axis=1)
    return jnp.log(prior + 1e-4) - jnp.log1p(1e-4 - prior)


class Owl(nn.Module):
    """Predicts a box and a text-matching embedding at every patch of an image."""

    size: TowerSize
    compute: ComputeConfig
    patch: int
    embedding_size: int
    has_objectness: bool

    @nn.compact
    def __call__(self, pixels: UInt8[Array, "batch size size 3"]) -> Candidates:
        features = self._patch_features(pixels)
        box_logits = Head(4, name="box_head")(features) + _box_prior(pixels.shape[1] // self.patch)
        centres, sides = jnp.split(jax.nn.sigmoid(box_logits), 2, axis=-1)
        embeddings = _linear("embedding", self.embedding_size)(features)
        return Candidates(
            boxes=jnp.concatenate([centres - sides / 2, centres + sides / 2], axis=-1),
            embeddings=embeddings / (jnp.linalg.norm(embeddings, axis=-1, keepdims=True) + 1e-6),
            shifts=_linear("shift", 1)(features),
            scales=jax.nn.elu(_linear("scale", 1)(features)) + 1,
            objectness=Head(1, name="objectness_head")(features)[..., 0] if self.has_objectness else None,
        )

    def _patch_features(self, pixels: UInt8[Array, "batch size size 3"]) -> Float[Array, "batch patches width"]:
        """Runs CLIP's image tower, and multiplies the class token into every patch."""
        width = self.size.width
        dtype = self.compute.dtype
        epsilon = CLIP_STYLE.epsilon
        images = (pixels / 255 - jnp.array(PIXEL_MEAN)) / jnp.array(PIXEL_STD)
        x = dense("patches", width, ("pixels",), ("width",), dtype, bias=False)(cut_patches(images, self.patch))
        class_token = self.param("class_token", named(nn.initializers.zeros, "width"), (width,))
        x = jnp.concatenate([jnp.broadcast_to(class_token, (len(x), 1, width)), x], axis=1)
        x += self.param("positions", named(nn.initializers.zeros, "positions", "width"), x.shape[1:])
        x = layer_norm("input_norm", dtype, epsilon)(x)
        x, _ = Transformer(self.size, self.compute, CLIP_STYLE, name="transformer")(x[:, None])
        x = layer_norm("norm", "float32", epsilon)(x[:, 0])
        return layer_norm("merged_norm", "float32", epsilon)(x[:, 1:] * x[:, :1])
