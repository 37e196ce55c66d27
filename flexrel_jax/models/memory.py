"""Estimates of a model's working memory, from its shapes. They err on the large side, so that what they size fits."""

import jax.numpy as jnp

from flexrel_jax.models.config import ComputeConfig, ModelConfig, TowerSize
from flexrel_jax.models.prefixes import attention_mode

_FLOAT32 = 4
_COPIES = 2  # a large array and the one that is computed from it are alive together
_COPIES_OF_LOGITS_WHEN_SAMPLING = 8  # masked, sorted, summed and so on


def layer_bytes(size: TowerSize, tokens: int, keys: int = 0) -> int:
    """The activations of one layer for some tokens, each of which attends to `keys` keys, or else to them all."""
    attention = size.heads * (keys or tokens)
    return _COPIES * _FLOAT32 * tokens * (attention + size.mlp + 2 * size.width)


class ModelMemory:
    """The bytes that each part of a FlexRel's work takes on a device, beside the weights."""

    def __init__(self, config: ModelConfig, compute: ComputeConfig) -> None:
        self._config = config
        self._compute = compute
        self._item_bytes = jnp.dtype(compute.dtype).itemsize
        self._shares_prefix = attention_mode(config).packs_segments
        self._patches = config.grid**2
        backbone = config.backbone
        template_tokens = len(backbone.before_image) + len(backbone.after_image)
        self._prefix_tokens = self._patches // backbone.pixel_shuffle**2 + template_tokens
        self._region_tokens = backbone.region_grid**2 if backbone.name else 0

    def encoding(self) -> int:
        """Making one image's scene."""
        encoder = layer_bytes(self._config.encoder.size, self._patches)
        return encoder + self._making_a_prefix() * self._shares_prefix + self.scene()

    def scene(self) -> int:
        """Keeping one image's scene."""
        features = self._patches * self._config.encoder.size.width * self._item_bytes
        return features + self._key_values(self._prefix_tokens) * self._shares_prefix

    def box(self) -> int:
        """The context of one box, which has a prefix of its own if attention is literal."""
        if not self._shares_prefix:
            return self._making_a_prefix()
        cells = self._region_tokens * self._config.backbone.pixel_shuffle**2
        averaging = _COPIES * _FLOAT32 * (1 + cells) * (self._patches + self._config.encoder.size.width)
        return averaging + _COPIES * self._key_values(self._region_tokens)

    def writing(self, steps: int) -> int:
        """Decoding one caption of up to so many tokens."""
        logits = _COPIES_OF_LOGITS_WHEN_SAMPLING * _FLOAT32 * self._config.vocab_size
        return _COPIES * self._key_values(steps) + self._text_layer(1, steps) + logits

    def reading(self, tokens: int) -> int:
        """Scoring one text of so many tokens."""
        return self._text_layer(tokens, tokens) + _COPIES * _FLOAT32 * tokens * self._config.vocab_size

    def training(self, segments: int, tokens: int, trains_encoder: bool) -> int:
        """The activations of one training row, whose text has so many segments and tokens in all."""
        decoder = self._config.decoder
        prefixes = int(attention_mode(self._config).prefix_count(1, segments))
        kept = prefixes * self._kept_for_gradients(decoder, self._prefix_tokens, self._prefix_tokens)
        kept += self._kept_for_gradients(decoder, tokens + segments * self._region_tokens, self._prefix_tokens + tokens)
        if trains_encoder:
            kept += self._kept_for_gradients(self._config.encoder.size, self._patches, self._patches)
        encoder_layer = layer_bytes(self._config.encoder.size, self._patches)
        return kept + max(encoder_layer, prefixes * self._making_a_prefix() + self.reading(tokens))

    def _kept_for_gradients(self, size: TowerSize, tokens: int, keys: int) -> int:
        values_per_token = {
            "full": size.width,
            "matmuls": 6 * size.width + size.mlp,
            "none": 10 * size.width + 3 * size.mlp + 3 * size.heads * keys,
        }
        return size.depth * tokens * values_per_token[self._compute.remat] * self._item_bytes

    def _making_a_prefix(self) -> int:
        return layer_bytes(self._config.decoder, self._prefix_tokens) + _COPIES * self._key_values(self._prefix_tokens)

    def _text_layer(self, tokens: int, own_keys: int) -> int:
        return layer_bytes(self._config.decoder, tokens, keys=self._prefix_tokens + own_keys)

    def _key_values(self, tokens: int) -> int:
        decoder = self._config.decoder
        heads = self._config.backbone.key_value_heads or decoder.heads
        return 2 * decoder.depth * tokens * heads * decoder.head_size * self._item_bytes
