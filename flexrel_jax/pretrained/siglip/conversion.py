"""SigLIP's image tower, from a big_vision `.npz` file or Hugging Face safetensors."""

import math
import re

import jax
import numpy as np
from jaxtyping import Float

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path
from flexrel_jax.models.config import FLOAT32, EncoderConfig
from flexrel_jax.models.weights import Weights, under, weight_shapes
from flexrel_jax.pretrained import conversion
from flexrel_jax.pretrained.arrays import read_npz, read_safetensors
from flexrel_jax.pretrained.conversion import Origin, Recipe
from flexrel_jax.pretrained.hub import model_file
from flexrel_jax.pretrained.siglip.image_tower import PooledViT

POSITIONS = "encoder/positions"
_LAYERS = "encoder/transformer/layers"
_BIG_VISION_PREFIX = re.compile(r"(?:params/|opt/target/)?img/(.*)")


def load_siglip(source: str, config: EncoderConfig, image_size: int, with_pool: bool = False) -> Weights:
    """Weights for `PooledViT`, or without the pooling head just those under "encoder/", for any image size."""
    if source.endswith(".npz"):
        path = as_path(source)
        published = {m[1]: array for name, array in read_npz(path).items() if (m := _BIG_VISION_PREFIX.fullmatch(name))}
        recipe = _big_vision_recipe(config.patch, stacked=any("encoderblock/" in name for name in published))
        pool_prefix = "MAPHead_0/"
    else:
        path = as_path(source) if source.endswith(".safetensors") else model_file(source, "model.safetensors")
        published = _image_tower(read_safetensors(path))
        recipe, pool_prefix = _hugging_face_recipe(config.patch), "vision_model.head."
    if not published:
        raise InputError(f"{path}: holds no SigLIP image tower: no weight is under 'img/' or 'vision_model.'.")

    positions = published.get(recipe[POSITIONS].name)
    trained_size = (
        config.patch * math.isqrt(positions.shape[-2]) if positions is not None and positions.ndim > 1 else image_size
    )
    shapes = weight_shapes(
        PooledViT(config, FLOAT32), jax.ShapeDtypeStruct((1, trained_size, trained_size, 3), np.float32)
    )
    if not with_pool:
        shapes = under("encoder/", shapes)
        published = {name: array for name, array in published.items() if not name.startswith(pool_prefix)}
    weights = conversion.convert(published, recipe, shapes, f"{path} as {config.variant}")
    return weights | {POSITIONS: resample_positions(weights[POSITIONS], image_size // config.patch)}


def resample_positions(positions: Float[np.ndarray, "patches width"], grid: int) -> Float[np.ndarray, "new width"]:
    """Interpolates between patch centres, so that a place in the image keeps its embedding."""
    old_grid, width = math.isqrt(len(positions)), positions.shape[1]
    if old_grid == grid:
        return positions
    resized = jax.image.resize(
        positions.reshape(old_grid, old_grid, width), (grid, grid, width), "cubic", antialias=False
    )
    return np.asarray(resized).reshape(grid * grid, width)


def _big_vision_recipe(patch: int, stacked: bool) -> Recipe:
    recipe = {
        **conversion.flax_layer("encoder/patches", "embedding"),
        "encoder/patches/kernel": Origin("embedding/kernel", lambda shape: (patch, patch, 3, shape[1])),
        POSITIONS: Origin("pos_embedding", lambda shape: (1, *shape)),
        **conversion.flax_layer("encoder/norm", "Transformer/encoder_norm", "scale"),
        "pool/probe": Origin("MAPHead_0/probe", lambda shape: (1, 1, *shape)),
        **conversion.flax_layer("pool/mlp_norm", "MAPHead_0/LayerNorm_0", "scale"),
    }
    block = "Transformer/encoderblock" if stacked else "Transformer/encoderblock_{layer}"
    recipe |= conversion.flax_layer(f"{_LAYERS}/attention_norm", f"{block}/LayerNorm_0", "scale")
    recipe |= conversion.flax_layer(f"{_LAYERS}/mlp_norm", f"{block}/LayerNorm_1", "scale")
    for ours, theirs in ((_LAYERS, block), ("pool", "MAPHead_0")):
        for part in ("query", "key", "value", "out"):
            recipe |= conversion.flax_layer(
                f"{ours}/attention/{part}", f"{theirs}/MultiHeadDotProductAttention_0/{part}"
            )
        recipe |= conversion.flax_layer(f"{ours}/mlp/up", f"{theirs}/MlpBlock_0/Dense_0")
        recipe |= conversion.flax_layer(f"{ours}/mlp/down", f"{theirs}/MlpBlock_0/Dense_1")
    return recipe


def _image_tower(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The image side of a file, with the pooling head's fused projections split like those of the other layers."""
    if any(name.startswith("embeddings.patch_embedding") for name in tensors):  # saved from the tower alone
        tensors = {f"vision_model.{name}": array for name, array in tensors.items()}
    tower = under("vision_model.", tensors)
    for part in ("weight", "bias"):
        if (fused := tower.pop(f"vision_model.head.attention.in_proj_{part}", None)) is not None:
            for letter, array in zip("qkv", np.array_split(fused, 3), strict=True):
                tower[f"vision_model.head.attention.{letter}_proj.{part}"] = array
    return tower


def _hugging_face_recipe(patch: int) -> Recipe:
    pool = {part: name.replace("self_attn", "attention") for part, name in conversion.CLIP_BLOCK.items()}
    return {
        **conversion.torch_patches("encoder/patches", "vision_model.embeddings.patch_embedding", patch),
        POSITIONS: Origin("vision_model.embeddings.position_embedding.weight"),
        **conversion.torch_block(_LAYERS, "vision_model.encoder.layers.{layer}", conversion.CLIP_BLOCK),
        **conversion.torch_norm("encoder/norm", "vision_model.post_layernorm"),
        "pool/probe": Origin("vision_model.head.probe", lambda shape: (1, 1, *shape)),
        **conversion.torch_block("pool", "vision_model.head", pool | {"mlp_norm": "layernorm"}),
    }
