"""The tokenizer of the paper's architecture: SentencePiece's pieces, after the special tokens."""

import io
from collections.abc import Iterable

import numpy as np
import sentencepiece
from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_bytes
from flexrel_jax.input_pipeline.tokenizer import SENTENCEPIECE_SPACE, Tokenizer, canonical
from flexrel_jax.input_pipeline.vocabulary import SPECIAL_TOKEN_COUNT, SpecialTokens, TokenKinds

_FIRST_PIECE = SPECIAL_TOKEN_COUNT
_SPACE_AND_CONTROL_BYTES = {f"<0x{byte:02X}>" for byte in (*range(0x21), 0x7F)}


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, model: bytes) -> None:
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        super().__init__(model, SpecialTokens.starting_at(0), _token_kinds(self._pieces))

    @classmethod
    def train(cls, texts: Iterable[str], vocab_size: int) -> "SentencePieceTokenizer":
        """Learns up to `vocab_size` tokens, special ones included. Byte fallback lets it spell any text."""
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=map(canonical, texts),
                model_writer=model,
                model_type="bpe",
                vocab_size=vocab_size - _FIRST_PIECE,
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
    def read(cls, path: epath.Path) -> "SentencePieceTokenizer":
        try:
            tokenizer = cls(read_bytes(path))
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{path}: not a SentencePiece model.") from error
        if tokenizer.size == _FIRST_PIECE:
            raise InputError(f"{path}: the SentencePiece model is empty.")
        return tokenizer

    def _split(self, text: str) -> list[int]:
        return [_FIRST_PIECE + piece for piece in self._pieces.encode(text)]

    def _join(self, tokens: list[int]) -> str:
        return self._pieces.decode([token - _FIRST_PIECE for token in tokens])


def _token_kinds(pieces: sentencepiece.SentencePieceProcessor) -> TokenKinds[np.ndarray]:
    size = _FIRST_PIECE + pieces.get_piece_size()
    kinds = TokenKinds(text=np.zeros(size, bool), starts_word=np.zeros(size, bool), bare_space=np.zeros(size, bool))
    for piece in range(pieces.get_piece_size()):
        token = _FIRST_PIECE + piece
        spelling = pieces.id_to_piece(piece)
        unusable = pieces.is_control(piece) or pieces.is_unknown(piece) or spelling in _SPACE_AND_CONTROL_BYTES
        kinds.text[token] = not unusable
        kinds.starts_word[token] = spelling.startswith(SENTENCEPIECE_SPACE)
        kinds.bare_space[token] = spelling == SENTENCEPIECE_SPACE
    return kinds
