"""Multi-head attention, over a sequence's own keys and optionally an image's shared ones."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from flexrel_jax.models.axes import constrain
from flexrel_jax.models.config import ComputeConfig, TowerSize
from flexrel_jax.models.layers import dense

Mask = Bool[Array, "#batch #groups #queries keys"]


class KeyValues(NamedTuple):
    """Heads come before tokens, as attention's matrix products read them, so that decoding never transposes a cache."""

    keys: Float[Array, "*batch heads tokens head_size"]
    values: Float[Array, "*batch heads tokens head_size"]


class Memory(NamedTuple):
    """What tokens attend to besides themselves."""

    prefix: KeyValues | None = None  # [batch ...]: seen by every group of the batch entry, and never masked
    past: KeyValues | None = None  # [batch groups ...]: a group's earlier tokens, which come first in the mask


def attend(
    queries: Float[Array, "batch groups heads queries head_size"],
    own: KeyValues,
    memory: Memory,
    mask: Mask | None,
    kernel: str,
) -> Float[Array, "batch groups heads queries head_size"]:
    """A mask twice as wide as `own`, with no past, says that the groups are blocks of one sequence, and that each
    also sees the block before it."""
    if kernel == "cudnn" and queries.shape[1] == 1 and memory.past is None and _cudnn_takes(queries, own, memory):
        return attend_fused(queries, own, memory.prefix, mask, kernel)

    if memory.past is None and mask is not None and mask.shape[-1] == 2 * own.keys.shape[-2]:
        memory = memory._replace(past=jax.tree.map(lambda x: jnp.roll(x, 1, axis=1), own))

    # The parts' logits are joined, not their keys: one prefix then serves all groups without being copied.
    queries = queries * queries.shape[-1] ** -0.5
    parts = [(part, "bgh") for part in (memory.past, own) if part is not None]
    if memory.prefix is not None:
        parts.append((memory.prefix, "bh"))
    logits, start = [], 0
    for part, axes in parts:
        scores = jnp.einsum(f"bghqd,{axes}kd->bghqk", queries, part.keys, preferred_element_type=jnp.float32)
        if mask is not None and part is not memory.prefix:
            scores = jnp.where(mask[:, :, None, :, start : start + scores.shape[-1]], scores, -1e30)
        logits.append(scores)
        start += scores.shape[-1]

    peak = jax.lax.stop_gradient(jnp.stack([scores.max(-1, keepdims=True) for scores in logits]).max(0))
    weights = [jnp.exp(scores - peak) for scores in logits]
    total = sum(weight.sum(-1, keepdims=True) for weight in weights)
    mixed = sum(
        jnp.einsum(f"bghqk,{axes}kd->bghqd", weight.astype(queries.dtype), part.values)
        for weight, (part, axes) in zip(weights, parts, strict=True)
    )
    return (mixed / total).astype(queries.dtype)  # type: ignore[union-attr]


def _cudnn_takes(queries: Array, own: KeyValues, memory: Memory) -> bool:
    """Its kernels want a head size that is a multiple of 8, up to 128, and even lengths."""
    lengths = [queries.shape[-2], *(part.keys.shape[-2] for part in (own, memory.prefix) if part is not None)]
    return queries.shape[-1] % 8 == 0 and queries.shape[-1] <= 128 and all(length % 2 == 0 for length in lengths)


def attend_fused(
    queries: Float[Array, "batch 1 heads queries head_size"],
    own: KeyValues,
    prefix: KeyValues | None,
    mask: Mask | None,
    kernel: str,
) -> Float[Array, "batch 1 heads queries head_size"]:
    """The same result from one library kernel, which never holds the attention matrix."""
    keys, values = own.keys[:, 0], own.values[:, 0]
    if mask is not None:
        mask = jnp.broadcast_to(mask, (len(queries), 1, queries.shape[-2], keys.shape[-2]))
    if prefix is not None:
        keys, values = jnp.concatenate([keys, prefix.keys], -2), jnp.concatenate([values, prefix.values], -2)
        if mask is not None:
            mask = jnp.pad(mask, ((0, 0), (0, 0), (0, 0), (0, prefix.keys.shape[-2])), constant_values=True)
    q, k, v = (x.swapaxes(1, 2) for x in (queries[:, 0], keys, values))
    mixed = jax.nn.dot_product_attention(q, k, v, mask=mask, implementation="cudnn" if kernel == "cudnn" else "xla")
    return mixed.swapaxes(1, 2)[:, None]


class Attention(nn.Module):
    size: TowerSize
    compute: ComputeConfig

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch groups queries width"],
        source: Float[Array, "batch groups keys width"],
        mask: Mask | None,
        memory: Memory,
    ) -> tuple[Float[Array, "batch groups queries width"], KeyValues]:
        """Also returns the keys and values of `source`."""
        dtype, heads = self.compute.dtype, (self.size.heads, self.size.width // self.size.heads)

        def project(name: str, inputs: Array) -> Array:
            projected = dense(name, heads, ("width",), ("heads", "head_size"), dtype)(inputs)
            return constrain(projected.swapaxes(2, 3), "batch", None, "heads")

        own = KeyValues(project("key", source), project("value", source))
        mixed = attend(project("query", x), own, memory, mask, self.compute.attention_kernel).swapaxes(2, 3)
        return dense("out", self.size.width, ("heads", "head_size"), ("width",), dtype)(mixed), own
