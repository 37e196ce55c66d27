"""The tokens that FlexRel adds to a vocabulary, and how it counts words in tokens."""

import dataclasses
from typing import Any, Generic, NamedTuple, TypeVar

MAX_WORDS = 64
MAX_SEGMENT_TOKENS = 256  # the size of the decoder's position table
SEGMENT_OVERHEAD = 2  # the box and length tokens; the end token is only ever a target
SPECIAL_TOKEN_COUNT = 4 + MAX_WORDS

AnyArray = TypeVar("AnyArray", bound=Any)  # NumPy's on the host, or JAX's inside a compiled program


@dataclasses.dataclass(frozen=True)
class SpecialTokens:
    """The ids of the tokens that spell no text. Each tokenizer says where they are in its vocabulary."""

    pad: int
    end: int
    box: int  # stands in for the box token, which the model computes
    query: int
    first_length: int  # LENGTH-1; LENGTH-K is K - 1 further on

    @classmethod
    def starting_at(cls, first: int) -> "SpecialTokens":
        """Lays out all `SPECIAL_TOKEN_COUNT` of them in one run of ids."""
        return cls(pad=first, end=first + 1, box=first + 2, query=first + 3, first_length=first + 4)

    def length(self, words: int) -> int:
        """The id of LENGTH-K, which asks for that many words."""
        return self.first_length + words - 1

    def words_asked(self, tokens: AnyArray) -> AnyArray:
        """K for each LENGTH-K among the tokens, and 0 for every other token."""
        words = tokens - self.first_length + 1
        return words * ((words >= 1) & (words <= MAX_WORDS))


class TokenKinds(NamedTuple, Generic[AnyArray]):
    """What each id of a vocabulary does to a text. Every field is a boolean array [vocab]."""

    text: AnyArray  # may appear in a caption
    starts_word: AnyArray
    bare_space: AnyArray  # starts a word and holds none of it


def count_down(segments: AnyArray, starts_word: AnyArray, special: SpecialTokens) -> AnyArray:
    """How many words have yet to begin, once each token has been read. Training and decoding both call this.

    Args:
        segments: Token ids [... tokens], with one segment along the last axis.
        starts_word: Which ids of the vocabulary begin a word, [vocab].
        special: Where the length tokens are.

    Returns:
        An array like `segments`. It is 0 before LENGTH-K, because the box token has to predict that length.
    """
    asked = special.words_asked(segments).cumsum(axis=-1)
    begun = starts_word[segments].cumsum(axis=-1)
    return (asked - begun).clip(min=0)
