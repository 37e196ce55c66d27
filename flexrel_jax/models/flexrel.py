"""The whole model: an image encoder, a causal decoder over its patches, and the caption and relational heads.

The decoder runs as two streams with the same weights. Patches attend to patches, and leave their keys and values as a
prefix. Text attends to that prefix and, causally, to its own segment. Training, scoring and decoding all use both.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Real

from flexrel_jax.input_pipeline.rows import NO_SLOT, Regions, Text
from flexrel_jax.input_pipeline.vocabulary import MAX_SEGMENT_TOKENS, MAX_WORDS
from flexrel_jax.models.attention import KeyValues, Mask, Memory
from flexrel_jax.models.axes import constrain, named
from flexrel_jax.models.box_token import BoxToken
from flexrel_jax.models.config import ComputeConfig, ModelConfig
from flexrel_jax.models.layers import dense, embedding, layer_norm
from flexrel_jax.models.prefixes import BoxTokens, Context, Features, Scene, attention_mode
from flexrel_jax.models.transformer import Tokens, Transformer
from flexrel_jax.models.vit import ViT, scale_pixels

INITIAL_TEMPERATURE = 0.07
MIN_TEMPERATURE = 0.01
_FEWEST_BLOCKS = 6


def unit_length(x: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)


class FlexRel(nn.Module):
    """Its methods follow the data: `encode`, `scene`, `context`, `read`, and then `logits` or `embedding`.

    This is the paper's architecture. `BackboneFlexRel` builds the same model on a pretrained decoder.
    """

    config: ModelConfig
    compute: ComputeConfig

    def setup(self) -> None:
        self.encoder = ViT(self.config.encoder, self.compute)
        self._set_up_decoder()
        size = self.config.embedding_size
        self.relational_head = dense("relational_head", size, ("width",), (None,), self.compute.dtype)
        initial_temperature = nn.initializers.constant(math.log(INITIAL_TEMPERATURE))
        self.log_temperature = self.param("log_temperature", named(initial_temperature), ())

    @nn.nowrap
    def _set_up_decoder(self) -> None:
        config = self.config
        dtype = self.compute.dtype
        width = config.decoder.width
        self.projection = dense("projection", width, ("features",), ("width",), dtype)
        self.box_token = BoxToken(width, config.box_token == "pooled", config.styles, dtype)
        self.tokens = embedding("tokens", config.vocab_size, width, "vocab", dtype, stddev=0.5)
        self.positions = embedding("positions", MAX_SEGMENT_TOKENS, width, "positions", dtype, stddev=0.5)
        self.countdown = embedding("countdown", MAX_WORDS + 1, width, "positions", dtype, stddev=0.5)
        self.decoder = Transformer(config.decoder, self.compute, lora_rank=config.lora_rank)
        self.norm: nn.Module = layer_norm("norm", dtype)
        self.caption_head = dense("caption_head", config.vocab_size, ("width",), ("vocab",), dtype, scale=0.1)

    def __call__(self, features: Features, regions: Regions[Array], text: Text[Array], longest: int = 0) -> Tokens:
        """The decoder's last state for every token of the text.

        Args:
            features: What `encode` made of a batch of images.
            regions: Each image's boxes and styles, [batch slots ...].
            text: Each image's segments, [batch sequences tokens].
            longest: If it is known, the most tokens that a segment has. Long sequences are then read faster.
        """
        return self.read(self.context(self.scene(features), regions), text, longest)

    def encode(self, pixels: Real[Array, "batch size size 3"]) -> Features:
        """The image encoder's features of pixels from 0 to 255, one vector for each patch."""
        return self.encoder(scale_pixels(pixels))

    def scene(self, features: Features) -> Scene:
        """Does the work that does not depend on any box."""
        return attention_mode(self.config).scene(self, features.astype(self.compute.dtype))

    def context(self, scene: Scene, regions: Regions[Array]) -> Context:
        """Does the work that depends on the boxes, and not on any text."""
        return attention_mode(self.config).context(self, scene, self.box_token(regions, scene.features))

    def read(self, context: Context, text: Text[Array], longest: int = 0) -> Tokens:
        """The states of whole segments. Each token sees its prefix and the earlier tokens of its own segment.

        The sequences are dealt to the context's prefixes in order, an equal number to each.
        """
        shape = text.tokens.shape
        length = shape[-1]
        # A segment lies within two neighbouring blocks of `longest` tokens, so no token need look at any other.
        in_blocks = self._gains_from_blocks(shape, longest)
        if in_blocks:
            length = longest
        text = jax.tree.map(lambda array: array.reshape(len(context.box_tokens), -1, length), text)
        mask = (text.slots[..., :, None] == text.slots[..., None, :]) & jnp.tri(length, dtype=bool)
        states, _ = self._read_tokens(context, text, mask, Memory(spill_mask=_spill_mask(text) if in_blocks else None))
        return states.reshape(*shape, -1)

    def extend(
        self,
        context: Context,
        text: Text[Array],
        mask: Mask | None = None,
        past: KeyValues | None = None,
        past_mask: Mask | None = None,
    ) -> tuple[Tokens, KeyValues]:
        """Runs the text stream on some more tokens.

        Args:
            context: The prefixes and box tokens.
            text: The new tokens, [prefixes groups tokens].
            mask: Which of the new tokens each of them sees. None is all those of its group.
            past: When decoding, the keys and values that earlier calls returned.
            past_mask: Which entries of `past` have been written.

        Returns:
            The new tokens' states, and their keys and values in every layer.
        """
        return self._read_tokens(context, text, mask, Memory(past=past, past_mask=past_mask))

    def logits(self, states: Tokens) -> Float[Array, "batch groups tokens vocab"]:
        """The caption head: scores for the token that follows each state."""
        return constrain(self.caption_head(states), "batch", None, None, "vocab").astype(jnp.float32)

    def embedding(self, states: Float[Array, "*queries width"]) -> Float[Array, "*queries embedding"]:
        """The relational head: a unit vector for the state of each QUERY token."""
        return unit_length(self.relational_head(states))

    def image_tokens(self, features: Features) -> Float[Array, "batch tokens width"]:
        """What the decoder reads of an image."""
        return self.projection(features)

    def segment_starts(self, box_tokens: BoxTokens) -> BoxTokens:
        """Box tokens as the text stream reads them, at the start of a segment."""
        zero = jnp.zeros((), int)
        return box_tokens + self._place(positions=zero, words_left=zero)

    def prefix(self, tokens: Float[Array, "prefixes tokens width"]) -> KeyValues:
        """Runs the image stream, and keeps only its keys and values."""
        _, key_values = self.decoder(tokens[:, None], needs_output=False)
        return jax.tree.map(lambda array: array[:, :, 0], key_values)

    def _gains_from_blocks(self, shape: tuple[int, ...], longest: int) -> bool:
        """A short sequence has little to save, and cuDNN's kernel takes only whole ones."""
        sequences, length = shape[-2:]
        is_long = longest > 0 and length % longest == 0 and length >= _FEWEST_BLOCKS * longest
        return is_long and sequences == 1 and self.compute.attention_kernel != "cudnn"

    def _read_tokens(
        self, context: Context, text: Text[Array], mask: Mask | None, memory: Memory
    ) -> tuple[Tokens, KeyValues]:
        box_tokens = jax.vmap(_by_slot)(context.box_tokens, text.slots)
        x = jnp.where((text.positions == 0)[..., None], box_tokens, self._embed_tokens(text.tokens))
        x += self._place(text.positions, text.words_left)
        x, key_values = self._run_text(x, text, context, mask, memory._replace(prefix=context.prefix))
        return self._last_states(x, text), key_values

    def _embed_tokens(self, tokens: Int[Array, " *tokens"]) -> Float[Array, "*tokens width"]:
        return self.tokens(tokens)

    def _run_text(
        self, x: Tokens, text: Text[Array], context: Context, mask: Mask | None, memory: Memory
    ) -> tuple[Tokens, KeyValues]:
        return self.decoder(x, mask, memory, lora=True)

    def _last_states(self, x: Tokens, text: Text[Array]) -> Tokens:
        return self.norm(x)

    def _place(self, positions: Int[Array, " *tokens"], words_left: Int[Array, " *tokens"]) -> Array:
        """Tells each token where it is in its segment."""
        if self.config.countdown:
            return self.positions(positions) + self.countdown(words_left)
        return self.positions(positions)

    def every_output(self) -> tuple[Array, Array]:
        """Touches every weight, for `init`."""
        size = self.config.input_size
        features = self.encode(jnp.zeros((1, size, size, 3), jnp.uint8))
        regions = Regions(boxes=jnp.zeros((1, 1, 4)), styles=jnp.zeros((1, 1), int))
        zero = jnp.zeros((1, 1, 1), int)
        states = self(features, regions, Text(tokens=zero, slots=zero, positions=zero, words_left=zero))
        return self.logits(states), self.embedding(states)


def _spill_mask(blocks: Text[Array]) -> Mask:
    """Which tokens of the block before are in each token's segment. The first block has none before it."""
    slots_before = jnp.roll(blocks.slots, 1, axis=1).at[:, 0].set(NO_SLOT - 1)
    return blocks.slots[..., :, None] == slots_before[..., None, :]


def _by_slot(box_tokens: Float[Array, "slots width"], slots: Int[Array, " *tokens"]) -> Float[Array, "*tokens width"]:
    """Looks up box tokens. Padding gets the first, and a prefix with one box token gives it to any slot."""
    return box_tokens[slots.clip(0, len(box_tokens) - 1)]
