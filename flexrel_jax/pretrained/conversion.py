"""Maps a published checkpoint onto our weights.

A recipe says, for each of our weights, which published ones it is made from. The shapes that the file must have follow
from it, so errors use the names that are in the user's file.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping

import jax
import numpy as np

from flexrel_jax.models.weights import Weights, check_weights

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Origin:
    """One of our weights in a published file. A name with `{layer}` stands for one array a layer."""

    name: str
    shape: Callable[[Shape], Shape] = lambda ours: ours  # the published shape
    convert: Callable[[np.ndarray], np.ndarray] = lambda array: array  # to our order; a reshape follows


Recipe = dict[str, Origin]


def convert(published: Mapping[str, np.ndarray], recipe: Recipe, shapes: Weights, file: str) -> Weights:
    sources: dict[str, list[str]] = {}
    expected: Weights = {}
    for ours, wanted in shapes.items():
        origin = recipe[ours]
        layered = "{layer}" in origin.name
        sources[ours] = [origin.name.format(layer=layer) for layer in range(wanted.shape[0] if layered else 1)]
        shape = origin.shape(wanted.shape[1:] if layered else wanted.shape)
        expected |= dict.fromkeys(sources[ours], jax.ShapeDtypeStruct(shape, np.float32))
    check_weights(dict(published), expected, file)
    return {
        ours: np.stack([recipe[ours].convert(published[name]) for name in names], dtype=np.float32).reshape(
            shapes[ours].shape
        )
        for ours, names in sources.items()
    }


def flax_layer(ours: str, theirs: str, weight: str = "kernel") -> Recipe:
    return {f"{ours}/{part}": Origin(f"{theirs}/{part}") for part in (weight, "bias")}


def torch_norm(ours: str, theirs: str) -> Recipe:
    return {f"{ours}/scale": Origin(f"{theirs}.weight"), f"{ours}/bias": Origin(f"{theirs}.bias")}


def torch_linear(ours: str, theirs: str, input_axes: int = 1) -> Recipe:
    """PyTorch stores [outputs inputs], with the heads merged."""

    def matrix(shape: Shape) -> Shape:
        return math.prod(shape[input_axes:]), math.prod(shape[:input_axes])

    return {
        f"{ours}/kernel": Origin(f"{theirs}.weight", matrix, np.transpose),
        f"{ours}/bias": Origin(f"{theirs}.bias", lambda shape: (math.prod(shape),)),
    }


def torch_patches(ours: str, theirs: str, patch: int) -> Recipe:
    return {
        f"{ours}/kernel": Origin(
            f"{theirs}.weight", lambda s: (s[1], 3, patch, patch), lambda k: k.transpose(2, 3, 1, 0)
        ),
        f"{ours}/bias": Origin(f"{theirs}.bias"),
    }


CLIP_BLOCK = {
    "attention_norm": "layer_norm1",
    "attention/query": "self_attn.q_proj",
    "attention/key": "self_attn.k_proj",
    "attention/value": "self_attn.v_proj",
    "attention/out": "self_attn.out_proj",
    "mlp_norm": "layer_norm2",
    "mlp/up": "mlp.fc1",
    "mlp/down": "mlp.fc2",
}


def torch_block(ours: str, theirs: str, names: Mapping[str, str]) -> Recipe:
    recipe: Recipe = {}
    for part, name in names.items():
        if part.endswith("norm"):
            recipe |= torch_norm(f"{ours}/{part}", f"{theirs}.{name}")
        else:
            recipe |= torch_linear(f"{ours}/{part}", f"{theirs}.{name}", input_axes=2 if part == "attention/out" else 1)
    return recipe
