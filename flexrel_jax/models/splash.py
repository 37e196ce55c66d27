"""Pallas's splash attention for TPUs, which never holds the attention matrix. On a CPU it runs in the interpreter."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from flexrel_jax.models.axes import partition_spec

SHORTEST_SEQUENCE = 1024  # untuned. A shorter one has a small attention matrix, and too little to gain

_LANES = 128  # the kernel's sizes are multiples of this
_BLOCK_SIZES = (512, 256, 128)

Heads = Float[Array, "batch heads tokens head_size"]


def splash_attention(queries: Heads, keys: Heads, values: Heads, interpret: bool) -> Heads:
    """Lets every token of a sequence attend to all of it. It must be traced for a mesh, whose devices each run it."""
    mesh = jax.sharding.get_abstract_mesh()
    spec = partition_spec(("batch", "heads", None, None), queries.shape, dict(mesh.shape))
    on_a_device = functools.partial(_attend, interpret=interpret)
    return jax.shard_map(on_a_device, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)(queries, keys, values)


def _attend(queries: Heads, keys: Heads, values: Heads, interpret: bool) -> Heads:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash  # it takes half a second to import

    _, heads, tokens, head_size = queries.shape
    padding = ((0, 0), (0, 0), (0, -tokens % _LANES), (0, -head_size % _LANES))
    queries, keys, values = (jnp.pad(array, padding) for array in (queries * head_size**-0.5, keys, values))
    length = queries.shape[2]

    block = next(size for size in _BLOCK_SIZES if length % size == 0)
    blocks = splash.BlockSizes(
        block_q=block, block_kv=block, block_q_dkv=block, block_kv_dkv=block, block_q_dq=block, block_kv_dq=block
    )
    everything = splash.MultiHeadMask([splash.FullMask((length, length))] * heads)
    kernel = splash.make_splash_mha_single_device(everything, block_sizes=blocks, interpret=interpret)
    is_padding = (jnp.arange(length) >= tokens).astype(jnp.int32)
    apart = splash.SegmentIds(is_padding, is_padding) if length > tokens else None
    mixed = jax.vmap(functools.partial(kernel, segment_ids=apart))(queries, keys, values)
    return mixed[:, :, :tokens, :head_size]
