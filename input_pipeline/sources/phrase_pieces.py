"""A sentence as the phrase rules see it: a row of noun phrases and other words, each tagged with its part."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from flexrel_jax.input_pipeline.sources import phrase_words as lexicon
from flexrel_jax.input_pipeline.sources.phrase_nouns import Kind, Noun, is_plural_word, join_words, kind_of_word
from flexrel_jax.input_pipeline.sources.phrase_verbs import Form, Verb, as_verb

_LONGEST_ENTRY = 3  # words, as in "in front of"


class Tag(enum.StrEnum):
    """A piece's part in its sentence. Each is one letter, so that a regular expression can match a row of them."""

    NOUN = "N"
    PRONOUN = "O"
    VERB = "V"
    AUXILIARY = "X"
    INFINITIVE = "T"
    PREPOSITION = "P"
    OF = "F"
    ADVERB = "D"
    RELATIVE = "R"
    WHILE = "W"
    AND = "&"
    COMMA = ","
    OTHER = "#"


class Piece(NamedTuple):
    text: str
    tag: Tag
    noun: Noun | None = None
    verb: Verb | None = None


_WORDS_OF_TAG = {
    Tag.OTHER: lexicon.OTHER_FUNCTION_WORDS,
    Tag.PRONOUN: lexicon.PRONOUNS,
    Tag.AUXILIARY: lexicon.AUXILIARIES,
    Tag.INFINITIVE: lexicon.INFINITIVE_MARKS,
    Tag.PREPOSITION: lexicon.PREPOSITIONS,
    Tag.OF: frozenset({"of"}),
    Tag.ADVERB: lexicon.ADVERBS,
    Tag.RELATIVE: lexicon.RELATIVES,
    Tag.WHILE: lexicon.SIMULTANEOUS,
    Tag.AND: frozenset({"and"}),
    Tag.COMMA: frozenset({","}),
}
FUNCTION_WORDS = {word: tag for tag, words in _WORDS_OF_TAG.items() for word in words}


def noun_piece(noun: Noun) -> Piece:
    text = join_words(noun.words)
    if text in FUNCTION_WORDS:  # a dataset may mark "it" or "who" as a mention
        return Piece(text, FUNCTION_WORDS[text])
    return Piece(text, Tag.NOUN, noun=noun)


def tag_words(words: Sequence[str]) -> list[Piece]:
    """Tags a run of words that holds no noun phrase."""
    pieces = []
    position = 0
    while position < len(words):
        piece = first_piece(words[position:])
        pieces.append(piece)
        position += len(piece.text.split())
    return pieces


def first_piece(words: Sequence[str]) -> Piece:
    """Tags the first of some words, with those after it that make one entry of a list, such as "next to"."""
    for length in range(min(_LONGEST_ENTRY, len(words)), 1, -1):
        entry = " ".join(words[:length])
        if entry in FUNCTION_WORDS:
            return Piece(entry, FUNCTION_WORDS[entry])
    word = words[0]
    if word == "to" and len(words) > 1 and words[1] in lexicon.VERBS:
        return Piece(word, Tag.INFINITIVE)
    if word in FUNCTION_WORDS:
        return Piece(word, FUNCTION_WORDS[word])
    verb = as_verb(word)
    return Piece(word, Tag.VERB if verb else Tag.OTHER, verb=verb)


def is_action_of(noun_word: str, word: str) -> bool:
    """Tells whether a word says what the being before it does: "dogs race" and "man walks", but not "dog park"."""
    verb = as_verb(word)
    if verb is None or kind_of_word(noun_word) not in (Kind.PERSON, Kind.ANIMAL):
        return False
    if verb.form == Form.BASE:
        return is_plural_word(noun_word)
    return verb.form != Form.THIRD_PERSON or not is_plural_word(noun_word)


def text_of(pieces: Sequence[Piece]) -> str:
    return join_words(piece.text for piece in pieces)
