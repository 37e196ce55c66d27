"""Text to token ids and back, with SentencePiece."""

import functools
import hashlib
import io
import re
import unicodedata
from collections.abc import Callable, Iterable

import numpy as np
import sentencepiece
from etils import epath
from jaxtyping import Bool

from flexrel_jax.input_pipeline import vocabulary
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_bytes

_PLACEHOLDER = re.compile(r"(\{[^{}]*\})")
_SPACE_BEFORE_PUNCTUATION = re.compile(r" (?=[,.;:!?]+(?: |$))")
_WORD_START = "\u2581"  # SentencePiece's mark for a space


def canonical(text: str) -> str:
    """The form that is learned: single spaces, no final full stop, and lower case outside `{Placeholders}`."""
    if not (text.isascii() and text.isprintable()):
        spaced = " ".join(unicodedata.normalize("NFKC", text).replace(_WORD_START, " ").split())
        # Invisible characters and U+FFFD would count as words and then vanish in SentencePiece.
        text = unicodedata.normalize("NFKC", "".join(c for c in spaced if c.isprintable() and c != "\ufffd"))
    text = _SPACE_BEFORE_PUNCTUATION.sub("", " ".join(text.split())).rstrip(". ")
    return "".join(part if index % 2 else part.lower() for index, part in enumerate(_PLACEHOLDER.split(text)))


def count_words(text: str) -> int:
    return len(text.split())


class Tokenizer:
    def __init__(self, model: bytes) -> None:
        self.model = model
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size: int = vocabulary.FIRST_PIECE + self._pieces.get_piece_size()

    @classmethod
    def train(cls, texts: Iterable[str], vocab_size: int) -> "Tokenizer":
        """Learns up to `vocab_size` tokens, special ones included. Byte fallback lets it spell any text."""
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=map(canonical, texts),
                model_writer=model,
                model_type="bpe",
                vocab_size=vocab_size - vocabulary.FIRST_PIECE,
                hard_vocab_limit=False,
                byte_fallback=True,
                split_by_unicode_script=False,  # so that "{Subject}" can be one piece
                normalization_rule_name="identity",
                bos_id=-1,
                eos_id=-1,
                num_threads=1,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            raise InputError(f"Cannot train a tokenizer with model.vocab_size={vocab_size}: {error}") from error
        return cls(model.getvalue())

    @classmethod
    def read(cls, path: epath.Path) -> "Tokenizer":
        try:
            tokenizer = cls(read_bytes(path))
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{path}: not a SentencePiece model.") from error
        if tokenizer.size == vocabulary.FIRST_PIECE:
            raise InputError(f"{path}: the SentencePiece model is empty.")
        return tokenizer

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.model).hexdigest()[:16]

    def encode(self, text: str) -> tuple[list[int], int]:
        """The ids of the text's canonical form, and its number of words."""
        text = canonical(text)
        return [vocabulary.FIRST_PIECE + piece for piece in self._pieces.encode(text)], count_words(text)

    def decode(self, tokens: Iterable[int]) -> str:
        """The text of the tokens, without the special ones."""
        pieces = [int(token) - vocabulary.FIRST_PIECE for token in tokens if token >= vocabulary.FIRST_PIECE]
        return " ".join(self._pieces.decode(pieces).split())

    @functools.cached_property
    def is_text(self) -> Bool[np.ndarray, " tokens"]:
        """Which tokens a caption can hold: no special ones, and no bytes that spell a space or a control code."""
        pieces = self._pieces
        unusable = {f"<0x{byte:02X}>" for byte in (*range(0x21), 0x7F)}
        return self._where(
            lambda i: not (pieces.is_control(i) or pieces.is_unknown(i) or pieces.id_to_piece(i) in unusable)
        )

    @functools.cached_property
    def starts_word(self) -> Bool[np.ndarray, " tokens"]:
        return self._where(lambda i: self._pieces.id_to_piece(i).startswith(_WORD_START))

    @functools.cached_property
    def is_bare_space(self) -> Bool[np.ndarray, " tokens"]:
        return self._where(lambda i: self._pieces.id_to_piece(i) == _WORD_START)

    def _where(self, holds: Callable[[int], bool]) -> Bool[np.ndarray, " tokens"]:
        return np.array([False] * vocabulary.FIRST_PIECE + [holds(i) for i in range(self._pieces.get_piece_size())])
