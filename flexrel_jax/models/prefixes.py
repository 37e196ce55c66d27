"""Whether an image's regions share one prefix or each get their own. No other file asks which it is.

A prefix is the keys and values that an image's tokens leave in every layer of the decoder, for text to attend to.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from flexrel_jax.models.attention import KeyValues
from flexrel_jax.models.config import ModelConfig

Features = Float[Array, "batch patches features"]
BoxTokens = Float[Array, "batch slots width"]


class Scene(NamedTuple):
    """All that can be computed from images before their boxes are known."""

    features: Features
    prefix: KeyValues | None  # [layers batch ...]; None if it depends on the box

    def take(self, images: Array) -> "Scene":
        """The scene of some of the images, given by their indices."""
        return Scene(self.features[images], jax.tree.map(lambda array: array[:, images], self.prefix))


class Context(NamedTuple):
    """All that text needs of images and their regions: the prefixes, and the box tokens that go with each."""

    prefix: KeyValues  # [layers prefixes ...]
    box_tokens: Float[Array, "prefixes slots width"]
    regions: KeyValues | None = None  # [layers prefixes ...]: a backbone's region tokens, slot by slot


class Decoder(Protocol):
    """The part of the model that makes prefixes."""

    def image_tokens(self, features: Features) -> Float[Array, "batch tokens width"]: ...

    def segment_starts(self, box_tokens: BoxTokens) -> BoxTokens: ...

    def prefix(self, tokens: Float[Array, "prefixes tokens width"]) -> KeyValues: ...


class SharedAttention:
    """Patches see only each other, so one prefix serves all of an image's regions, and their text can be packed."""

    packs_segments = True

    def prefix_count(self, images: float, segments: float) -> float:
        return images

    def scene(self, decoder: Decoder, features: Features) -> Scene:
        return Scene(features, decoder.prefix(decoder.image_tokens(features)))

    def context(self, decoder: Decoder, scene: Scene, box_tokens: BoxTokens) -> Context:
        assert scene.prefix is not None
        return Context(scene.prefix, box_tokens)


class LiteralAttention:
    """Patches see the box too, as in the FlexCap paper, so each region has a prefix and a sequence of its own."""

    packs_segments = False

    def prefix_count(self, images: float, segments: float) -> float:
        return segments

    def scene(self, decoder: Decoder, features: Features) -> Scene:
        return Scene(features, prefix=None)

    def context(self, decoder: Decoder, scene: Scene, box_tokens: BoxTokens) -> Context:
        _, slots, width = box_tokens.shape
        box_tokens = box_tokens.reshape(-1, 1, width)
        patches = jnp.repeat(decoder.image_tokens(scene.features), slots, axis=0)
        with_box = decoder.prefix(jnp.concatenate([patches, decoder.segment_starts(box_tokens)], axis=1))
        # The text starts with the box token, which there sees the same patches and gets the same state. So its keys
        # are left out here, or the text would see them twice.
        return Context(jax.tree.map(lambda array: array[..., :-1, :], with_box), box_tokens)


def attention_mode(config: ModelConfig) -> SharedAttention | LiteralAttention:
    return SharedAttention() if config.attention == "shared" else LiteralAttention()
