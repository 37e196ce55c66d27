"""Rotary position embeddings (Su et al. 2021), as Llama applies them."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Rotation(NamedTuple):
    """The angles that each token's queries and keys are turned by."""

    cos: Float[Array, "#batch #groups 1 tokens pairs"]
    sin: Float[Array, "#batch #groups 1 tokens pairs"]

    @classmethod
    def at(cls, positions: Int[Array, "#batch #groups tokens"], head_size: int, base: float) -> "Rotation":
        frequencies = base ** -(jnp.arange(0, head_size, 2) / head_size)
        angles = positions[:, :, None, :, None] * frequencies
        return cls(jnp.cos(angles), jnp.sin(angles))

    def turn(self, x: Float[Array, "batch groups heads tokens head_size"]) -> Array:
        """Turns each entry of a head's first half together with the same entry of its second half."""
        first, second = jnp.split(x, 2, axis=-1)
        turned = [first * self.cos - second * self.sin, second * self.cos + first * self.sin]
        return jnp.concatenate(turned, axis=-1).astype(x.dtype)
