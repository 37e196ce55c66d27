"""SigLIP's image tower, from a big_vision `.npz` file or Hugging Face safetensors."""

import math
import re
from typing import NamedTuple

import jax
import numpy as np
from etils import epath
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


class _Tower(NamedTuple):
    """The image side of a published file, and how to convert it."""

    path: epath.Path
    arrays: dict[str, np.ndarray]
    recipe: Recipe
    pool_prefix: str  # how the names of the pooling head's arrays start


def load_siglip(source: str, config: EncoderConfig, image_size: int, with_pool: bool = False) -> Weights:
    """Loads SigLIP's image tower, with its position embeddings resampled for `image_size`.

    Args:
        source: A big_vision `.npz` file, a `.safetensors` file, a folder or a Hugging Face id.
        config: The size that the tower must have.
        image_size: The side of the images that it will read, in pixels.
        with_pool: Whether to give all of `PooledViT`'s weights, or only those under "encoder/".
    """
    read = _read_big_vision if source.endswith(".npz") else _read_hugging_face
    tower = read(source, config.patch)
    if not tower.arrays:
        raise InputError(f"{tower.path}: holds no SigLIP image tower: no weight is under 'img/' or 'vision_model.'.")

    trained_size = _trained_size(tower, config.patch, default=image_size)
    images = jax.ShapeDtypeStruct((1, trained_size, trained_size, 3), np.float32)
    shapes = weight_shapes(PooledViT(config, FLOAT32), images)
    published = tower.arrays
    if not with_pool:
        shapes = under("encoder/", shapes)
        published = {name: array for name, array in published.items() if not name.startswith(tower.pool_prefix)}
    weights = conversion.convert(published, tower.recipe, shapes, f"{tower.path} as {config.variant}")
    weights[POSITIONS] = resample_positions(weights[POSITIONS], image_size // config.patch)
    return weights


def resample_positions(positions: Float[np.ndarray, "patches width"], grid: int) -> Float[np.ndarray, "new width"]:
    """Resizes position embeddings to `grid` x `grid` patches, so that a place in the image keeps its embedding."""
    patches, width = positions.shape
    old_grid = math.isqrt(patches)
    if old_grid == grid:
        return positions
    as_image = positions.reshape(old_grid, old_grid, width)
    resized = jax.image.resize(as_image, (grid, grid, width), "cubic", antialias=False)
    return np.asarray(resized).reshape(grid * grid, width)


def _trained_size(tower: _Tower, patch: int, default: int) -> int:
    """Works out the image size that a tower was trained at, from the number of its position embeddings."""
    positions = tower.arrays.get(tower.recipe[POSITIONS].name)
    if positions is None or positions.ndim < 2:
        return default  # the conversion reports what is wrong
    return patch * math.isqrt(positions.shape[-2])


def _read_big_vision(source: str, patch: int) -> _Tower:
    path = as_path(source)
    arrays = {}
    for name, array in read_npz(path).items():
        if match := _BIG_VISION_PREFIX.fullmatch(name):
            arrays[match[1]] = array
    stacked = any("encoderblock/" in name for name in arrays)
    return _Tower(path, arrays, _big_vision_recipe(patch, stacked), pool_prefix="MAPHead_0/")


def _big_vision_recipe(patch: int, stacked: bool) -> Recipe:
    """Maps big_vision's names. `stacked` says that each array holds all layers, as a scanned model's does."""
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
            projection = f"{theirs}/MultiHeadDotProductAttention_0/{part}"
            recipe |= conversion.flax_layer(f"{ours}/attention/{part}", projection)
        recipe |= conversion.flax_layer(f"{ours}/mlp/up", f"{theirs}/MlpBlock_0/Dense_0")
        recipe |= conversion.flax_layer(f"{ours}/mlp/down", f"{theirs}/MlpBlock_0/Dense_1")
    return recipe


def _read_hugging_face(source: str, patch: int) -> _Tower:
    path = as_path(source) if source.endswith(".safetensors") else model_file(source, "model.safetensors")
    tensors = read_safetensors(path)
    if any(name.startswith("embeddings.patch_embedding") for name in tensors):  # saved from the tower alone
        tensors = {f"vision_model.{name}": array for name, array in tensors.items()}
    arrays = under("vision_model.", tensors)

    # The pooling head fuses its three projections. Split them, as the other layers have them.
    for part in ("weight", "bias"):
        fused = arrays.pop(f"vision_model.head.attention.in_proj_{part}", None)
        if fused is not None:
            for letter, array in zip("qkv", np.array_split(fused, 3), strict=True):
                arrays[f"vision_model.head.attention.{letter}_proj.{part}"] = array
    return _Tower(path, arrays, hugging_face_recipe(patch), pool_prefix="vision_model.head.")


def hugging_face_recipe(patch: int) -> Recipe:
    """Maps the names that `transformers` gives the image tower."""
    pool = {part: name.replace("self_attn", "attention") for part, name in conversion.CLIP_BLOCK.items()}
    return {
        **conversion.torch_patches("encoder/patches", "vision_model.embeddings.patch_embedding", patch),
        POSITIONS: Origin("vision_model.embeddings.position_embedding.weight"),
        **conversion.torch_block(_LAYERS, "vision_model.encoder.layers.{layer}", conversion.CLIP_BLOCK),
        **conversion.torch_norm("encoder/norm", "vision_model.post_layernorm"),
        "pool/probe": Origin("vision_model.head.probe", lambda shape: (1, 1, *shape)),
        **conversion.torch_block("pool", "vision_model.head", pool | {"mlp_norm": "layernorm"}),
    }
