"""Noun phrases: what kind of thing each names, how many, and its shorter whole forms."""

import dataclasses
import enum
import itertools
import re
from collections.abc import Iterable, Sequence

from flexrel_jax.input_pipeline.sources import phrase_words as lexicon

_NOT_A_NAME = (
    lexicon.VAGUE_HEADS
    | lexicon.ADJECTIVES
    | lexicon.PREPOSITIONS
    | lexicon.OTHER_FUNCTION_WORDS
    | lexicon.AUXILIARIES
    | lexicon.RELATIVES
    | {"and", "of", "'s"}
)
_IRREGULAR_SINGULARS = {"people": "person", "children": "child", "feet": "foot", "teeth": "tooth", "leaves": "leaf"}
_ENDINGS = {"men": "man", "ies": "y", "ches": "ch", "shes": "sh", "sses": "ss", "xes": "x", "s": ""}  # longest first


class Kind(enum.Enum):
    """The kind of thing that a noun phrase names. The value is its placeholder's word in an anonymous caption."""

    PERSON = "Person"
    ANIMAL = "Animal"
    CLOTHING = "Clothing"
    BODY_PART = "BodyPart"
    VEHICLE = "Vehicle"
    INSTRUMENT = "Instrument"
    PLACE = "Place"
    OBJECT = "Object"


@dataclasses.dataclass(frozen=True)
class Noun:
    """A noun phrase, such as "a pink dress"."""

    words: tuple[str, ...]  # in lower case
    kind: Kind | None  # None for what cannot be seen
    entity: str = ""  # the same for every mention of one thing, where the dataset says so

    @property
    def is_being(self) -> bool:
        return self.kind in (Kind.PERSON, Kind.ANIMAL)

    @property
    def is_worn(self) -> bool:
        """Tells whether it is part of somebody's looks, as a hat or a beard is."""
        return self.kind == Kind.CLOTHING or self.words[-1] in lexicon.FEATURES

    @property
    def is_group(self) -> bool:
        """Tells whether it names several things by a singular noun, as "a herd of cows" does."""
        return _before_of(self.words)[-1] in lexicon.GROUPS

    @property
    def is_plural(self) -> bool:
        return self.words[0] in lexicon.PLURAL_DETERMINERS or is_plural_word(_before_of(self.words)[-1])

    @property
    def head(self) -> str:
        """The noun that names the thing, with a compound kept whole: "dress", "fire hydrant"."""
        words = naming_words(self.words)
        last_two = " ".join(words[-2:])
        return last_two if last_two in lexicon.COMPOUNDS else words[-1]

    @property
    def names_something(self) -> bool:
        """Tells whether it can stand alone as a caption, as "another one" and "blue" cannot."""
        head = self.head
        if head in _NOT_A_NAME or not head[0].isalpha() or self.words[-1] == "of":
            return False
        return self.words[0] not in ("there", "and") and not _holds_a_verb(_before_of(self.words))

    def standalone(self) -> str:
        """Writes it without a first word that leans on the rest of the sentence: "his bike" becomes "bike"."""
        first, *rest = self.words
        if first in lexicon.POSSESSIVES or first == "other":
            return join_words(rest)
        if first in ("a", "an", "another", "one", "this") and rest and rest[0] != "of":
            return with_article(join_words(rest))
        if first == "the" and rest[:1] == ["other"]:
            return join_words([first, *rest[1:]])
        return join_words(self.words)

    def short_forms(self) -> list[str]:
        """Lists the phrase without its determiners, and its head: "pink dress" and "dress"."""
        bare = _without_determiners(self.words)
        if not bare or bare[0] in ("of", "lot", "couple", "very"):  # "a lot of snow" needs its article
            return [self.head]
        return [join_words(bare), self.head]


def naming_words(words: Sequence[str]) -> Sequence[str]:
    """Finds the side of an "of" that names the thing: "a leash of rope" is a leash, and "a group of men" is men."""
    first_part = _before_of(words)
    second_part = words[len(first_part) + 1 :]
    measures = lexicon.GROUPS | lexicon.PORTIONS
    if second_part and (first_part[-1] in measures or first_part[-1].removesuffix("s") in measures):
        return naming_words(second_part)
    return first_part


def is_plural_word(word: str) -> bool:
    return word in lexicon.IRREGULAR_PLURALS or (word.endswith("s") and not word.endswith(("ss", "us", "'s", "tennis")))


def singular(word: str) -> str:
    """Gives the singular of a plural noun, and any other word as it is."""
    if word in _IRREGULAR_SINGULARS:
        return _IRREGULAR_SINGULARS[word]
    if not is_plural_word(word):
        return word
    for plural_ending, singular_ending in _ENDINGS.items():
        if word.endswith(plural_ending):
            return word.removesuffix(plural_ending) + singular_ending
    return word


def kind_of_word(word: str) -> Kind:
    """Tells what kind of thing a noun names, for text that does not say."""
    forms = {word, word.removesuffix("s")}
    if forms & lexicon.PEOPLE:
        return Kind.PERSON
    if forms & lexicon.ANIMALS:
        return Kind.ANIMAL
    if forms & lexicon.CLOTHING:
        return Kind.CLOTHING
    if forms & lexicon.BODY_PARTS:
        return Kind.BODY_PART
    return Kind.OBJECT


def with_article(text: str) -> str:
    starts_with_vowel = text.startswith((*"aeiou", "suv", "atv")) and not text.startswith(
        ("uni", "us", "ut", "eu", "one")
    )
    return f"an {text}" if starts_with_vowel else f"a {text}"


def join_words(words: Iterable[str]) -> str:
    """Joins words as they are written, with no space before a comma or a possessive "'s"."""
    return re.sub(r" (?=[,;:.!?]|'s\b|'(?: |$)|n't\b)", "", " ".join(words))


def _before_of(words: Sequence[str]) -> Sequence[str]:
    return words[: words.index("of", 1)] if "of" in words[1:] else words


def _holds_a_verb(words: Sequence[str]) -> bool:
    """Tells whether a plural comes before the last word, as it seldom does unless it is a verb or has one after it.

    "A woman signs papers" and "the waves crash" are both marked as noun phrases in Flickr30k Entities.
    """
    inner_words = [word for word, after in itertools.pairwise(words) if after not in ("'s", "'", "and", ",")]
    return any(is_plural_word(word) and word not in lexicon.MODIFIERS_IN_S for word in inner_words)


def _without_determiners(words: Sequence[str]) -> list[str]:
    return list(itertools.dropwhile(lambda word: word in lexicon.DETERMINERS, words))
