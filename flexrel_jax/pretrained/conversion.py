"""Maps a published checkpoint onto our weights.

A recipe says, for each of our weights, which published ones it is made from. The shapes that the file must have follow
from it, so errors use the names that are in the user's file.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from flexrel_jax.models.weights import Weights, check_weights
from flexrel_jax.pretrained.arrays import stack_float32

Shape = tuple[int, ...]

# Our name and the published one for each part of a block. CLIP, OWL-ViT and SigLIP share these.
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


@dataclasses.dataclass(frozen=True)
class Origin:
    """Says where one of our weights is in a published file. A name with `{layer}` stands for one array per layer."""

    name: str
    shape: Callable[[Shape], Shape] = lambda ours: ours  # the published shape
    convert: Callable[[np.ndarray], np.ndarray] = lambda array: array  # to our order; a reshape follows

    def published_shapes(self, our_shape: Shape) -> dict[str, Shape]:
        """Gives the name and shape of each published array that a weight of `our_shape` is made from."""
        if "{layer}" not in self.name:
            return {self.name: self.shape(our_shape)}
        layers = our_shape[0]
        return {self.name.format(layer=layer): self.shape(our_shape[1:]) for layer in range(layers)}


Recipe = dict[str, Origin]


def convert(published: Mapping[str, np.ndarray], recipe: Recipe, shapes: Weights, file: str) -> Weights:
    """Makes our float32 weights from published ones, after checking that none is missing, left over or misshapen.

    Args:
        published: The file's arrays, by their names in it.
        recipe: The origin of each of our weights. It may name more weights than `shapes` does.
        shapes: The weights to make, as `weight_shapes` gives them.
        file: What an error calls the file.
    """
    expected: Weights = {}
    for ours, wanted in shapes.items():
        for name, shape in recipe[ours].published_shapes(wanted.shape).items():
            expected[name] = jax.ShapeDtypeStruct(shape, np.float32)
    check_weights(dict(published), expected, file)

    def make(ours: str) -> np.ndarray:
        origin = recipe[ours]
        shape = shapes[ours].shape
        layers = [origin.convert(published[name]) for name in origin.published_shapes(shape)]
        return stack_float32(layers).reshape(shape)

    with ThreadPoolExecutor() as threads:  # transposing is most of the time that a model takes to load
        return dict(zip(shapes, threads.map(make, shapes), strict=True))


def flax_layer(ours: str, theirs: str, weight: str = "kernel") -> Recipe:
    """Maps a Flax layer's bias and its other weight, which are already in our order."""
    return {f"{ours}/{part}": Origin(f"{theirs}/{part}") for part in (weight, "bias")}


def torch_norm(ours: str, theirs: str) -> Recipe:
    """Maps a PyTorch layer norm."""
    return {f"{ours}/scale": Origin(f"{theirs}.weight"), f"{ours}/bias": Origin(f"{theirs}.bias")}


def torch_linear(ours: str, theirs: str, input_axes: int = 1) -> Recipe:
    """Maps a PyTorch linear layer onto a kernel whose first `input_axes` axes are its inputs.

    PyTorch stores [outputs inputs], with the heads merged.
    """

    def matrix(shape: Shape) -> Shape:
        return math.prod(shape[input_axes:]), math.prod(shape[:input_axes])

    return {
        f"{ours}/kernel": Origin(f"{theirs}.weight", matrix, np.transpose),
        f"{ours}/bias": Origin(f"{theirs}.bias", lambda shape: (math.prod(shape),)),
    }


def torch_patches(ours: str, theirs: str, patch: int) -> Recipe:
    """Maps a PyTorch patch convolution onto a dense layer over each patch's pixels."""
    kernel = Origin(
        f"{theirs}.weight",
        shape=lambda our_shape: (our_shape[1], 3, patch, patch),
        convert=lambda filters: filters.transpose(2, 3, 1, 0),
    )
    return {f"{ours}/kernel": kernel, f"{ours}/bias": Origin(f"{theirs}.bias")}


def torch_block(ours: str, theirs: str, names: Mapping[str, str]) -> Recipe:
    """Maps a PyTorch transformer block. `names` gives the published name of each of our parts, as `CLIP_BLOCK` does."""
    recipe: Recipe = {}
    for part, name in names.items():
        if part.endswith("norm"):
            recipe |= torch_norm(f"{ours}/{part}", f"{theirs}.{name}")
        else:
            input_axes = 2 if part == "attention/out" else 1  # that one reads [heads head_size]
            recipe |= torch_linear(f"{ours}/{part}", f"{theirs}.{name}", input_axes)
    return recipe
