"""Recognises the forms of the verbs that captions use."""

import enum
import re
from typing import NamedTuple

from flexrel_jax.input_pipeline.sources import phrase_words as lexicon

_DOUBLES_ITS_END = re.compile(r"(squ|[^aeiou]*)[aeiou][^aeiouwxy]|begin")  # "run" gives "running"


class Form(enum.Enum):
    BASE = "ride"
    THIRD_PERSON = "rides"
    PRESENT_PARTICIPLE = "riding"
    PAST_PARTICIPLE = "ridden"


class Verb(NamedTuple):
    base: str
    form: Form


def as_verb(word: str) -> Verb | None:
    """Reads a word as a verb, if it can be one. An unlisted word in "-ing" is one, and stands for its own base."""
    if word in _LISTED_FORMS:
        return _LISTED_FORMS[word]
    if word.endswith("ing") and word not in lexicon.NOUNS_IN_ING:
        return Verb(word, Form.PRESENT_PARTICIPLE)
    return None


def present_participle(base: str) -> str:
    if base.endswith("ie"):
        return base.removesuffix("ie") + "ying"
    if base.endswith("ee"):
        return base + "ing"
    return _stem(base) + "ing"


def _third_person(base: str) -> str:
    if base == "have":
        return "has"
    if base.endswith(("s", "sh", "ch", "o")):
        return base + "es"
    return re.sub(r"(?<=[^aeiou])y$", "ie", base) + "s"


def _regular_past(base: str) -> str:
    return re.sub(r"(?<=[^aeiou])y$", "i", _stem(base)) + "ed"


def _stem(base: str) -> str:
    if _DOUBLES_ITS_END.fullmatch(base):
        return base + base[-1]
    return base.removesuffix("e")


def _list_forms() -> dict[str, Verb]:
    forms = {past: Verb(base, Form.PAST_PARTICIPLE) for past, base in lexicon.IRREGULAR_PASTS.items()}
    for base in sorted(lexicon.VERBS):
        forms[_regular_past(base)] = Verb(base, Form.PAST_PARTICIPLE)
        forms[present_participle(base)] = Verb(base, Form.PRESENT_PARTICIPLE)
        forms[_third_person(base)] = Verb(base, Form.THIRD_PERSON)
        forms[base] = Verb(base, Form.BASE)
    return forms


_LISTED_FORMS = _list_forms()
