"""The ids of the special tokens. They come before the tokenizer's pieces, so they are the same in every model."""

PAD = 0
END = 1
BOX = 2  # stands in for the box token, which the model computes
QUERY = 3
MAX_WORDS = 64
FIRST_LENGTH = 4  # LENGTH-1; LENGTH-K follows at K - 1 further on
FIRST_PIECE = FIRST_LENGTH + MAX_WORDS

MAX_SEGMENT_TOKENS = 256  # the size of the decoder's position table
SEGMENT_OVERHEAD = 2  # the box and length tokens; the end token is only ever a target


def length_token(words: int) -> int:
    return FIRST_LENGTH + words - 1
