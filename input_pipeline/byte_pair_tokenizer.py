"""A pretrained backbone's tokenizer: byte-level BPE from its `tokenizer.json`, followed by the special tokens."""

import re

import numpy as np
import tokenizers
from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_bytes
from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.input_pipeline.vocabulary import SPECIAL_TOKEN_COUNT, SpecialTokens, TokenKinds

# Byte-level BPE spells the bytes 0 to 32 and 127 as these letters. The space is U+0120.
_SPACE = "\u0120"
_SPACE_OR_CONTROL = re.compile("[\u0100-\u0121]")


class BytePairTokenizer(Tokenizer):
    def __init__(self, model: bytes) -> None:
        self._pieces = tokenizers.Tokenizer.from_buffer(model)
        self._pieces.no_padding()
        self._pieces.no_truncation()
        self._pieces.encode_special_tokens = True  # "<image>" in a user's text stays text
        size = self._pieces.get_vocab_size()
        super().__init__(model, SpecialTokens.starting_at(size), _token_kinds(self._pieces))

    @classmethod
    def read(cls, path: epath.Path) -> "BytePairTokenizer":
        try:
            return cls(read_bytes(path))
        except ValueError as error:
            raise InputError(f"{path}: not a tokenizer in Hugging Face's format.") from error

    def verbatim(self, text: str) -> list[int]:
        """The ids of a text just as it is, for talking to the backbone in its own way."""
        return self._pieces.encode(text.encode(errors="ignore").decode(), add_special_tokens=False).ids

    def spell(self, tokens: list[int]) -> str:
        """The inverse of `verbatim`."""
        return self._pieces.decode(tokens)

    def marker(self, name: str) -> int:
        """The id of one of the backbone's own special tokens, such as "<end_of_utterance>"."""
        token = self._pieces.token_to_id(name)
        if token is None:
            raise InputError(f"The backbone's tokenizer has no {name} token.")
        return token

    def _split(self, text: str) -> list[int]:
        return self.verbatim(f" {text}") if text else []

    def _join(self, tokens: list[int]) -> str:
        return self.spell(tokens)


def _token_kinds(pieces: tokenizers.Tokenizer) -> TokenKinds[np.ndarray]:
    size = pieces.get_vocab_size() + SPECIAL_TOKEN_COUNT
    kinds = TokenKinds(text=np.zeros(size, bool), starts_word=np.zeros(size, bool), bare_space=np.zeros(size, bool))
    markers = pieces.get_added_tokens_decoder()
    for spelling, token in pieces.get_vocab().items():
        if token not in markers and not _SPACE_OR_CONTROL.search(spelling.removeprefix(_SPACE)):
            kinds.text[token] = True
            kinds.starts_word[token] = spelling.startswith(_SPACE)
            kinds.bare_space[token] = spelling == _SPACE
    return kinds
