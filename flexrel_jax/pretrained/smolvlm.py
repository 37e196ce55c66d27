"""SmolVLM (Marafioti et al. 2025), a small vision-language model that FlexRel can be built on."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from flexrel_jax.input_pipeline.byte_pair_tokenizer import BytePairTokenizer
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, read_json_as
from flexrel_jax.input_pipeline.vocabulary import MAX_WORDS, SPECIAL_TOKEN_COUNT, SpecialTokens
from flexrel_jax.models.backbone import shapes_of
from flexrel_jax.models.config import BackboneConfig, EncoderConfig, ModelConfig, TowerSize
from flexrel_jax.models.weights import Weights
from flexrel_jax.pretrained import conversion
from flexrel_jax.pretrained.arrays import read_stored_tensors
from flexrel_jax.pretrained.conversion import Origin, Recipe
from flexrel_jax.pretrained.hub import MissingModelFile, model_config, model_file, tower_size
from flexrel_jax.pretrained.siglip.conversion import POSITIONS, hugging_face_recipe

MODEL_TYPES = ("idefics3", "smolvlm")  # as `config.json` gives them
TOKENIZER_FILE = "tokenizer.json"
END_OF_TURN = "<end_of_utterance>"

_AROUND_IMAGE = "<fake_token_around_image>"
_DEFAULT_ENCODER = TowerSize(width=1152, depth=12, heads=16, mlp=3072)
_DEFAULT_DECODER = TowerSize(width=4096, depth=32, heads=32, mlp=11_008)
_LLAMA_BLOCK = {
    "attention_norm": "input_layernorm",
    "attention/query": "self_attn.q_proj",
    "attention/key": "self_attn.k_proj",
    "attention/value": "self_attn.v_proj",
    "attention/out": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    "mlp/gate": "mlp.gate_proj",
    "mlp/up": "mlp.up_proj",
    "mlp/down": "mlp.down_proj",
}


@dataclasses.dataclass(frozen=True)
class _ShardIndex:
    weight_map: dict[str, str]


class SmolVLM:
    """The published files of one SmolVLM, named by a Hugging Face id or a folder."""

    def __init__(self, name: str) -> None:
        self.name = str(as_path(name)) if as_path(name).exists() else name

    @functools.cached_property
    def tokenizer(self) -> BytePairTokenizer:
        return BytePairTokenizer.read(model_file(self.name, TOKENIZER_FILE))

    @functools.cached_property
    def config(self) -> ModelConfig:
        """A FlexRel of this backbone's sizes."""
        published = model_config(self.name, MODEL_TYPES)
        vision = published.get("vision_config", {})
        text = published.get("text_config", {})
        if text.get("vocab_size") != self.tokenizer.size - SPECIAL_TOKEN_COUNT:
            raise InputError(f"{self.name}: its config and its tokenizer disagree on the size of the vocabulary.")
        encoder_size = dataclasses.asdict(tower_size(vision, _DEFAULT_ENCODER))
        return ModelConfig(
            image_size=vision.get("image_size", 224),
            encoder=EncoderConfig(f"B/{vision.get('patch_size', 32)}", **encoder_size),
            decoder=tower_size(text, _DEFAULT_DECODER),
            vocab_size=self.tokenizer.size,
            box_token="linear",  # the region's own tokens carry what is under the box
            backbone=self._backbone_config(published, text),
        )

    def _backbone_config(self, published: dict[str, Any], text: dict[str, Any]) -> BackboneConfig:
        marker = self.tokenizer.marker
        user = self.tokenizer.verbatim("User:")
        rotary = text.get("rope_parameters") or text  # transformers 5 moved the base
        return BackboneConfig(
            name=self.name,
            pixel_shuffle=published.get("scale_factor", 2),
            key_value_heads=text.get("num_key_value_heads") or 0,
            rotary_base=float(rotary.get("rope_theta", 10_000)),
            norm_epsilon=text.get("rms_norm_eps", 1e-6),
            before_image=(marker("<|im_start|>"), *user, marker(_AROUND_IMAGE), marker("<global-img>")),
            after_image=(marker(_AROUND_IMAGE),),
        )

    def read_weights(self, shapes: Weights | None = None) -> Weights:
        """The published weights under our names, with first values for the special tokens made from them.

        `shapes` are those of any model on this backbone. A caller that has them saves the time to find them.
        """
        published: Weights = {}
        for path in self._weight_files:
            published |= {name.removeprefix("model."): array for name, array in read_stored_tensors(path).items()}
        if "text_model.embed_tokens.weight" in published:  # a tied head is not stored
            published.setdefault("lm_head.weight", published["text_model.embed_tokens.weight"])
        recipe = _recipe(self.config.encoder.patch)
        shapes = {name: shape for name, shape in (shapes or shapes_of(self.config)).items() if name in recipe}
        shapes[POSITIONS] = jax.ShapeDtypeStruct((self.config.grid**2, self.config.encoder.size.width), np.float32)
        weights = conversion.convert(published, recipe, shapes, self.name)
        weights["head_countdown/embedding"] = np.zeros((MAX_WORDS + 1, self.config.decoder.width), np.float32)
        return weights | self._special_token_weights(weights)

    def hashes(self) -> dict[str, str]:
        """The SHA-256 of each file that the weights and the tokenizer come from."""
        hashes = {}
        for path in (*self._weight_files, model_file(self.name, TOKENIZER_FILE)):
            file: Any
            with path.open("rb") as file:
                hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
        return hashes

    @functools.cached_property
    def _weight_files(self) -> list[epath.Path]:
        """The one file of a small model, or the shards of a large one."""
        try:
            return [model_file(self.name, "model.safetensors")]
        except MissingModelFile:
            path = model_file(self.name, "model.safetensors.index.json")
            shards = read_json_as(path, _ShardIndex, "the layout of a safetensors index").weight_map.values()
            return [model_file(self.name, epath.Path(shard).name) for shard in sorted(set(shards))]

    def _special_token_weights(self, weights: Weights) -> Weights:
        """Starts each special token as the backbone's token that plays the nearest part.

        BOX closes the region's image, LENGTH-K and QUERY open the answer, and END comes where a full stop would.
        """
        rows = SpecialTokens.starting_at(0)
        (colon,) = self.tokenizer.verbatim(":")
        (full_stop,) = self.tokenizer.verbatim(".")
        inputs = np.tile(weights["tokens/embedding"][colon], (SPECIAL_TOKEN_COUNT, 1))
        inputs[rows.box] = weights["tokens/embedding"][self.tokenizer.marker(_AROUND_IMAGE)]
        outputs = np.zeros(inputs.T.shape, np.float32)
        outputs[:, rows.end] = weights["caption_head/kernel"][:, full_stop]
        return {"special_tokens/embedding": inputs, "special_head/kernel": outputs}


def dialogue_tokens(tokenizer: BytePairTokenizer, history: Sequence[tuple[str, str]], question: str) -> list[int]:
    """What follows the image in the chat template: the earlier questions and answers, and the question to answer."""
    end = tokenizer.marker(END_OF_TURN)
    tokens: list[int] = []
    speaker = ""  # the first question is in the image's own turn
    for earlier_question, answer in history:
        tokens += [*tokenizer.verbatim(speaker + earlier_question), end]
        tokens += [*tokenizer.verbatim(f"\nAssistant: {answer}"), end]
        speaker = "\nUser: "
    return [*tokens, *tokenizer.verbatim(speaker + question), end, *tokenizer.verbatim("\nAssistant:")]


def _recipe(patch: int) -> Recipe:
    return {
        **hugging_face_recipe(patch),
        **conversion.torch_linear("projection", "connector.modality_projection.proj"),
        "tokens/embedding": Origin("text_model.embed_tokens.weight"),
        **conversion.torch_block("decoder/layers", "text_model.layers.{layer}", _LLAMA_BLOCK),
        **conversion.torch_norm("norm", "text_model.norm"),
        **conversion.torch_linear("caption_head", "lm_head"),
    }
