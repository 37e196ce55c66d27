"""The transformer block that every tower reuses, and a stack of them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from flexrel_jax.models.attention import NO_MEMORY, Attention, KeyValues, Mask, Memory
from flexrel_jax.models.axes import constrain
from flexrel_jax.models.config import ComputeConfig, TowerSize
from flexrel_jax.models.layers import dense, layer_norm, rms_norm
from flexrel_jax.models.lora import low_rank_updates
from flexrel_jax.models.products import compiling_for_cpu
from flexrel_jax.models.rotary import Rotation

Tokens = Float[Array, "batch groups tokens width"]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu_tanh": jax.nn.gelu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
}
_REMAT_POLICIES = {
    "matmuls": jax.checkpoint_policies.dots_with_no_batch_dims_saveable,
    "full": jax.checkpoint_policies.nothing_saveable,
}


@dataclasses.dataclass(frozen=True)
class BlockStyle:
    """Where published transformers differ. The defaults are big_vision's."""

    activation: str = "gelu_tanh"
    epsilon: float = 1e-6
    post_norm: bool = False
    rms_norm: bool = False
    bias: bool = True
    gated_mlp: bool = False
    key_value_heads: int = 0  # 0 is one for each query head


class Mlp(nn.Module):
    size: TowerSize
    dtype: str
    style: BlockStyle = BlockStyle()

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        linear = functools.partial(dense, dtype=self.dtype, bias=self.style.bias)
        # Its gradient needs five wide arrays, which are cheaper to compute again than to keep.
        activation = jax.checkpoint(ACTIVATIONS[self.style.activation], prevent_cse=False)

        def widen(name: str) -> Array:
            return constrain(linear(name, self.size.mlp, ("width",), ("mlp",))(x), "batch", None, None, "mlp")

        hidden = activation(widen("gate")) * widen("up") if self.style.gated_mlp else activation(widen("up"))
        return linear("down", self.size.width, ("mlp",), ("width",))(hidden)


class Block(nn.Module):
    """One layer: attention, then an MLP, each with a norm and a residual connection."""

    size: TowerSize
    compute: ComputeConfig
    style: BlockStyle

    @nn.compact
    def __call__(
        self, x: Tokens, mask: Mask | None, memory: Memory, rotation: Rotation | None = None
    ) -> tuple[Tokens, KeyValues]:
        attention = Attention(self.size, self.compute, self.style.key_value_heads, self.style.bias, name="attention")
        mlp = Mlp(self.size, self.compute.dtype, self.style, name="mlp")
        norm = rms_norm if self.style.rms_norm else layer_norm
        attention_norm = norm("attention_norm", self.compute.dtype, self.style.epsilon)
        mlp_norm = norm("mlp_norm", self.compute.dtype, self.style.epsilon)

        if self.style.post_norm:
            attended, key_values = attention(x, x, mask, memory, rotation)
            x = attention_norm(constrain(x + attended, "batch"))
            return mlp_norm(constrain(x + mlp(x), "batch")), key_values
        normed = attention_norm(x)
        attended, key_values = attention(normed, normed, mask, memory, rotation)
        x = constrain(x + attended, "batch")
        return constrain(x + mlp(mlp_norm(x)), "batch"), key_values


class _Layer(NamedTuple):
    """What differs from one layer to the next. Stacked on a leading axis, it is what the scan goes through."""

    weights: Any
    is_last: Array
    prefix: KeyValues | None
    regions: KeyValues | None
    past: KeyValues | None


class Transformer(nn.Module):
    """Blocks whose weights are stacked on a leading axis, whether they are scanned or unrolled."""

    size: TowerSize
    compute: ComputeConfig
    style: BlockStyle = BlockStyle()
    lora_rank: int = 0

    def setup(self) -> None:
        self.layers = self.variable("params", "layers", self._init_layers)

    @nn.nowrap
    def _block(self) -> Block:
        return Block(self.size, self.compute, self.style, parent=None)

    @nn.nowrap
    def _remat_policy(self) -> Callable[..., bool] | None:
        """What a layer keeps for the backward pass, if not everything.

        A scan copies all that it keeps. On a CPU that takes longer than repeating the cheap steps between products.
        """
        if self.compute.remat != "none":
            return _REMAT_POLICIES[self.compute.remat]
        return jax.checkpoint_policies.dots_saveable if self.compute.scan and compiling_for_cpu() else None

    @nn.nowrap
    def _init_layers(self) -> Any:
        x = jnp.zeros((1, 1, 1, self.size.width), self.compute.dtype)
        keys = jax.random.split(self.make_rng("params"), self.size.depth)
        with low_rank_updates(self.lora_rank):
            layers = jax.vmap(lambda key: self._block().init(key, x, None, NO_MEMORY)["params"])(keys)
        return nn.meta.add_axis(layers, 0, {nn.PARTITION_NAME: "layers"})

    def __call__(
        self,
        x: Tokens,
        mask: Mask | None = None,
        memory: Memory = NO_MEMORY,
        rotation: Rotation | None = None,
        lora: bool = False,
        needs_output: bool = True,
    ) -> tuple[Tokens, KeyValues]:
        """Runs the tokens through every layer.

        Args:
            x: The tokens' embeddings.
            mask: Which tokens of its group each token may see. None is all of them.
            memory: What else they see. Its keys and values have a leading axis of layers.
            rotation: The tokens' rotary positions, for a model that has them.
            lora: Whether to add the low-rank updates, if the layers have any.
            needs_output: Without it, the last layer makes only keys and values, and the output means nothing.

        Returns:
            The last layer's output, and the tokens' keys and values in every layer.
        """

        def run_block(x: Tokens, layer: _Layer) -> Any:
            layer_memory = memory._replace(prefix=layer.prefix, regions=layer.regions, past=layer.past)
            with low_rank_updates(self.lora_rank if lora else 0):
                return self._block().apply({"params": layer.weights}, x, mask, layer_memory, rotation)

        def run_layer(x: Tokens, layer: _Layer) -> Any:
            if needs_output or not self.compute.scan:  # the compiler itself drops an unrolled layer's unused work
                return run_block(x, layer)
            return jax.lax.cond(layer.is_last, lambda: (x, run_block(x, layer)[1]), lambda: run_block(x, layer))

        if policy := self._remat_policy():
            run_layer = jax.checkpoint(run_layer, policy=policy, prevent_cse=not self.compute.scan)
        x = constrain(x.astype(self.compute.dtype), "batch")
        is_last = jnp.arange(self.size.depth) == self.size.depth - 1
        layers = _Layer(self.layers.value, is_last, memory.prefix, memory.regions, memory.past)
        if self.compute.scan:
            return jax.lax.scan(run_layer, x, layers)
        return _unrolled_scan(run_layer, x, layers)


def _unrolled_scan(run_layer: Callable[[Tokens, _Layer], Any], x: Tokens, layers: _Layer) -> tuple[Tokens, KeyValues]:
    """Does what `jax.lax.scan` does with a Python loop, which compiles more slowly and runs faster."""
    leaves, structure = jax.tree.flatten(layers)
    by_layer = []
    for layer_leaves in zip(*map(jnp.unstack, leaves), strict=True):
        x, key_values = run_layer(x, jax.tree.unflatten(structure, layer_leaves))
        by_layer.append(key_values)
    return x, jax.tree.map(lambda *arrays: jnp.stack(arrays), *by_layer)
