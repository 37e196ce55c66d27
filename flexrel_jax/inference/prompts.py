"""Requests for captions as arrays for the decoder, and its arrays back as captions."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from flexrel_jax.inference.decoding import FREE, Prompts
from flexrel_jax.input_pipeline import vocabulary
from flexrel_jax.input_pipeline.packing import caption_segment
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.tokenizer import Tokenizer

_TOKENS_PER_WORD, _SPARE_TOKENS = 3, 8
_STEP_BUCKETS = (16, 32, 96)
# How many words the model may add when it picks the length. Each possible word costs cache.
_NATURAL_WORDS = {Style.CAPTION: 24, Style.LABEL: 8, Style.ANONYMOUS: vocabulary.MAX_WORDS}


class Prompt(NamedTuple):
    length: int | None = None  # in words, the prefix's included; None lets the model choose
    prefix: str = ""


@dataclasses.dataclass(frozen=True)
class Sampling:
    """Nucleus sampling."""

    top_p: float = 0.9
    temperature: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not (0 < self.top_p <= 1 and self.temperature > 0 and 0 <= self.seed < 2**31):
            raise InputError(f"Sampling needs 0 < top_p <= 1, temperature > 0 and 0 <= seed < 2**31, not {self}.")


class Generation(NamedTuple):
    text: str
    length: int  # asked for, or chosen by the model
    log_prob: float  # of the text and its end, given the length
    length_log_prob: float
    tokens: int  # that `log_prob` covers


def encode_prompts(prompts: Sequence[Prompt], style: Style, tokenizer: Tokenizer) -> Prompts:
    forced, lengths, steps = [], np.zeros((len(prompts), vocabulary.MAX_WORDS), bool), 0
    for row, prompt in enumerate(prompts):
        pieces, words = tokenizer.encode(prompt.prefix)
        longest = min(words + _NATURAL_WORDS[style], vocabulary.MAX_WORDS) if prompt.length is None else prompt.length
        if not 1 <= longest <= vocabulary.MAX_WORDS:
            raise InputError(f"A length is from 1 to {vocabulary.MAX_WORDS} words, not {longest}.")
        if longest <= words:
            raise InputError(
                f"The prefix has {words} words and counts towards the length, so {longest} leaves none to write."
            )
        if 1 + len(pieces) + (longest - words) + _SPARE_TOKENS > vocabulary.MAX_SEGMENT_TOKENS:
            raise InputError(
                f"The prefix takes {len(pieces)} of a caption's {vocabulary.MAX_SEGMENT_TOKENS} tokens. Shorten it."
            )
        lengths[row, words:longest] = True
        forced.append([FREE if prompt.length is None else vocabulary.length_token(prompt.length), *pieces])
        steps = max(steps, len(pieces) + _TOKENS_PER_WORD * (longest - words) + _SPARE_TOKENS)
    steps = next((size for size in _STEP_BUCKETS if size >= steps), vocabulary.MAX_SEGMENT_TOKENS)
    padded: Any = np.array([row + [FREE] * (steps - len(row)) for row in forced], np.int32)
    return Prompts(padded, lengths)  # type: ignore[arg-type]


def read_generation(
    tokens: Int[np.ndarray, " steps"], log_probs: Float[np.ndarray, " steps"], tokenizer: Tokenizer
) -> Generation:
    length = int(tokens[0]) - vocabulary.FIRST_LENGTH + 1
    written = int((tokens[1:] != vocabulary.PAD).sum())
    return Generation(
        tokenizer.decode(tokens.tolist()), length, float(log_probs[1:].sum()), float(log_probs[0]), written
    )


def encode_texts(
    texts: Sequence[str], tokenizer: Tokenizer, most: int
) -> Iterator[tuple[list[int], Int[np.ndarray, "texts tokens"]]]:
    """Groups of texts of a like size, as whole segments with their indices, so that one long text pads no others."""
    segments = []
    for text in texts:
        pieces, words = tokenizer.encode(text)
        if (
            not 1 <= words <= vocabulary.MAX_WORDS
            or len(pieces) + vocabulary.SEGMENT_OVERHEAD > vocabulary.MAX_SEGMENT_TOKENS
        ):
            limits = f"1 to {vocabulary.MAX_WORDS} words and under {vocabulary.MAX_SEGMENT_TOKENS - 1} tokens"
            raise InputError(f"Cannot score '{text[:80]}': a text has {limits}.")
        segments.append([*caption_segment(pieces, words), vocabulary.END])

    def padded_size(index: int) -> int:
        return 1 + (1 << (len(segments[index]) - 2).bit_length())

    for size, group in itertools.groupby(sorted(range(len(texts)), key=padded_size), padded_size):
        indices = list(group)
        for start in range(0, len(indices), most):
            chosen = indices[start : start + most]
            yield (
                chosen,
                np.array([segments[i] + [vocabulary.PAD] * (size - len(segments[i])) for i in chosen], np.int32),
            )
