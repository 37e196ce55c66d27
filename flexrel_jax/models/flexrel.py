"""The whole model: an image encoder, a causal decoder over its patches, and the caption and relational heads.

The decoder runs as two streams with the same weights. Patches attend to patches, and leave their keys and values as a
prefix. Text attends to that prefix and, causally, to its own segment. Training, scoring and decoding all use both.
"""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8

from flexrel_jax.input_pipeline import vocabulary
from flexrel_jax.models.attention import KeyValues, Mask, Memory
from flexrel_jax.models.axes import constrain, named
from flexrel_jax.models.box_token import BoxToken
from flexrel_jax.models.config import ComputeConfig, ModelConfig
from flexrel_jax.models.layers import dense, embedding, layer_norm
from flexrel_jax.models.transformer import Tokens, Transformer
from flexrel_jax.models.vit import ViT, scale_pixels

INITIAL_TEMPERATURE = 0.07
MIN_TEMPERATURE = 0.01
_MIN_BLOCK, _MIN_BLOCKS = 32, 8  # below these, one masked product is faster than blocks


class Scene(NamedTuple):
    """All that can be computed from images before their boxes are known."""

    features: Float[Array, "batch patches features"]
    prefix: KeyValues | None  # [layers batch ...]; None under literal attention, where it depends on the box


class Context(NamedTuple):
    """Prefixes and the box tokens that go with each: one prefix an image, or under literal attention one a box."""

    prefix: KeyValues  # [layers prefixes ...]
    box_tokens: Float[Array, "prefixes slots width"]


def unit_length(x: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)


class FlexRel(nn.Module):
    config: ModelConfig
    compute: ComputeConfig

    def setup(self) -> None:
        config, dtype, width = self.config, self.compute.dtype, self.config.decoder.width
        self.encoder = ViT(config.encoder, self.compute)
        self.projection = dense("projection", width, ("features",), ("width",), dtype)
        self.box_token = BoxToken(width, config.box_token == "pooled", config.styles, dtype)
        self.tokens = embedding("tokens", config.vocab_size, width, "vocab", dtype, stddev=0.5)
        self.positions = embedding("positions", vocabulary.MAX_SEGMENT_TOKENS, width, "positions", dtype, stddev=0.5)
        self.countdown = embedding("countdown", vocabulary.MAX_WORDS + 1, width, "positions", dtype, stddev=0.5)
        self.decoder = Transformer(config.decoder, self.compute)
        self.norm = layer_norm("norm", dtype)
        self.caption_head = dense("caption_head", config.vocab_size, ("width",), ("vocab",), dtype, scale=0.1)
        self.relational_head = dense("relational_head", config.embedding_size, ("width",), (None,), dtype)
        self.log_temperature = self.param(
            "log_temperature", named(nn.initializers.constant(math.log(INITIAL_TEMPERATURE))), ()
        )

    def __call__(
        self,
        images: UInt8[Array, "batch size size 3"] | Float[Array, "batch patches features"],
        boxes: Float[Array, "batch slots 4"],
        styles: Int[Array, "batch slots"],
        tokens: Int[Array, "batch groups tokens"],
        segments: Int[Array, "batch groups tokens"],
        positions: Int[Array, "batch groups tokens"],
        words_left: Int[Array, "batch groups tokens"],
        longest_segment: int = 0,
    ) -> Tokens:
        """The last state of every token. Given `longest_segment`, attention skips the keys that are further back."""
        context, text = self.context(self.scene(images), boxes, styles), (tokens, segments, positions, words_left)
        length, block = tokens.shape[-1], max(longest_segment, _MIN_BLOCK)
        if (
            not longest_segment
            or length % block
            or length < _MIN_BLOCKS * block
            or self.compute.attention_kernel != "xla"
        ):
            return self.read(context, *text)
        tokens, segments, positions, words_left = (x.reshape(len(x), -1, block) for x in text)
        before = jnp.roll(segments, 1, axis=1).at[:, 0].set(-2)  # no segment has that number
        same = segments[..., None] == jnp.concatenate([before, segments], axis=-1)[..., None, :]
        mask = same & jnp.tri(block, 2 * block, block, dtype=bool)
        return self.extend(context, tokens, segments, positions, words_left, mask, None)[0].reshape(*text[0].shape, -1)

    def encode(self, pixels: UInt8[Array, "batch size size 3"]) -> Float[Array, "batch patches features"]:
        return self.encoder(scale_pixels(pixels))

    def scene(self, images: UInt8[Array, "batch size size 3"] | Float[Array, "batch patches features"]) -> Scene:
        """Takes pixels, or what `encode` made of them."""
        features = self.encode(images) if images.ndim == 4 else images.astype(self.compute.dtype)
        shared = self.config.attention == "shared"
        return Scene(features, self._prefix(self.projection(features), features.shape[1]) if shared else None)

    def context(self, scene: Scene, boxes: Float[Array, "batch slots 4"], styles: Int[Array, "batch slots"]) -> Context:
        box_tokens = self.box_token(boxes, styles, scene.features)
        if scene.prefix is not None:
            return Context(scene.prefix, box_tokens)
        # Patches see the box. Its own keys are left out of the prefix: the text stream starts with it, and there it
        # sees the same patches and gets the same state.
        box_tokens = box_tokens.reshape(-1, 1, box_tokens.shape[-1])
        patches = jnp.repeat(self.projection(scene.features), boxes.shape[1], axis=0)
        first = box_tokens + self._place(jnp.zeros((), int), jnp.zeros((), int))
        return Context(self._prefix(jnp.concatenate([patches, first], axis=1), patches.shape[1]), box_tokens)

    def _place(self, positions: Int[Array, " *tokens"], words_left: Int[Array, " *tokens"]) -> Array:
        return self.positions(positions) + (self.countdown(words_left) if self.config.countdown else 0)

    def _prefix(self, x: Float[Array, "prefixes tokens width"], patches: int) -> KeyValues:
        _, own = self.decoder(x[:, None])
        return KeyValues(own.keys[:, :, 0, :, :patches], own.values[:, :, 0, :, :patches])

    def read(
        self,
        context: Context,
        tokens: Int[Array, "batch groups tokens"],
        segments: Int[Array, "batch groups tokens"],
        positions: Int[Array, "batch groups tokens"],
        words_left: Int[Array, "batch groups tokens"],
    ) -> Tokens:
        """The states of whole segments. Under literal attention, groups go in the order of their boxes."""
        shape = tokens.shape
        tokens, segments, positions, words_left = (
            x.reshape(len(context.box_tokens), -1, shape[-1]) for x in (tokens, segments, positions, words_left)
        )
        mask = (segments[..., :, None] == segments[..., None, :]) & jnp.tri(shape[-1], dtype=bool)
        states, _ = self.extend(context, tokens, segments, positions, words_left, mask, None)
        return states.reshape(*shape, -1)

    def extend(
        self,
        context: Context,
        tokens: Int[Array, "prefixes groups tokens"],
        segments: Int[Array, "prefixes groups tokens"],
        positions: Int[Array, "#prefixes #groups tokens"],
        words_left: Int[Array, "prefixes groups tokens"],
        mask: Mask,
        past: KeyValues | None,
    ) -> tuple[Tokens, KeyValues]:
        """The text stream: the states of tokens that follow `past`, and their own keys and values."""
        box_tokens = jax.vmap(lambda slots, index: jnp.take(slots, jnp.maximum(index, 0), axis=0, mode="clip"))(
            context.box_tokens, segments
        )
        x = jnp.where((tokens == vocabulary.BOX)[..., None], box_tokens, self.tokens(tokens))
        x, own = self.decoder(x + self._place(positions, words_left), mask, Memory(context.prefix, past))
        return self.norm(x), own

    def logits(self, states: Tokens) -> Float[Array, "batch groups tokens vocab"]:
        return constrain(self.caption_head(states), "batch", None, None, "vocab").astype(jnp.float32)

    def embedding(self, states: Float[Array, "*queries width"]) -> Float[Array, "*queries embedding"]:
        return unit_length(self.relational_head(states))

    def every_output(self) -> tuple[Array, Array]:
        """Touches every weight, for `init`."""
        size, slot = self.config.input_size, jnp.zeros((1, 1), int)
        token = slot[..., None]
        states = self(jnp.zeros((1, size, size, 3), jnp.uint8), jnp.zeros((1, 1, 4)), slot, token, token, token, token)
        return self.logits(states), self.embedding(states)
