"""FlexRel on a pretrained vision-language model: a ViT, a connector and a Llama decoder, as in SmolVLM.

The decoder runs as three streams, each of which sees those before it:

    prefix    the chat template and the image's tokens, once for each image and without LoRA
    region    a few tokens cut from the image's features, once for each box
    text      BOX, LENGTH-K and the words, once for each caption
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from flexrel_jax.input_pipeline.rows import Regions, Text
from flexrel_jax.input_pipeline.vocabulary import MAX_WORDS, SPECIAL_TOKEN_COUNT, SpecialTokens
from flexrel_jax.models.attention import NO_MEMORY, KeyValues, Mask, Memory
from flexrel_jax.models.axes import constrain
from flexrel_jax.models.box_token import BoxToken
from flexrel_jax.models.config import FLOAT32, ComputeConfig, ModelConfig
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.layers import dense, embedding, rms_norm
from flexrel_jax.models.pooling import cell_weights
from flexrel_jax.models.prefixes import Context, Features, Scene
from flexrel_jax.models.products import product
from flexrel_jax.models.rotary import Rotation
from flexrel_jax.models.transformer import BlockStyle, Tokens, Transformer
from flexrel_jax.models.vit import cut_patches
from flexrel_jax.models.weights import Weights, describe_weights

_NEW_WEIGHT_SCALE = 0.02  # well below the pretrained embeddings, so that training starts from the backbone's behaviour


def build_model(config: ModelConfig, compute: ComputeConfig) -> FlexRel:
    """The module that a config describes."""
    return BackboneFlexRel(config, compute) if config.backbone.name else FlexRel(config, compute)


def shapes_of(config: ModelConfig) -> Weights:
    """The shape of each weight of the model that a config describes."""
    return {name: weight.value for name, weight in describe_weights(build_model(config, FLOAT32)).items()}


class BackboneFlexRel(FlexRel):
    """FlexRel on a backbone. The special tokens have their own tables, so that the backbone's can stay frozen."""

    @nn.nowrap
    def _set_up_decoder(self) -> None:
        config = self.config
        dtype = self.compute.dtype
        width = config.decoder.width
        llama = BlockStyle(
            activation="silu",
            epsilon=config.backbone.norm_epsilon,
            rms_norm=True,
            bias=False,
            gated_mlp=True,
            key_value_heads=config.backbone.key_value_heads,
        )
        # These come from the backbone.
        self.projection = dense("projection", width, ("features",), ("width",), dtype, bias=False)
        self.tokens = embedding("tokens", self._backbone_vocab, width, "vocab", dtype)
        self.decoder = Transformer(config.decoder, self.compute, llama, config.lora_rank)
        self.norm = rms_norm("norm", dtype, llama.epsilon)
        self.caption_head = dense("caption_head", self._backbone_vocab, ("width",), ("vocab",), dtype, bias=False)
        # These are new.
        self.box_token = BoxToken(width, config.box_token == "pooled", config.styles, dtype, _NEW_WEIGHT_SCALE)
        self.special_tokens = embedding("special_tokens", SPECIAL_TOKEN_COUNT, width, None, dtype, _NEW_WEIGHT_SCALE)
        self.countdown = embedding("countdown", MAX_WORDS + 1, width, "positions", dtype, _NEW_WEIGHT_SCALE)
        self.head_countdown = embedding("head_countdown", MAX_WORDS + 1, width, "positions", dtype, stddev=0.0)
        self.special_head = dense("special_head", SPECIAL_TOKEN_COUNT, ("width",), (None,), dtype, bias=False)

    @property
    def _backbone_vocab(self) -> int:
        return self.config.vocab_size - SPECIAL_TOKEN_COUNT

    @property
    def _tokens_per_region(self) -> int:
        return self.config.backbone.region_grid**2

    def image_tokens(self, features: Features) -> Float[Array, "batch tokens width"]:
        """The start of a turn in the backbone's chat template, with the image in it."""

        def template(ids: tuple[int, ...]) -> Array:
            return self.tokens(jnp.tile(jnp.array(ids, jnp.int32), (len(features), 1)))

        backbone = self.config.backbone
        image = self._connect(features.reshape(len(features), self.config.grid, self.config.grid, -1))
        return jnp.concatenate([template(backbone.before_image), image, template(backbone.after_image)], axis=1)

    def region_tokens(self, features: Features, regions: Regions[Array]) -> Tokens:
        """Shows each region as a small second image, whose patches are averages of the features under it."""
        backbone = self.config.backbone
        cells = backbone.region_grid * backbone.pixel_shuffle
        weights = cell_weights(regions, self.config.grid, cells).astype(features.dtype)
        averages = product("bsyxp,bpf->bsyxf", weights, features)
        tokens = self._connect(averages.reshape(-1, *averages.shape[2:]))
        return tokens.reshape(*regions.boxes.shape[:2], *tokens.shape[1:])

    def prefix(self, tokens: Float[Array, "prefixes tokens width"]) -> KeyValues:
        _, key_values = self._run_causally(tokens[:, None], start=0, memory=NO_MEMORY, lora=False)
        return jax.tree.map(lambda array: array[:, :, 0], key_values)

    def context(self, scene: Scene, regions: Regions[Array]) -> Context:
        """Also runs the region stream, whose keys and values all texts of a box then share."""
        context = super().context(scene, regions)
        tokens = self.region_tokens(scene.features, regions)
        _, key_values = self._run_causally(tokens, _length(context.prefix), Memory(context.prefix), lora=True)

        def join_slots(array: Float[Array, "layers batch slots heads tokens head_size"]) -> Array:
            by_head = array.swapaxes(2, 3)
            return by_head.reshape(*by_head.shape[:3], -1, by_head.shape[-1])

        return context._replace(regions=jax.tree.map(join_slots, key_values))

    def logits(self, states: Tokens) -> Float[Array, "batch groups tokens vocab"]:
        logits = jnp.concatenate([self.caption_head(states), self.special_head(states)], axis=-1)
        return constrain(logits, "batch", None, None, "vocab").astype(jnp.float32)

    def continue_turn(
        self, tokens: Int[Array, "batch 1 tokens"], written: Int[Array, ""] | int, memory: Memory
    ) -> tuple[Tokens, KeyValues]:
        """Runs the backbone as it was published, with nothing that FlexRel adds, on more tokens of an image's turn.

        Args:
            tokens: The next ids of the backbone's vocabulary.
            written: How many tokens lie between the prefix and these.
            memory: The image's prefix, and the keys and values of the tokens in between.

        Returns:
            The tokens' states, for `caption_head`, and their keys and values.
        """
        assert memory.prefix is not None
        x, key_values = self._run_causally(self.tokens(tokens), _length(memory.prefix) + written, memory, lora=False)
        return self.norm(x), key_values

    def _connect(self, grids: Float[Array, "images side side features"]) -> Float[Array, "images tokens width"]:
        """The connector, which turns each square block of patches into one token."""
        return self.projection(cut_patches(grids, self.config.backbone.pixel_shuffle))

    def _embed_tokens(self, tokens: Int[Array, " *tokens"]) -> Float[Array, "*tokens width"]:
        is_special = tokens >= self._backbone_vocab
        special = self.special_tokens(jnp.where(is_special, tokens - self._backbone_vocab, 0))
        return jnp.where(is_special[..., None], special, self.tokens(jnp.where(is_special, 0, tokens)))

    def _place(self, positions: Int[Array, " *tokens"], words_left: Int[Array, " *tokens"]) -> Array:
        """Only the countdown is added to a token, as its position turns its queries and keys."""
        return self.countdown(words_left) if self.config.countdown else jnp.zeros((), self.compute.dtype)

    def _last_states(self, x: Tokens, text: Text[Array]) -> Tokens:
        """Gives the caption head the countdown too. What is added to a token fades through the frozen layers."""
        states = self.norm(x)
        if not self.config.countdown:
            return states
        is_query = text.tokens == SpecialTokens.starting_at(self._backbone_vocab).query
        has_a_length = (text.positions > 0) & ~is_query
        return states + jnp.where(has_a_length[..., None], self.head_countdown(text.words_left), 0)

    def _run_text(
        self, x: Tokens, text: Text[Array], context: Context, mask: Mask | None, memory: Memory
    ) -> tuple[Tokens, KeyValues]:
        assert context.regions is not None
        slot_of_key = jnp.arange(_length(context.regions)) // self._tokens_per_region
        memory = memory._replace(regions=context.regions, region_mask=text.slots[..., None] == slot_of_key)
        start = _length(context.prefix) + self._tokens_per_region
        return self.decoder(x, mask, memory, self._rotation(start + text.positions), lora=True)

    def _run_causally(
        self, x: Tokens, start: Int[Array, ""] | int, memory: Memory, lora: bool
    ) -> tuple[Tokens, KeyValues]:
        """Runs groups of tokens that each take the positions from `start` on."""
        count = x.shape[2]
        rotation = self._rotation(start + jnp.arange(count)[None, None])
        return self.decoder(x, jnp.tri(count, dtype=bool)[None, None], memory, rotation, lora=lora)

    def _rotation(self, positions: Int[Array, "#batch #groups tokens"]) -> Rotation:
        return Rotation.at(positions, self.config.decoder.head_size, self.config.backbone.rotary_base)


def _length(key_values: KeyValues) -> int:
    return key_values.keys.shape[-2]
