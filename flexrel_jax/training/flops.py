"""Model FLOPs, counted from the shapes: matrix products only, with no padding and no recomputation."""

import functools
import time
from typing import Literal

import jax
import jax.numpy as jnp

from flexrel_jax.models.config import ModelConfig, TowerSize

EncoderMode = Literal["trained", "frozen", "cached"]

_WITH_BACKWARD = 3
_ENCODER_PASSES = {"trained": _WITH_BACKWARD, "frozen": 1, "cached": 0}

# The makers' dense bfloat16 figures, in TFLOP/s a chip, by the start of JAX's `device_kind`. The first match decides.
_PEAK_TERAFLOPS = {
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5": 459,
    "TPU v6 lite": 918,
    "NVIDIA A100": 312,
    "NVIDIA H100 80GB HBM3": 989,
    "NVIDIA H200": 989,
}


def _layer(size: TowerSize, tokens: float, keys: float) -> float:
    return tokens * size.width * (8 * size.width + 4 * size.mlp + 4 * keys)


def encoder_flops(model: ModelConfig) -> float:
    """One image, forward."""
    size, patches = model.encoder.size, model.grid**2
    return 2 * patches * 3 * model.encoder.patch**2 * size.width + size.depth * _layer(size, patches, patches)


def decoder_flops(model: ModelConfig, images: float, segments: float, tokens: float) -> float:
    """Forward. The last layer only makes the patches' keys and values, since nothing reads their output."""
    size, patches = model.decoder, model.grid**2
    prefix = (size.depth - 1) * _layer(size, patches, patches) + 4 * patches * size.width**2
    projection = 2 * patches * model.encoder.size.width * size.width
    own_keys = (tokens / max(segments, 1) + 1) / 2
    text = size.depth * _layer(size, tokens, patches + own_keys) + 2 * tokens * size.width * model.vocab_size
    return images * projection + (images if model.attention == "shared" else segments) * prefix + text


def training_flops(model: ModelConfig, encoder: EncoderMode, images: float, segments: float, tokens: float) -> float:
    encoding = _ENCODER_PASSES[encoder] * images * encoder_flops(model)
    return encoding + _WITH_BACKWARD * decoder_flops(model, images, segments, tokens)


def published_peak_flops(device_kind: str) -> float | None:
    return next((peak * 1e12 for kind, peak in _PEAK_TERAFLOPS.items() if device_kind.startswith(kind)), None)


@functools.cache
def measured_peak_flops(dtype: str, size: int) -> float:
    """The best of a few square matrix products on one device."""
    matrix, square = jnp.ones((size, size), dtype), jax.jit(lambda x: x @ x)
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        square(matrix).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def peak_flops(dtype: str) -> float:
    """Of all devices: the published figure, or else a measured one. A host's CPU devices share its cores."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return jax.process_count() * measured_peak_flops(dtype, 1024)
    return jax.device_count() * (published_peak_flops(device.device_kind) or measured_peak_flops(dtype, 8192))
