"""DINOv2's image tower, a baseline that measures how images look."""

import dataclasses
import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image

from flexrel_jax.models.axes import named
from flexrel_jax.models.config import VIT_SIZES, ComputeConfig, TowerSize
from flexrel_jax.models.flexrel import unit_length
from flexrel_jax.models.layers import dense, layer_norm
from flexrel_jax.models.transformer import BlockStyle, Transformer
from flexrel_jax.models.vit import cut_patches
from flexrel_jax.models.weights import Weights, weight_shapes
from flexrel_jax.pretrained import conversion
from flexrel_jax.pretrained.arrays import read_safetensors
from flexrel_jax.pretrained.conversion import Origin, Recipe
from flexrel_jax.pretrained.hub import model_config, model_file, tower_size
from flexrel_jax.pretrained.image_batches import batch_size_for, in_fixed_batches, local_compute, replicated_variables

PIXEL_MEAN = (0.485, 0.456, 0.406)
PIXEL_STD = (0.229, 0.224, 0.225)

_IMAGE_SIZE = 224
_BLOCK = {
    "attention_norm": "norm1",
    "attention/query": "attention.attention.query",
    "attention/key": "attention.attention.key",
    "attention/value": "attention.attention.value",
    "attention/out": "attention.output.dense",
    "mlp_norm": "norm2",
    "mlp/up": "mlp.fc1",
    "mlp/down": "mlp.fc2",
}
_LAYER_SCALES = {"attention/out": "layer_scale1", "mlp/down": "layer_scale2"}  # by the part whose output is scaled


class Dinov2(nn.Module):
    """Turns images into DINOv2's features: the class token's first, then each patch's.

    Its LayerScale factors are folded into the weights on loading, which leaves an ordinary block.
    """

    size: TowerSize
    compute: ComputeConfig
    patch: int

    @nn.compact
    def __call__(self, pixels: UInt8[Array, "batch size size 3"]) -> Float[Array, "batch tokens width"]:
        width = self.size.width
        dtype = self.compute.dtype
        images = (pixels / 255 - jnp.array(PIXEL_MEAN)) / jnp.array(PIXEL_STD)
        x = dense("patches", width, ("pixels",), ("width",), dtype)(cut_patches(images, self.patch))
        class_token = self.param("class_token", named(nn.initializers.zeros, "width"), (width,))
        x = jnp.concatenate([jnp.broadcast_to(class_token, (len(x), 1, width)), x], axis=1)
        x += self.param("positions", named(nn.initializers.zeros, "positions", "width"), x.shape[1:])
        x, _ = Transformer(self.size, self.compute, BlockStyle(activation="gelu"), name="transformer")(x[:, None])
        return layer_norm("norm", dtype)(x[:, 0])


def _bicubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Makes the matrix that resizes one axis as PyTorch does: with Keys' kernel at -0.75, where JAX has -0.5."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    distance = np.abs(taps - centres[:, None])
    near = 1.25 * distance**3 - 2.25 * distance**2 + 1
    far = -0.75 * (distance**3 - 5 * distance**2 + 8 * distance - 4)
    one_hot_taps = np.eye(old)[taps.clip(0, old - 1)]
    return np.einsum("nt,nto->no", np.where(distance <= 1, near, far), one_hot_taps)


def _resample_positions(positions: Float[np.ndarray, "tokens width"], grid: int) -> Float[np.ndarray, "new width"]:
    """Resizes the patches' position embeddings to a `grid` x `grid` image, and keeps the class token's."""
    of_class_token, of_patches = np.split(positions, [1])
    old_grid = math.isqrt(len(of_patches))
    matrix = _bicubic(old_grid, grid)
    resized = np.einsum("ay,bx,yxw->abw", matrix, matrix, of_patches.reshape(old_grid, old_grid, -1), optimize=True)
    return np.concatenate([of_class_token, resized.reshape(grid * grid, -1)], dtype=np.float32)


def _fold_layer_scales(published: dict[str, np.ndarray], depth: int) -> dict[str, np.ndarray]:
    """Multiplies each LayerScale factor into the linear layer before it."""
    folded = dict(published)
    for layer in range(depth):
        block = f"encoder.layer.{layer}"
        for part, scale_name in _LAYER_SCALES.items():
            scale = folded.pop(f"{block}.{scale_name}.lambda1", 1)
            for name in (f"{block}.{_BLOCK[part]}.weight", f"{block}.{_BLOCK[part]}.bias"):
                if name in folded:  # the conversion reports a missing one
                    folded[name] = (folded[name].T * scale).T
    return folded


def _recipe(patch: int) -> Recipe:
    return {
        **conversion.torch_patches("patches", "embeddings.patch_embeddings.projection", patch),
        "class_token": Origin("embeddings.cls_token", lambda shape: (1, 1, *shape)),
        "positions": Origin("embeddings.position_embeddings", lambda shape: (1, *shape)),
        **conversion.torch_block("transformer/layers", "encoder.layer.{layer}", _BLOCK),
        **conversion.torch_norm("norm", "layernorm"),
    }


def load_dinov2(name: str, image_size: int, compute: ComputeConfig) -> tuple[Dinov2, Weights]:
    """Loads the folder or Hugging Face id `name`, for square images of `image_size` pixels."""
    config = model_config(name, ("dinov2",))
    size = tower_size(config, VIT_SIZES["B"])
    size = dataclasses.replace(size, mlp=size.width * config.get("mlp_ratio", 4))
    module = Dinov2(size, compute, patch=config.get("patch_size", 14))

    published = _fold_layer_scales(read_safetensors(model_file(name, "model.safetensors")), size.depth)
    published.pop("embeddings.mask_token", None)
    trained_size = config.get("image_size", 224)
    shapes = weight_shapes(module, jax.ShapeDtypeStruct((1, trained_size, trained_size, 3), np.uint8))
    weights = conversion.convert(published, _recipe(module.patch), shapes, name)
    weights["positions"] = _resample_positions(weights["positions"], image_size // module.patch)
    return module, weights


class Dino:
    """Runs a published DINOv2 model on this process's devices."""

    def __init__(self, name: str) -> None:
        module, weights = load_dinov2(name, _IMAGE_SIZE, local_compute())
        self._batch_size = batch_size_for(module.size, _IMAGE_SIZE, module.patch)
        self._variables = replicated_variables(weights)
        self._apply = jax.jit(lambda variables, pixels: unit_length(module.apply(variables, pixels)))  # type: ignore[arg-type]

    def tokens(self, images: Sequence[Image.Image]) -> Float[np.ndarray, "images tokens width"]:
        """Embeds each image as unit vectors: the whole image's, then each patch's."""
        return in_fixed_batches(
            lambda pixels: self._apply(self._variables, pixels), images, _IMAGE_SIZE, self._batch_size
        )
