"""The compiled functions of inference. Each takes one batch of boxes in a fixed shape, and a scene to find them in."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8

from flexrel_jax.inference import decoding, reading
from flexrel_jax.input_pipeline.rows import Regions
from flexrel_jax.input_pipeline.vocabulary import SpecialTokens, TokenKinds
from flexrel_jax.models.flexrel import FlexRel, unit_length
from flexrel_jax.models.pooling import region_weights
from flexrel_jax.models.prefixes import Context, Features, Scene
from flexrel_jax.models.products import product
from flexrel_jax.models.weights import flatten
from flexrel_jax.models.weights import variables as nested

Variables = dict[str, Any]


class BoxBatch(NamedTuple):
    """Rows of boxes. A row's boxes are all in one image, and an image may have several rows."""

    images: Int[Array, " rows"]  # indices into the scene
    regions: Regions[Array]  # [rows boxes ...]


class Draws(NamedTuple):
    """The settings of sampling as arrays, so that changing them compiles nothing."""

    seed: Any
    top_p: Any
    temperature: Any


@functools.partial(jax.jit, static_argnames="model")
def scene_of_pixels(model: FlexRel, variables: Variables, pixels: UInt8[Array, "batch size size 3"]) -> Scene:
    bound = model.bind(variables)
    return bound.scene(bound.encode(pixels))


@functools.partial(jax.jit, static_argnames="model")
def scene_of_features(model: FlexRel, variables: Variables, features: Features) -> Scene:
    return model.bind(variables).scene(features)


@functools.partial(jax.jit, static_argnames=("model", "special", "exact", "beams"))
def generate(
    model: FlexRel,
    variables: Variables,
    scene: Scene,
    batch: BoxBatch,
    *,
    prompts: decoding.Prompts,
    kinds: TokenKinds[Array],
    special: SpecialTokens,
    draws: Draws | None,
    exact: bool,
    beams: int = 1,
) -> decoding.Decoded:
    bound = model.bind(_with_kernels_in(model.compute.dtype, variables))
    sampler = None if draws is None else _sampler(draws, batch.regions.boxes, len(prompts.forced))
    return decoding.decode(bound, _context(bound, scene, batch), prompts, kinds, special, sampler, exact, beams)


@functools.partial(jax.jit, static_argnames=("model", "special", "given_length"))
def log_likelihood(
    model: FlexRel,
    variables: Variables,
    scene: Scene,
    batch: BoxBatch,
    *,
    segments: Int[Array, "texts tokens"],
    kinds: TokenKinds[Array],
    special: SpecialTokens,
    given_length: bool = False,
) -> Float[Array, "prefixes groups"]:
    bound = model.bind(variables)
    return reading.log_likelihood(bound, _context(bound, scene, batch), segments, kinds, special, given_length)


@functools.partial(jax.jit, static_argnames=("model", "special"))
def embed(
    model: FlexRel, variables: Variables, scene: Scene, batch: BoxBatch, *, special: SpecialTokens
) -> Float[Array, "prefixes slots size"]:
    bound = model.bind(variables)
    return reading.embed(bound, _context(bound, scene, batch), special)


@functools.partial(jax.jit, static_argnames="grid")
def pool_features(
    regions: Regions[Array], features: Float[Array, "patches features"], grid: int
) -> Float[Array, "boxes features"]:
    return unit_length(product("bp,pf->bf", region_weights(regions, grid), features))


def _with_kernels_in(dtype: str, variables: Variables) -> Variables:
    """Rounds the decoder's matrices once. Each layer would otherwise do so again for every token that is written."""
    weights = flatten(variables)
    for name, weight in weights.items():
        if name.startswith(("decoder/", "caption_head/")) and name.endswith("/kernel"):
            weights[name] = weight.astype(dtype)
    return nested(weights)


def _context(model: FlexRel, scene: Scene, batch: BoxBatch) -> Context:
    return model.context(scene.take(batch.images), batch.regions)


def _sampler(draws: Draws, boxes: Float[Array, "rows boxes 4"], prompts: int) -> decoding.Sampler:
    """Derives each sequence's key from the seed and its box, so that it does not depend on the box's place."""

    def keys_of(box: Float[Array, " 4"]) -> Array:
        key = jax.random.key(draws.seed)
        for coordinate in box.view(jnp.uint32):
            key = jax.random.fold_in(key, coordinate)
        return jax.random.split(key, prompts)

    return decoding.Sampler(jax.vmap(keys_of)(boxes.reshape(-1, 4)), draws.top_p, draws.temperature)
