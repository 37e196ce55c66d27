"""Relational embeddings as one pure JAX function of the pixels, so that a similarity can be someone's loss."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from flexrel_jax.inference import reading
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.rows import Regions
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.vocabulary import SpecialTokens
from flexrel_jax.models.flexrel import FlexRel


def embed_pixels(
    module: FlexRel, special: SpecialTokens, params: dict[str, Any], pixels: ArrayLike, boxes: ArrayLike | None
) -> Float[Array, "images boxes size"]:
    """See `Model.embed_pixels`."""
    images = jnp.asarray(pixels)
    if images.ndim != 4 or images.shape[-1] != 3:
        raise InputError(f"pixels must have the shape [images, height, width, 3], not {list(images.shape)}.")
    count, height, width, _ = images.shape
    frame = jnp.array([width, height, width, height], jnp.float32)
    corners = jnp.tile(frame.at[:2].set(0), (count, 1, 1)) if boxes is None else jnp.asarray(boxes)
    if corners.ndim != 3 or len(corners) != count or corners.shape[-1] != 4:
        raise InputError(f"boxes must have the shape [{count}, boxes, 4], not {list(corners.shape)}.")

    model = module.bind({"params": params})
    scene = model.scene(model.encode(_resize(images, module.config.input_size)))
    regions = Regions((corners / frame).clip(0, 1), styles=jnp.full(corners.shape[:2], Style.ANONYMOUS.value))
    embeddings = reading.embed(model, model.context(scene, regions), special)
    return embeddings.reshape(*corners.shape[:2], -1)


def _resize(images: Array, size: int) -> Float[Array, "images size size 3"]:
    """Resizes to values from 0 to 255 with the kernel that Pillow uses for files, but without rounding them."""
    values = images.astype(jnp.float32) if images.dtype == jnp.uint8 else images.astype(jnp.float32) * 255
    return jax.image.resize(values, (len(images), size, size, 3), "cubic")
