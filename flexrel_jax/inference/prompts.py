"""Turns requests for captions into arrays for the decoder, and its arrays back into text."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from flexrel_jax.defaults import ATTRIBUTE_PREFIXES
from flexrel_jax.inference.decoding import FREE, Prompts
from flexrel_jax.input_pipeline.packing import caption_segment
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.input_pipeline.tokenizer import Encoded, Tokenizer, canonical, count_words
from flexrel_jax.input_pipeline.vocabulary import MAX_SEGMENT_TOKENS, MAX_WORDS, SEGMENT_OVERHEAD

_TOKENS_PER_WORD = 3
_SPARE_TOKENS = 8
_STEP_BUCKETS = (16, 32, 96)
# How many words the model may add when it picks the length. Each possible word costs cache.
_NATURAL_WORDS = {Style.CAPTION: 24, Style.LABEL: 8, Style.ANONYMOUS: MAX_WORDS}


class Prompt(NamedTuple):
    """One caption to write."""

    length: int | None = None  # in words, the prefix's included; None lets the model choose
    prefix: str = ""


@dataclasses.dataclass(frozen=True)
class Sampling:
    """The settings of nucleus sampling."""

    top_p: float = 0.9
    temperature: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not (0 < self.top_p <= 1 and 0 < self.temperature < math.inf and 0 <= self.seed < 2**31):
            raise InputError(f"Sampling needs 0 < top_p <= 1, temperature > 0 and 0 <= seed < 2**31, not {self}.")


class Generation(NamedTuple):
    """What the decoder wrote for one prompt, and how likely it found that."""

    text: str
    length: int  # asked for, or chosen by the model
    log_prob: float  # of the text and its end, given the length
    length_log_prob: float
    tokens: int  # how many `log_prob` covers


class TextBatch(NamedTuple):
    """Some of the texts to score, padded to one size."""

    indices: list[int]  # among all the texts
    segments: Int[np.ndarray, "texts tokens"]  # from BOX to END


def caption_prompts(lengths: Sequence[int | None], prefixes: Sequence[str], attributes: Sequence[str]) -> list[Prompt]:
    """Each prefix at each length, then each attribute's prefix, which takes one more word unless a length is given."""
    if not prefixes and not attributes:
        prefixes = [""]
    prompts = [Prompt(length, prefix) for prefix in prefixes for length in lengths]
    for attribute in attributes:
        name = attribute.replace("color", "colour")
        if name not in ATTRIBUTE_PREFIXES:
            raise unknown_name("attribute", name, ATTRIBUTE_PREFIXES)
        prefix = ATTRIBUTE_PREFIXES[name]
        one_more_word = count_words(canonical(prefix)) + 1
        prompts += [Prompt(one_more_word if length is None else length, prefix) for length in lengths]
    return prompts


def encode_prompts(prompts: Sequence[Prompt], style: Style, tokenizer: Tokenizer) -> Prompts:
    """The prompts as arrays, with one of a few numbers of steps, so that a new prompt rarely compiles."""
    forced = np.full((len(prompts), MAX_SEGMENT_TOKENS), FREE, np.int32)
    lengths = np.zeros((len(prompts), MAX_WORDS), bool)
    steps_needed = 0
    for row, prompt in enumerate(prompts):
        prefix = tokenizer.encode(prompt.prefix)
        longest = min(prefix.words + _NATURAL_WORDS[style], MAX_WORDS) if prompt.length is None else prompt.length
        _check_room(prefix, longest)
        lengths[row, prefix.words : longest] = True
        if prompt.length is not None:
            forced[row, 0] = tokenizer.special.length(prompt.length)
        forced[row, 1 : 1 + len(prefix.tokens)] = prefix.tokens
        tokens_to_write = _TOKENS_PER_WORD * (longest - prefix.words) + _SPARE_TOKENS
        steps_needed = max(steps_needed, len(prefix.tokens) + tokens_to_write)
    steps = next((size for size in _STEP_BUCKETS if size >= steps_needed), MAX_SEGMENT_TOKENS)
    return Prompts(jnp.asarray(forced[:, :steps]), jnp.asarray(lengths))


def _check_room(prefix: Encoded, length: int) -> None:
    if not 1 <= length <= MAX_WORDS:
        raise InputError(f"A length is from 1 to {MAX_WORDS} words, not {length}.")
    if length <= prefix.words:
        raise InputError(
            f"The prefix has {prefix.words} words and counts towards the length, so {length} leaves none to write."
        )
    if 1 + len(prefix.tokens) + (length - prefix.words) + _SPARE_TOKENS > MAX_SEGMENT_TOKENS:
        raise InputError(
            f"The prefix takes {len(prefix.tokens)} of a caption's {MAX_SEGMENT_TOKENS} tokens. Shorten it."
        )


def read_generation(
    tokens: Int[np.ndarray, " steps"], log_probs: Float[np.ndarray, " steps"], tokenizer: Tokenizer
) -> Generation:
    """Reads one sequence that the decoder wrote, which starts with LENGTH-K."""
    return Generation(
        text=tokenizer.decode(tokens.tolist()),
        length=int(tokenizer.special.words_asked(tokens[0])),
        log_prob=float(log_probs[1:].sum()),
        length_log_prob=float(log_probs[0]),
        tokens=int((tokens[1:] != tokenizer.special.pad).sum()),
    )


def encode_texts(texts: Sequence[str], tokenizer: Tokenizer, most: Callable[[int], int]) -> Iterator[TextBatch]:
    """Batches of texts of a like size, so that one long text pads no others. `most` says how many, by their size."""
    segments = [_whole_segment(text, tokenizer) for text in texts]
    by_size = collections.defaultdict(list)
    for index, segment in enumerate(segments):
        by_size[next_power_of_two(len(segment) - 1) + 1].append(index)  # the decoder does not read END
    for size, same_size in sorted(by_size.items()):
        for indices in in_batches(same_size, most(size)):
            padded = np.full((len(indices), size), tokenizer.special.pad, np.int32)
            for row, index in enumerate(indices):
                padded[row, : len(segments[index])] = segments[index]
            yield TextBatch(indices, padded)


def _whole_segment(text: str, tokenizer: Tokenizer) -> list[int]:
    encoded = tokenizer.encode(text)
    if not 1 <= encoded.words <= MAX_WORDS or len(encoded.tokens) + SEGMENT_OVERHEAD > MAX_SEGMENT_TOKENS:
        limits = f"1 to {MAX_WORDS} words and under {MAX_SEGMENT_TOKENS - 1} tokens"
        raise InputError(f"Cannot score '{text[:80]}': a text has {limits}.")
    return [*caption_segment(encoded, tokenizer.special), tokenizer.special.end]


def next_power_of_two(count: int) -> int:
    """The smallest power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()
