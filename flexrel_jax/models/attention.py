"""Multi-head attention over a sequence's own tokens and those that it remembers, such as its image's prefix."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from flexrel_jax.models import splash
from flexrel_jax.models.axes import constrain
from flexrel_jax.models.config import ComputeConfig, TowerSize
from flexrel_jax.models.layers import dense
from flexrel_jax.models.products import compiling_for_cpu, product
from flexrel_jax.models.rotary import Rotation

# Groups are sequences that cannot see each other, but share their batch entry's prefix.
Mask = Bool[Array, "#batch #groups #queries keys"]
Heads = Float[Array, "batch groups heads queries head_size"]
_ByHead = Float[Array, "batch heads groups queries head_size"]

_HIDDEN = -1e30  # not infinity, so that a query that sees no key gives no NaN


class KeyValues(NamedTuple):
    """Keys and values, with heads before tokens as attention reads them, so that decoding never transposes a cache."""

    keys: Float[Array, "*batch heads tokens head_size"]
    values: Float[Array, "*batch heads tokens head_size"]

    def write_at(self, position: Array, new: "KeyValues") -> "KeyValues":
        """This cache, with new tokens' keys and values in it from a position on."""
        return jax.tree.map(
            lambda old, update: jax.lax.dynamic_update_slice_in_dim(old, update, position, -2), self, new
        )


class Memory(NamedTuple):
    """What tokens attend to besides the tokens of the same call."""

    prefix: KeyValues | None = None  # [batch ...]: seen whole by every group of the batch entry
    regions: KeyValues | None = None  # [batch ...]: the tokens that a backbone is shown of each region
    region_mask: Mask | None = None  # which of those are of the query's own region
    past: KeyValues | None = None  # [batch groups ...]: each group's earlier tokens, when decoding
    past_mask: Mask | None = None  # which of those have been written
    spill_mask: Mask | None = None  # if the groups are blocks of one packed sequence: what is seen of the block before


NO_MEMORY = Memory()


class _Part(NamedTuple):
    """Some of the keys that one softmax covers."""

    key_values: KeyValues
    mask: Mask | None
    is_shared: bool  # whether an entry's groups share these keys, or each has its own

    def logits(self, queries: _ByHead) -> Float[Array, "batch heads groups queries keys"]:
        logits = self._product("qd", "kd", "qk", queries, self.key_values.keys, jnp.float32)
        return logits if self.mask is None else jnp.where(self.mask[:, None], logits, _HIDDEN)

    def mix(self, weights: Float[Array, "batch heads groups queries keys"]) -> _ByHead:
        return self._product("qk", "kd", "qd", weights, self.key_values.values, weights.dtype)

    def _product(self, left: str, right: str, out: str, by_head: Array, stored: Array, result_type: DTypeLike) -> Array:
        """Multiplies in the stored keys' own order of axes, so that neither they nor a prefix's logits are copied."""
        if self.is_shared:
            return product(f"bhg{left},bh{right}->bhg{out}", by_head, stored, result_type)
        return product(f"bgh{left},bgh{right}->bgh{out}", by_head.swapaxes(1, 2), stored, result_type).swapaxes(1, 2)


def attend(queries: Heads, current: KeyValues, mask: Mask | None, memory: Memory) -> Heads:
    """Attends to a sequence's own keys and to its memory, in one softmax.

    The parts' logits are joined, and not their keys, so one prefix serves all of an image's groups with no copy.

    Args:
        queries: One for each token and head. Neighbouring heads may share one head of keys and values.
        current: The keys and values of this call's tokens, [batch groups heads tokens head_size].
        mask: Which of `current` each query may see. None is all of them.
        memory: The other keys and values.
    """
    parts = []
    if memory.past is not None:
        parts.append(_Part(memory.past, memory.past_mask, is_shared=False))
    if memory.spill_mask is not None:
        block_before = jax.tree.map(lambda array: jnp.roll(array, 1, axis=1), current)
        parts.append(_Part(block_before, memory.spill_mask, is_shared=False))
    parts.append(_Part(current, mask, is_shared=False))
    if memory.prefix is not None:
        parts.append(_Part(memory.prefix, None, is_shared=True))
    if memory.regions is not None:
        parts.append(_Part(memory.regions, memory.region_mask, is_shared=True))

    # The heads that share keys become more queries of one head, so that the keys are not copied for them either.
    shape = queries.shape
    queries = queries.reshape(*shape[:2], current.keys.shape[-3], -1, shape[-1])
    parts = [part._replace(mask=_repeat_rows(part.mask, queries.shape[-2])) for part in parts]

    queries = queries.swapaxes(1, 2) * queries.shape[-1] ** -0.5
    logits = [part.logits(queries) for part in parts]
    peaks = jnp.stack([part_logits.max(-1, keepdims=True) for part_logits in logits])
    peak = jax.lax.stop_gradient(peaks.max(0))

    total = jnp.zeros((), jnp.float32)
    mixed = jnp.zeros((), queries.dtype)
    for part, part_logits in zip(parts, logits, strict=True):
        weights = jnp.exp(part_logits - peak)
        total += weights.sum(-1, keepdims=True)
        mixed += part.mix(weights.astype(queries.dtype))
    return (mixed / total).astype(queries.dtype).swapaxes(1, 2).reshape(shape)


def _repeat_rows(mask: Mask | None, rows: int) -> Mask | None:
    return None if mask is None else jnp.tile(mask, (1, 1, rows // mask.shape[-2], 1))


def attend_fused(queries: Heads, current: KeyValues, mask: Mask | None, memory: Memory, kernel: str) -> Heads:
    """Gives the result of `attend` from one library kernel, which never holds the attention matrix.

    It needs the keys in one array, so it takes a single group, and no memory but a prefix.
    """
    keys = current.keys[:, 0]
    values = current.values[:, 0]
    if mask is not None:
        mask = jnp.broadcast_to(mask, (len(mask), 1, queries.shape[-2], keys.shape[-2]))
    if memory.prefix is not None:
        keys = jnp.concatenate([keys, memory.prefix.keys], axis=-2)
        values = jnp.concatenate([values, memory.prefix.values], axis=-2)
        if mask is not None:
            mask = jnp.pad(mask, ((0, 0), (0, 0), (0, 0), (0, memory.prefix.keys.shape[-2])), constant_values=True)
    if mask is not None:
        # Each GPU gives cuDNN its own part of the batch. A mask made of constants would arrive whole.
        mask = constrain(mask, "batch")
    mixed = jax.nn.dot_product_attention(
        queries[:, 0].swapaxes(1, 2),
        keys.swapaxes(1, 2),
        values.swapaxes(1, 2),
        mask=mask,
        implementation="cudnn" if kernel == "cudnn" else "xla",
    )
    return mixed.swapaxes(1, 2)[:, None]


def _cudnn_supports(queries: Heads, current: KeyValues, memory: Memory) -> bool:
    """Whether cuDNN has a kernel for this call. It wants even lengths, and a head size of 8, 16 ... up to 128."""
    _, groups, _, query_count, head_size = queries.shape
    lengths = [query_count, current.keys.shape[-2]]
    if memory.prefix is not None:
        lengths.append(memory.prefix.keys.shape[-2])
    fits = head_size % 8 == 0 and head_size <= 128 and all(length % 2 == 0 for length in lengths)
    return fits and groups == 1 and memory.past is None and memory.regions is None


def attend_splash(queries: Heads, current: KeyValues) -> Heads:
    """Gives the result of `attend` for one group with no mask and no memory, from a TPU's kernel."""

    def with_kernel(queries: Heads, current: KeyValues, interpret: bool = False) -> Heads:
        return splash.splash_attention(queries[:, 0], current.keys[:, 0], current.values[:, 0], interpret)[:, None]

    if compiling_for_cpu():
        return with_kernel(queries, current, interpret=True)
    plain = functools.partial(attend, mask=None, memory=NO_MEMORY)
    return jax.lax.platform_dependent(queries, current, tpu=with_kernel, default=plain)


def _splash_gains(queries: Heads, current: KeyValues, mask: Mask | None, memory: Memory) -> bool:
    """Whether this is a long sequence that sees all of itself, as an image's patches do, on a known mesh."""
    _, groups, _, tokens, _ = queries.shape
    sees_only_itself = mask is None and not jax.tree.leaves(memory) and current.keys.shape == queries.shape
    has_mesh = not jax.sharding.get_abstract_mesh().empty
    return sees_only_itself and groups == 1 and tokens >= splash.SHORTEST_SEQUENCE and has_mesh


class Attention(nn.Module):
    """Attention with its four projections. `compute.attention_kernel` says which kernel runs it."""

    size: TowerSize
    compute: ComputeConfig
    key_value_heads: int = 0  # 0 is one for each query head
    bias: bool = True

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch groups queries width"],
        source: Float[Array, "batch groups keys width"],
        mask: Mask | None,
        memory: Memory,
        rotation: Rotation | None = None,
    ) -> tuple[Float[Array, "batch groups queries width"], KeyValues]:
        """Lets `x` attend to `source` and to the memory. Also returns the keys and values of `source`."""
        linear = functools.partial(dense, dtype=self.compute.dtype, bias=self.bias)

        def project(name: str, inputs: Array, heads: int) -> Heads:
            projected = linear(name, (heads, self.size.head_size), ("width",), ("heads", "head_size"))(inputs)
            return constrain(projected.swapaxes(2, 3), "batch", None, "heads")

        keys = project("key", source, self.key_value_heads or self.size.heads)
        values = project("value", source, self.key_value_heads or self.size.heads)
        queries = project("query", x, self.size.heads)
        if rotation is not None:
            queries = rotation.turn(queries)
            keys = rotation.turn(keys)

        current = KeyValues(keys, values)
        if self.compute.attention_kernel == "cudnn" and _cudnn_supports(queries, current, memory):
            mixed = attend_fused(queries, current, mask, memory, "cudnn")
        elif self.compute.attention_kernel == "splash" and _splash_gains(queries, current, mask, memory):
            mixed = attend_splash(queries, current)
        else:
            mixed = attend(queries, current, mask, memory)
        return linear("out", self.size.width, ("heads", "head_size"), ("width",))(mixed.swapaxes(2, 3)), current
