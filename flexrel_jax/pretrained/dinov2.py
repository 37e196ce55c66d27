"""DINOv2, from Hugging Face safetensors."""

import dataclasses
import math

import jax
import numpy as np
from jaxtyping import Float

from flexrel_jax.models.config import VIT_SIZES, ComputeConfig
from flexrel_jax.models.dinov2 import Dinov2
from flexrel_jax.models.weights import Weights, weight_shapes
from flexrel_jax.pretrained import conversion
from flexrel_jax.pretrained.arrays import read_safetensors
from flexrel_jax.pretrained.conversion import Origin
from flexrel_jax.pretrained.hub import model_config, model_file, tower_size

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
