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

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.models.axes import named
from flexrel_jax.models.config import VIT_SIZES, ComputeConfig, TowerSize
from flexrel_jax.models.flexrel import unit_length
from flexrel_jax.models.layers import dense, layer_norm
from flexrel_jax.models.transformer import BlockStyle, Transformer
from flexrel_jax.models.vit import cut_patches
from flexrel_jax.models.weights import Weights, variables, weight_shapes
from flexrel_jax.pretrained import conversion
from flexrel_jax.pretrained.arrays import read_safetensors
from flexrel_jax.pretrained.conversion import Origin
from flexrel_jax.pretrained.hub import model_config, model_file, tower_size
from flexrel_jax.pretrained.image_batches import in_fixed_batches, local_compute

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


_DINO_SIZE = 224
_BLOCK = {
    **{f"attention/{part}": f"attention.attention.{part}" for part in ("query", "key", "value")},
    "attention/out": "attention.output.dense",
    "attention_norm": "norm1",
    "mlp_norm": "norm2",
    "mlp/up": "mlp.fc1",
    "mlp/down": "mlp.fc2",
}


def _bicubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """PyTorch's, which DINOv2 resamples its positions with: Keys' kernel at -0.75, where JAX has -0.5."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    weights = np.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d**3 - 5 * d**2 + 8 * d - 4))
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)])


def load_dinov2(name: str, image_size: int, compute: ComputeConfig) -> tuple[Dinov2, Weights]:
    config = model_config(name, ("dinov2",))
    size, patch = tower_size(config, VIT_SIZES["B"]), config.get("patch_size", 14)
    module = Dinov2(dataclasses.replace(size, mlp=size.width * config.get("mlp_ratio", 4)), compute, patch)
    published = read_safetensors(model_file(name, "model.safetensors"))
    published.pop("embeddings.mask_token", None)
    for layer in range(size.depth):
        for number, part in enumerate(("attention/out", "mlp/down"), 1):
            scale = published.pop(f"encoder.layer.{layer}.layer_scale{number}.lambda1", 1)
            for key in {
                f"encoder.layer.{layer}.{_BLOCK[part]}.{kind}" for kind in ("weight", "bias")
            } & published.keys():
                published[key] = (published[key].T * scale).T
    recipe = {
        **conversion.torch_patches("patches", "embeddings.patch_embeddings.projection", patch),
        "class_token": Origin("embeddings.cls_token", lambda shape: (1, 1, *shape)),
        "positions": Origin("embeddings.position_embeddings", lambda shape: (1, *shape)),
        **conversion.torch_block("transformer/layers", "encoder.layer.{layer}", _BLOCK),
        **conversion.torch_norm("norm", "layernorm"),
    }
    trained_size = config.get("image_size", 224)
    shapes = weight_shapes(module, jax.ShapeDtypeStruct((1, trained_size, trained_size, 3), np.uint8))
    weights = conversion.convert(published, recipe, shapes, name)
    first, grid = np.split(weights["positions"], [1])
    matrix = _bicubic(side := math.isqrt(len(grid)), image_size // patch)
    grid = np.einsum("ay,bx,yxw->abw", matrix, matrix, grid.reshape(side, side, -1), optimize=True)
    return module, weights | {"positions": np.concatenate([first, grid.reshape(-1, size.width)], dtype=np.float32)}


class Dino:
    def __init__(self, name: str) -> None:
        module, weights = load_dinov2(name, _DINO_SIZE, local_compute())
        self._variables = jax.device_put(variables(weights), meshes.replicated(meshes.local_mesh()))
        self._apply = jax.jit(lambda w, pixels: unit_length(module.apply(w, pixels)))  # type: ignore[arg-type]

    def tokens(self, images: Sequence[Image.Image]) -> Float[np.ndarray, "images tokens width"]:
        """Unit vectors: the image's embedding, then each patch's."""
        return in_fixed_batches(lambda pixels: self._apply(self._variables, pixels), images, _DINO_SIZE)
