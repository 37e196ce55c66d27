"""Finds the noun phrases of a plain caption, for datasets that do not mark them."""

import re
from collections.abc import Sequence

from flexrel_jax.input_pipeline.sources import phrase_words as lexicon
from flexrel_jax.input_pipeline.sources.phrase_nouns import Kind, Noun, is_plural_word, kind_of_word, naming_words
from flexrel_jax.input_pipeline.sources.phrase_pieces import (
    FUNCTION_WORDS,
    Piece,
    Tag,
    first_piece,
    is_action_of,
    noun_piece,
)
from flexrel_jax.input_pipeline.sources.phrase_verbs import Form, as_verb

_TOKEN = re.compile(r"\w+(?:['-]\w+)*|\S")
_MEASURES = lexicon.GROUPS | lexicon.PORTIONS
_BEFORE_A_VERB = (Tag.AUXILIARY, Tag.INFINITIVE, Tag.RELATIVE, Tag.WHILE, Tag.NOUN, Tag.ADVERB, Tag.PRONOUN)


def parse_caption(caption: str) -> list[Piece]:
    """Splits a caption into noun phrases and other words, in lower case and without its full stop."""
    words = _TOKEN.findall(caption.lower().rstrip(". !\n"))
    pieces: list[Piece] = []
    while words:
        piece = first_piece(words)
        length = len(piece.text.split())
        if _starts_a_noun(piece, pieces, words):
            length = _noun_length(words)
            piece = _as_piece(words[:length])
        pieces.append(piece)
        words = words[length:]
    return pieces


def _starts_a_noun(piece: Piece, before: list[Piece], words: Sequence[str]) -> bool:
    if piece.verb is None:
        return piece.tag == Tag.OTHER and _is_content(piece.text)
    if not before or " ".join(words[:2]) in lexicon.COMPOUNDS:
        return True
    if before[-1].tag in _BEFORE_A_VERB:
        return False
    if piece.verb.form == Form.PRESENT_PARTICIPLE:
        return False
    if before[-1].tag in (Tag.AND, Tag.COMMA):  # "and holds a cup", but "and drinks"
        return not words[1:] or (words[1] not in lexicon.DETERMINERS and words[1] not in lexicon.PREPOSITIONS)
    return piece.verb.form != Form.PAST_PARTICIPLE or (len(words) > 1 and _is_content(words[1]))


def _noun_length(words: Sequence[str]) -> int:
    length = 1
    while length < len(words) and _extends(words[:length], words[length:]):
        length += 1
    return length


def _extends(phrase: Sequence[str], rest: Sequence[str]) -> bool:
    """Tells whether the first of the remaining words belongs to the noun phrase so far."""
    last = phrase[-1]
    word = rest[0]
    following = rest[1] if len(rest) > 1 else ""
    if word == "of":
        return bool(following) and last.removesuffix("s") in _MEASURES
    if word in ("and", ","):
        return last in lexicon.ADJECTIVES and (following in lexicon.ADJECTIVES or following == "and")
    if word in lexicon.DETERMINERS:
        return last == "of" or (last in lexicon.DETERMINERS and word not in ("a", "an", "the"))
    needs_a_noun = last in lexicon.DETERMINERS or last in lexicon.ADJECTIVES or last in ("of", "and", ",")
    if needs_a_noun or last.endswith("'s"):
        return _is_content(word) or word in ("back", "high")
    if f"{last} {word}" in lexicon.COMPOUNDS or f"{word} {following}" in lexicon.COMPOUNDS:
        return True
    if not _is_content(word) or is_action_of(last, word):
        return False
    return not _is_verb_after_noun(phrase, word, following)


def _is_verb_after_noun(phrase: Sequence[str], word: str, following: str) -> bool:
    """Tells "a bus stops" from "a bus stop", and "a bus parked here" from "a snow covered hill"."""
    verb = as_verb(word)
    last_is_plural = is_plural_word(phrase[-1])
    goes_on = _is_content(following) and following not in lexicon.DETERMINERS
    if verb is None:
        ends_the_noun = word.endswith(("ed", "ly")) or word in lexicon.ADJECTIVES
        return last_is_plural or (ends_the_noun and not goes_on and word != "bed")
    if verb.form == Form.PRESENT_PARTICIPLE:
        return word not in lexicon.NOUNS_IN_ING
    if verb.form == Form.PAST_PARTICIPLE:
        return not goes_on
    if verb.form == Form.THIRD_PERSON:
        return phrase[0] in lexicon.SINGULAR_DETERMINERS or (phrase[0] == "the" and bool(following))
    return last_is_plural or (word == "set" and bool(following))


def _is_content(word: str) -> bool:
    return word[:1].isalnum() and word not in FUNCTION_WORDS


def _as_piece(words: Sequence[str]) -> Piece:
    """Makes a noun of some words, unless they end before their noun, as "a very large" does."""
    last = words[-1]
    if last in lexicon.COLOURS and words[0] in lexicon.ADJECTIVES:  # "in red"
        return noun_piece(Noun(tuple(words), Kind.CLOTHING))
    is_fruit = tuple(words[-2:]) == ("an", "orange")
    is_modifier = last in lexicon.DETERMINERS or last in lexicon.ADJECTIVES or last.endswith(("'s", "ly"))
    is_participle = last.endswith("ed") and last not in ("bed", "sled", "shed")
    if (is_modifier and not is_fruit) or is_participle or last in ("of", "and", ","):
        return Piece(" ".join(words), Tag.OTHER)
    is_compound = " ".join(words[-2:]) in ("hot dog", "hot dogs", "teddy bear", "teddy bears")
    kind = Kind.OBJECT if is_compound else kind_of_word(naming_words(words)[-1])
    return noun_piece(Noun(tuple(words), kind))
