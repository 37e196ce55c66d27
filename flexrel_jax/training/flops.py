"""Model FLOPs, counted from the shapes: matrix products only, with no padding and no recomputation."""

import time
from typing import Literal

import jax
import jax.numpy as jnp

from flexrel_jax.models.config import ModelConfig, TowerSize
from flexrel_jax.models.prefixes import attention_mode
from flexrel_jax.models.products import times_kernel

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
_SUSPECT_SHARE = 0.8

_best_measured: dict[str, float] = {}  # FLOP/s of one device, by dtype


def _layer_flops(size: TowerSize, tokens: float, keys: float) -> float:
    """One layer's forward pass, in which each token attends to `keys` keys."""
    return tokens * size.width * (8 * size.width + 4 * size.mlp + 4 * keys)


def encoder_flops(model: ModelConfig) -> float:
    """The encoder's forward pass on one image."""
    size = model.encoder.size
    patches = model.grid**2
    embedding = 2 * patches * 3 * model.encoder.patch**2 * size.width
    return embedding + size.depth * _layer_flops(size, patches, patches)


def decoder_flops(model: ModelConfig, images: float, segments: float, tokens: float) -> float:
    """The decoder's forward pass on a batch with this many images, segments and text tokens in all."""
    size = model.decoder
    patches = model.grid**2
    projection = 2 * patches * model.encoder.size.width * size.width
    # Of the last layer only the patches' keys and values count, since nothing reads their output.
    prefix = (size.depth - 1) * _layer_flops(size, patches, patches) + 4 * patches * size.width**2
    keys_in_segment = (tokens / max(segments, 1) + 1) / 2
    text = size.depth * _layer_flops(size, tokens, patches + keys_in_segment)
    logits = 2 * tokens * size.width * model.vocab_size
    return images * projection + attention_mode(model).prefix_count(images, segments) * prefix + text + logits


def backbone_flops(model: ModelConfig, images: float, segments: float, tokens: float) -> float:
    """A backbone's decoder in a train step, taken to be frozen but for LoRA.

    Its prefix then needs no backward pass, and its regions and text need one for activations alone.
    """
    size = model.decoder
    backbone = model.backbone
    image_tokens = (model.grid // backbone.pixel_shuffle) ** 2
    prefix_tokens = len(backbone.before_image) + image_tokens + len(backbone.after_image)
    region_tokens = segments * backbone.region_grid**2
    key_value_width = size.head_size * (backbone.key_value_heads or size.heads)
    per_token = size.depth * size.width * (4 * size.width + 4 * key_value_width + 6 * size.mlp + 4 * prefix_tokens)
    connector = 2 * backbone.pixel_shuffle**2 * model.encoder.size.width * size.width
    forward_only = images * prefix_tokens * per_token + (images * image_tokens + region_tokens) * connector
    logits = 2 * tokens * size.width * model.vocab_size
    return forward_only + 2 * ((region_tokens + tokens) * per_token + logits)


def training_flops(model: ModelConfig, encoder: EncoderMode, images: float, segments: float, tokens: float) -> float:
    """A train step on a batch with this many images, segments and text tokens in all."""
    encoding = _ENCODER_PASSES[encoder] * images * encoder_flops(model)
    if model.backbone.name:
        return encoding + backbone_flops(model, images, segments, tokens)
    return encoding + _WITH_BACKWARD * decoder_flops(model, images, segments, tokens)


def published_peak_flops(device_kind: str) -> float | None:
    for kind, teraflops in _PEAK_TERAFLOPS.items():
        if device_kind.startswith(kind):
            return teraflops * 1e12
    return None


def _measure_peak_flops(dtype: str, size: int) -> float:
    """The best of a few square matrix products on one device."""
    matrix = jnp.ones((size, size), dtype)
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        _square(matrix).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


@jax.jit
def _square(matrix: jax.Array) -> jax.Array:
    return times_kernel(matrix, matrix)


def peak_flops(dtype: str, measure_again: bool = False) -> float:
    """The peak FLOP/s of all devices, as published or else the best measured. A host's CPU devices share its cores."""
    device = jax.local_devices()[0]
    if published := published_peak_flops(device.device_kind):
        return jax.device_count() * published
    on_cpu = device.platform == "cpu"
    if measure_again or dtype not in _best_measured:
        measured = _measure_peak_flops(dtype, 1024 if on_cpu else 8192)
        _best_measured[dtype] = max(measured, _best_measured.get(dtype, 0))
    return (jax.process_count() if on_cpu else jax.device_count()) * _best_measured[dtype]


def utilisation(flops_per_second: float, dtype: str) -> float:
    """The share of the peak that some work reached.

    A peak that was measured while the machine was busy is too low, so it is measured again whenever work comes near it.
    It is never less than what the work itself reached.
    """
    is_suspect = flops_per_second > _SUSPECT_SHARE * peak_flops(dtype)
    return flops_per_second / max(peak_flops(dtype, measure_again=is_suspect), flops_per_second)
