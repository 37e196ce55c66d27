"""Lets a model's pretrained backbone answer a question from the image, with everything that FlexRel adds turned off."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from PIL import Image

from flexrel_jax.inference.predictor import Predictor
from flexrel_jax.inference.prompts import next_power_of_two
from flexrel_jax.input_pipeline.byte_pair_tokenizer import BytePairTokenizer
from flexrel_jax.input_pipeline.formats.images import resize
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.models.attention import KeyValues, Memory
from flexrel_jax.models.backbone import BackboneFlexRel
from flexrel_jax.models.config import ComputeConfig
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pretrained.smolvlm import END_OF_TURN, dialogue_tokens
from flexrel_jax.storage.saved_models import SavedModel

MAX_DIALOGUE_TOKENS = 4096
_MIN_PADDED_TOKENS = 32


class _State(NamedTuple):
    tokens_written: Any
    answer: Int[Array, " max_tokens"]
    past: KeyValues


class BackboneDialogue:
    """Questions about one image, each answered greedily after the earlier ones."""

    def __init__(self, saved: SavedModel, image: Image.Image) -> None:
        assert isinstance(saved.tokenizer, BytePairTokenizer)
        self._tokenizer = saved.tokenizer
        # An untrained backbone lacks FlexRel's weights. This is the only one that binding the module looks for.
        weights = {"log_temperature": np.zeros((), np.float32)} | saved.weights
        self._predictor = Predictor(dataclasses.replace(saved, weights=weights), ComputeConfig())
        self.look_at(image)

    def look_at(self, image: Image.Image) -> None:
        """Starts a new dialogue, about this image."""
        self._scene = self._predictor.scene(resize(image, self._predictor.model.config.input_size)[None])
        self._history: list[tuple[str, str]] = []

    def ask(self, question: str, max_tokens: int) -> str:
        """Answers a question, and keeps both for those that follow."""
        answer = self.reply(question, max_tokens)
        self._history.append((question, answer))
        return answer

    def reply(self, question: str, max_tokens: int, start: str = "") -> str:
        """What it would answer if it had to begin with `start`. The dialogue stays as it was."""
        given = self._tokenizer.verbatim(f" {start}") if start else []
        dialogue = dialogue_tokens(self._tokenizer, self._history, question) + given
        if len(dialogue) > MAX_DIALOGUE_TOKENS:
            raise InputError(f"The dialogue takes {len(dialogue):,} tokens, and the limit is {MAX_DIALOGUE_TOKENS:,}.")
        padded = np.zeros(max(next_power_of_two(len(dialogue)), _MIN_PADDED_TOKENS), np.int32)
        padded[: len(dialogue)] = dialogue
        end = self._tokenizer.marker(END_OF_TURN)

        predictor = self._predictor
        tokens = _continue_greedily(
            predictor.model, predictor.variables, self._scene, padded, len(dialogue), end, max_tokens
        )
        written = [token for token in tokens.tolist() if token != end]
        return self._tokenizer.spell(given + written).strip()


@functools.partial(jax.jit, static_argnames=("model", "end", "max_tokens"))
def _continue_greedily(
    model: BackboneFlexRel,
    variables: dict[str, Any],
    scene: Scene,
    dialogue: Int[Array, " padded"],
    length: Int[Array, ""],
    end: int,
    max_tokens: int,
) -> Int[Array, " max_tokens"]:
    """The tokens that follow the first `length` of the dialogue, padded with `end`."""
    bound = model.bind(variables)
    prefix = scene.take(jnp.zeros(1, int)).prefix

    def likeliest(state: Array) -> Int[Array, ""]:
        return bound.caption_head(state[None])[0].argmax()

    def write_one_token(state: _State) -> _State:
        written = length + state.tokens_written - 1
        is_written = jnp.arange(len(dialogue) + max_tokens) < written
        memory = Memory(prefix, past=state.past, past_mask=is_written[None, None, None])
        states, key_values = bound.continue_turn(
            state.answer[state.tokens_written - 1].reshape(1, 1, 1), written, memory
        )
        answer = state.answer.at[state.tokens_written].set(likeliest(states[0, 0, 0]))
        return _State(state.tokens_written + 1, answer, state.past.write_at(written, key_values))

    def is_unfinished(state: _State) -> Array:
        return (state.tokens_written < max_tokens) & (state.answer[state.tokens_written - 1] != end)

    states, key_values = bound.continue_turn(dialogue[None, None], 0, Memory(prefix))
    room_for_answer = [(0, 0)] * 4 + [(0, max_tokens), (0, 0)]
    start = _State(
        tokens_written=1,
        answer=jnp.full(max_tokens, end).at[0].set(likeliest(states[0, 0, length - 1])),
        past=jax.tree.map(lambda array: jnp.pad(array, room_for_answer), key_values),
    )
    return jax.lax.while_loop(is_unfinished, write_one_token, start).answer
