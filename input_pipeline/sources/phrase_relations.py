"""Finds what a sentence's subjects do to its other nouns, and writes sentences with placeholders."""

from collections.abc import Sequence
from typing import NamedTuple

from flexrel_jax.input_pipeline.sources import phrase_words as lexicon
from flexrel_jax.input_pipeline.sources.phrase_clauses import Role, Step, steps_from
from flexrel_jax.input_pipeline.sources.phrase_nouns import Kind, Noun, join_words
from flexrel_jax.input_pipeline.sources.phrase_pieces import Piece, Tag
from flexrel_jax.input_pipeline.sources.phrase_verbs import Form, present_participle

_PLURAL_PLACEHOLDERS = {Kind.PERSON: "{People}", Kind.ANIMAL: "{Animals}"}
_SAME_VERBS = {"laying": "lying", "leaping": "jumping", "seated": "sitting"}


class Relation(NamedTuple):
    """What one thing does to another: "a man", "jumping over", "a fence"."""

    subject: Noun
    action: str  # a participle, with its prepositions
    target: Noun

    def anonymous(self) -> str:
        """Writes it with placeholders: "{Person} jumping over {Object}"."""
        return f"{_placeholder(self.subject)} {self.action} {_placeholder(self.target)}"


def find_relations(sentence: Sequence[Piece]) -> list[Relation]:
    """Lists the relations that have a verb. What somebody wears or has is their looks, and not a relation."""
    relations = []
    for position, piece in enumerate(sentence):
        if piece.noun and piece.noun.kind:
            relations += _relations_of(piece.noun, steps_from(sentence, position))
    return relations


def anonymous_sentence(sentence: Sequence[Piece]) -> str:
    """Writes a sentence with a placeholder for each thing that can be seen."""
    words = []
    for piece in sentence:
        noun = piece.noun
        if noun is None or noun.kind is None:
            words.append(piece.text)
        elif noun.kind in _PLURAL_PLACEHOLDERS and (noun.is_plural or noun.is_group):
            words.append(_PLURAL_PLACEHOLDERS[noun.kind])
        else:
            words.append(_placeholder(noun))
    return join_words(words)


def _placeholder(noun: Noun) -> str:
    return "{" + (noun.kind or Kind.OBJECT).value + "}"


def _relations_of(subject: Noun, steps: list[Step]) -> list[Relation]:
    relations = []
    for index, step in enumerate(steps):
        if step.verb is None or step.is_about_looks or step.verb.base == "have":
            continue
        if index and not _keeps_its_subject(steps[index - 1], step):
            if step.is_finite or not any(later.is_finite for later in steps[index:]):
                break
            continue
        relation = _relation(subject, step, steps[index + 1 :])
        if relation:
            relations.append(relation)
    return relations


def _keeps_its_subject(previous: Step, step: Step) -> bool:
    """Tells whether a verb is the subject's, and not the last noun's, as in "watches a boy riding a bike"."""
    assert step.verb is not None
    if Tag.RELATIVE in step.tags:
        return previous.is_about_looks
    if step.is_finite or not previous.nouns or step.pieces[0].tag in (Tag.AND, Tag.WHILE, Tag.COMMA):
        return True
    last_noun = previous.nouns[-1]
    if last_noun.is_being or step.verb.form == Form.PAST_PARTICIPLE:
        return False
    return last_noun.is_worn or previous.prepositions[-1:] != ["with"]


def _relation(subject: Noun, step: Step, later: list[Step]) -> Relation | None:
    """Joins a verb to its own object, or else to that of the preposition after it."""
    if Tag.PREPOSITION in step.tags and Tag.INFINITIVE not in step.tags:  # "in matching shirts"
        return None
    words = [_participle(step)]
    target_step = step
    if step.pieces[-1].tag == Tag.VERB:
        if not later or later[0].role != Role.PLACE or later[0].pieces[0].tag not in (Tag.PREPOSITION, Tag.ADVERB):
            return None
        target_step = later[0]
        words += target_step.prepositions
    if not target_step.nouns or target_step.nouns[0].kind is None:
        return None
    return Relation(subject, " ".join(words), target_step.nouns[0])


def _participle(step: Step) -> str:
    """Writes "rides", "is riding" and "to ride" alike as "riding". A passive, such as "pulled", stays as it is."""
    assert step.verb is not None
    word = next(piece.text for piece in step.pieces if piece.verb)
    if step.verb.form != Form.PAST_PARTICIPLE and step.verb.base in lexicon.VERBS:
        word = present_participle(step.verb.base)
    return _SAME_VERBS.get(word, word)
