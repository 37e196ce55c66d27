"""What FlexRel needs of a tokenizer, and the form of text that every tokenizer is given."""

import abc
import hashlib
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from flexrel_jax.input_pipeline.vocabulary import SpecialTokens, TokenKinds

SENTENCEPIECE_SPACE = "\u2581"
_PLACEHOLDER = re.compile(r"(\{[^{}]*\})")
_SPACE_BEFORE_PUNCTUATION = re.compile(r" (?=[,.;:!?]+(?: |$))")


def canonical(text: str) -> str:
    """The form that is learned: single spaces, no final full stop, and lower case outside `{Placeholders}`."""
    if not (text.isascii() and text.isprintable()):
        text = _without_invisible_characters(text)
    text = " ".join(text.split())
    text = _SPACE_BEFORE_PUNCTUATION.sub("", text).rstrip(". ")
    parts = _PLACEHOLDER.split(text)
    parts[::2] = [part.lower() for part in parts[::2]]  # the odd parts are the placeholders
    return "".join(parts)


def _without_invisible_characters(text: str) -> str:
    """Drops the characters that would count as a word and then vanish in the tokenizer."""
    text = unicodedata.normalize("NFKC", text).replace(SENTENCEPIECE_SPACE, " ")
    text = " ".join(text.split())
    visible = "".join(character for character in text if character.isprintable() and character != "\ufffd")
    return unicodedata.normalize("NFKC", visible)


def count_words(text: str) -> int:
    return len(text.split())


class Encoded(NamedTuple):
    tokens: list[int]
    words: int


class Tokenizer(abc.ABC):
    """Turns text into token ids and back. Packing and decoding know a vocabulary only through this class."""

    def __init__(self, model: bytes, special: SpecialTokens, kinds: TokenKinds[np.ndarray]) -> None:
        """`model` is the content of the file that the tokenizer is stored as."""
        self.model = model
        self.special = special
        self.kinds = kinds

    @abc.abstractmethod
    def _split(self, text: str) -> list[int]:
        """The ids of a canonical text. Every word, the first too, must begin with a token that starts a word."""

    @abc.abstractmethod
    def _join(self, tokens: list[int]) -> str:
        """The text that some text tokens spell."""

    @property
    def size(self) -> int:
        """The number of ids, the special ones included."""
        return len(self.kinds.text)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.model).hexdigest()[:16]

    def encode(self, text: str) -> Encoded:
        """The ids of the text's canonical form, and its number of words."""
        text = canonical(text)
        return Encoded(self._split(text), count_words(text))

    def decode(self, tokens: Iterable[int]) -> str:
        """The text of the tokens, without the special ones."""
        text_tokens = [int(token) for token in tokens if self.kinds.text[token]]
        return " ".join(self._join(text_tokens).split())
