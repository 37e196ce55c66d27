"""LoRA (Hu et al. 2021) as a wrapper: it adds a low-rank update to dense layers, and leaves their code alone."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
from flax.linen.module import InterceptorContext

from flexrel_jax.models.axes import named
from flexrel_jax.models.products import product


def low_rank_updates(rank: int) -> contextlib.AbstractContextManager[Any]:
    """Within this context every dense layer adds `x @ lora_a @ lora_b` to its output. A rank of 0 changes nothing.

    The two matrices are stored beside the layer's kernel. `lora_b` starts at zero, so training starts from the layer
    as it was. Outside the context they are not read, which lets one set of weights run with and without them.
    """

    def add_update(call: Callable[..., Any], args: Any, kwargs: Any, context: InterceptorContext) -> Any:
        output = call(*args, **kwargs)
        layer: Any = context.module
        if not (isinstance(layer, nn.DenseGeneral) and context.method_name == "__call__"):
            return output
        assert layer.scope is not None and isinstance(layer.axis, tuple)
        (x,) = args
        x = x.reshape(math.prod(x.shape[: -len(layer.axis)]), -1).astype(output.dtype)
        inputs = x.shape[1]
        outputs = output.size // len(x)
        down = layer.scope.param("lora_a", named(nn.initializers.normal(inputs**-0.5), None, None), (inputs, rank))
        up = layer.scope.param("lora_b", named(nn.initializers.zeros, None, None), (rank, outputs))
        narrow = product("ti,ir->tr", x, down.astype(x.dtype))
        return output + product("tr,ro->to", narrow, up.astype(x.dtype)).reshape(output.shape)

    return nn.intercept_methods(add_update) if rank else contextlib.nullcontext()
