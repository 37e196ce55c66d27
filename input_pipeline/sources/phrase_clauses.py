"""Follows what a sentence says of one of its nouns, a step at a time, and stops where the rules are not sure.

In "a child in a pink dress is climbing up the stairs", the steps from "a child" are "in a pink dress", "is climbing"
and "up the stairs". "A pink dress" is not the subject, and has none.
"""

import enum
import re
from collections.abc import Sequence
from typing import NamedTuple

from flexrel_jax.input_pipeline.sources import phrase_words as lexicon
from flexrel_jax.input_pipeline.sources.phrase_nouns import Kind, Noun
from flexrel_jax.input_pipeline.sources.phrase_pieces import Piece, Tag, text_of
from flexrel_jax.input_pipeline.sources.phrase_verbs import Form, Verb

_OBJECT = f"[{Tag.NOUN}{Tag.PRONOUN}]({Tag.OF}{Tag.NOUN})*"
_LINK = f"{Tag.COMMA}?[{Tag.AND}{Tag.WHILE}{Tag.RELATIVE}]?{Tag.AUXILIARY}*{Tag.ADVERB}*"
_OPENINGS = ("", "there is", "there are", "there's", "this is", "here is")


class Role(enum.Enum):
    """What a step adds. The value matches its tags, and the first role that matches is taken."""

    PLACE = re.compile(f"{_LINK}{Tag.PREPOSITION}+{_OBJECT}")  # "in a hat", "is on a bench"
    ACTION = re.compile(f"{_LINK}{Tag.PREPOSITION}?{Tag.INFINITIVE}?{Tag.VERB}({_OBJECT})?")  # "and holds a cup"
    LIST = re.compile(f"({Tag.COMMA}{Tag.NOUN})*{Tag.COMMA}?{Tag.AND}{_OBJECT}")  # ", a scarf and gloves"
    MANNER = re.compile(f"{Tag.ADVERB}+")  # "together"


class Step(NamedTuple):
    role: Role
    pieces: Sequence[Piece]
    rest: Sequence[Piece]  # what follows it in the sentence

    @property
    def verb(self) -> Verb | None:
        return next((piece.verb for piece in self.pieces if piece.verb), None)

    @property
    def nouns(self) -> list[Noun]:
        return [piece.noun for piece in self.pieces if piece.noun]

    @property
    def tags(self) -> str:
        return _tags(self.pieces)

    @property
    def prepositions(self) -> list[str]:
        return [piece.text for piece in self.pieces if piece.tag == Tag.PREPOSITION]

    @property
    def is_finite(self) -> bool:
        """Tells whether it holds the main verb of a clause: "is riding" or "rides", but not "riding"."""
        if Tag.AUXILIARY in self.tags:
            return True
        has_tense = self.verb is not None and self.verb.form in (Form.BASE, Form.THIRD_PERSON)
        return has_tense and Tag.INFINITIVE not in self.tags

    @property
    def is_about_looks(self) -> bool:
        """Tells whether it says only what somebody wears: "in a red shirt", "dressed", "with a beard"."""
        if self.verb:
            return self.verb.base in lexicon.WEARING_VERBS
        names_what_is_worn = bool(self.nouns) and all(noun.is_worn for noun in self.nouns)
        return names_what_is_worn and set(self.prepositions) <= {"in", "with"}


def steps_from(sentence: Sequence[Piece], position: int) -> list[Step]:
    """Lists what a sentence goes on to say of the noun at a position."""
    noun = sentence[position].noun
    assert noun is not None
    steps = _follow(noun, sentence[position + 1 :])
    if _is_subject(sentence[:position], noun, steps):
        return steps
    return _safely_attached(noun, steps)


def _follow(subject: Noun, rest: Sequence[Piece]) -> list[Step]:
    """Takes steps for as long as they could speak of a subject."""
    steps: list[Step] = []
    step = _next_step(rest)
    while step and _continues(subject, steps, step):
        steps.append(step)
        step = _next_step(step.rest)
    return steps


def _next_step(rest: Sequence[Piece]) -> Step | None:
    tags = _tags(rest)
    for role in Role:
        match = role.value.match(tags)
        if match:
            return Step(role, rest[: match.end()], rest[match.end() :])
    return None


def _continues(subject: Noun, earlier: list[Step], step: Step) -> bool:
    if step.role == Role.LIST:
        return _extends_a_list(earlier, step)
    if not earlier and step.tags.lstrip(Tag.COMMA).startswith(Tag.AND):
        return False
    if step.is_finite and Tag.RELATIVE not in step.tags:
        starts_another_clause = Tag.AND not in step.tags and any(_is_main_verb(before) for before in earlier)
        return _agrees(subject, step) and not starts_another_clause
    return True


def _is_main_verb(step: Step) -> bool:
    return step.is_finite and Tag.RELATIVE not in step.tags


def _extends_a_list(earlier: list[Step], step: Step) -> bool:
    """Tells "in a hat and a scarf" from "on a bike and a woman", where the "and" brings in another subject."""
    if not earlier or not earlier[-1].nouns or any(noun.is_being for noun in step.nouns):
        return False
    if earlier[-1].nouns[-1].is_worn and all(noun.is_worn for noun in step.nouns):
        return True
    if "between" in earlier[-1].prepositions:
        return True
    takes_a_list = earlier[-1].role == Role.ACTION or earlier[-1].prepositions[-1:] in (["with"], ["by"])
    return takes_a_list and not step.rest


def _agrees(subject: Noun, step: Step) -> bool:
    """Tells whether a main verb has its subject's number. That of "a man and a woman are" does not."""
    if subject.is_group:
        return True
    auxiliaries = [piece.text for piece in step.pieces if piece.tag == Tag.AUXILIARY]
    if auxiliaries:
        return auxiliaries[0] == "being" or subject.is_plural == (auxiliaries[0] in lexicon.PLURAL_AUXILIARIES)
    return step.verb is not None and subject.is_plural == (step.verb.form == Form.BASE)


def _is_subject(before: Sequence[Piece], noun: Noun, steps: list[Step]) -> bool:
    if text_of(before) in _OPENINGS or _is_a_view_of(before):
        return True
    has_verb = any(step.role == Role.ACTION and not step.is_about_looks for step in steps)
    if before[-1].tag == Tag.WHILE:
        return has_verb
    # After "and", a noun starts a clause only if the clause before has had its verb.
    follows_a_clause = before[-1].tag == Tag.AND and Tag.AUXILIARY in _tags(before)
    return follows_a_clause and noun.is_being and any(_is_main_verb(step) for step in steps)


def _is_a_view_of(before: Sequence[Piece]) -> bool:
    """Tells whether some words are an opening such as "a black and white photo of"."""
    words = text_of(before).replace("close up", "closeup").split()
    has_a_clause = Tag.VERB in _tags(before) or _tags(before).count(Tag.NOUN) > 1
    return len(words) > 1 and words[-1] == "of" and words[-2] in lexicon.VIEWS and not has_a_clause


def _safely_attached(noun: Noun, steps: list[Step]) -> list[Step]:
    """Keeps, for a noun that is not a subject, the first steps that can belong to no other noun."""
    if not steps or steps[0].pieces[0].tag == Tag.COMMA:
        return []
    if noun.kind == Kind.PERSON:
        looks = []
        for step in steps:
            if not step.is_about_looks or step.is_finite or (step.role != Role.LIST and Tag.AND in step.tags):
                break
            looks.append(step)
        return looks
    first = steps[0]
    describes = first.verb is not None and first.verb.base in lexicon.DESCRIBING_VERBS
    if describes and first.tags == Tag.VERB and first.pieces[0].text.endswith("ed"):
        return steps[:2] if steps[1:] and steps[1].tags.startswith(Tag.PREPOSITION) else []
    return []


def _tags(pieces: Sequence[Piece]) -> str:
    return "".join(piece.tag for piece in pieces)
