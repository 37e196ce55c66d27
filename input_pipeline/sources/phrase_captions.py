"""Cuts whole captions of several lengths from what a sentence says of one noun."""

from collections.abc import Sequence

from flexrel_jax.input_pipeline.sources import phrase_words as lexicon
from flexrel_jax.input_pipeline.sources.phrase_clauses import Role, Step, steps_from
from flexrel_jax.input_pipeline.sources.phrase_nouns import Kind, Noun, join_words
from flexrel_jax.input_pipeline.sources.phrase_pieces import Piece, Tag, text_of
from flexrel_jax.input_pipeline.sources.phrase_verbs import Form

MAX_WORDS = 16
_UNFINISHED_NOUNS = frozenset({"way", "front", "top", "side", "middle", "edge", "end", "midst", "process", "lot"})


def continued_phrases(sentence: Sequence[Piece], position: int) -> list[str]:
    """Lists the whole phrases that start with the noun at a position, and say more of it.

    "A child in a pink dress is climbing a ladder" gives "a child in a pink dress", the whole sentence, and
    "a child is climbing a ladder".
    """
    noun = sentence[position].noun
    assert noun is not None
    steps = steps_from(sentence, position)
    phrases = _cut(noun, steps)
    if noun.is_being:
        phrases += _cut(noun, _after_looks(steps))
    return phrases


def _cut(noun: Noun, steps: list[Step]) -> list[str]:
    phrases = []
    text = noun.standalone()
    heads = [noun.head]
    for count, step in enumerate(steps, start=1):
        text = join_words([text, text_of(step.pieces)])
        heads += [later.head for later in step.nouns]
        repeats_a_noun = len(set(heads)) < len(heads)  # "a dog beside a dog" would teach the model to loop
        if repeats_a_noun or len(text.split()) > MAX_WORDS:
            break
        if _is_whole(noun, steps[:count]):
            phrases.append(text)
    return phrases


def _after_looks(steps: list[Step]) -> list[Step]:
    """Gives the steps that follow those on what the subject wears, if they can follow the subject itself."""
    for index, step in enumerate(steps):
        if step.is_about_looks and not step.is_finite:
            continue
        is_joined = step.pieces[0].tag in (Tag.VERB, Tag.AUXILIARY)
        is_passive = step.verb is not None and step.verb.form == Form.PAST_PARTICIPLE  # "a shirt covered in mud"
        return steps[index:] if index and is_joined and not is_passive else []
    return []


def _is_whole(subject: Noun, steps: list[Step]) -> bool:
    """Tells whether a caption can end after the last of some steps."""
    last = steps[-1]
    last_word = last.pieces[-1].text.split()[-1]
    if last_word in lexicon.PREPOSITIONS | lexicon.DETERMINERS | {"and", "of", "or"}:
        return False
    if not last.rest:
        return True
    if last.rest[0].tag in (Tag.OTHER, Tag.NOUN, Tag.PRONOUN, Tag.OF) and not _starts_a_clause(last.rest[0]):
        return False
    if last.role == Role.MANNER:
        ends_its_clause = last.rest[0].tag in (Tag.COMMA, Tag.AND, Tag.WHILE)
        return ends_its_clause and len(steps) > 1 and _is_whole(subject, steps[:-1])
    if last.verb and last.pieces[-1].tag == Tag.VERB:
        return _verb_stands_alone(subject, steps)
    return last_word not in _UNFINISHED_NOUNS and not _awaits_more(steps)


def _starts_a_clause(piece: Piece) -> bool:
    return piece.text in ("but", "where", "when", ";", ".")


def _verb_stands_alone(subject: Noun, steps: list[Step]) -> bool:
    """Tells "a dog running" from "a dog looking" and "a train sitting", which the rest of the sentence completes."""
    *earlier, last = steps
    verb = last.verb
    assert verb is not None
    if last.rest[0].tag == Tag.VERB:
        return False
    if not subject.is_being:
        return not earlier and last.pieces[-1].text in ("parked", "flying")
    if verb.base not in lexicon.COMPLETE_VERBS or verb.form != Form.PRESENT_PARTICIPLE:
        return False
    is_linked = last.pieces[0].tag in (Tag.AND, Tag.WHILE)
    return is_linked or all(step.is_about_looks and not step.is_finite for step in earlier)


def _awaits_more(steps: list[Step]) -> bool:
    """Tells whether the last noun is there for what follows it, as in "with its tongue" and then "hanging out"."""
    last = steps[-1]
    following = last.rest[0]
    if not last.nouns:
        return last.pieces[-1].text == "something"
    noun = last.nouns[-1]
    if "between" in last.prepositions or "from" in last.prepositions:
        return following.tag == Tag.AND or following.text == "to"
    if noun.words[-1] in lexicon.ADJECTIVES and following.tag in (Tag.AND, Tag.COMMA):  # "in a red" and "white hat"
        return noun.words[0] in lexicon.DETERMINERS
    if following.tag in (Tag.COMMA, Tag.AND, Tag.WHILE, Tag.AUXILIARY, Tag.RELATIVE):
        return False
    if last.verb:
        return last.verb.base in lexicon.PLACING_VERBS and not noun.is_worn
    if last.prepositions[-1:] != ["with"] or noun.is_worn:
        return False
    if noun.kind == Kind.BODY_PART or (noun.is_being and following.tag == Tag.VERB):
        return True
    # "Playing with a ball" is whole, and "playing in the snow with a city" still needs its "in the background".
    follows_its_verb = len(steps) > 1 and steps[-2].pieces[-1].tag == Tag.VERB
    return len(steps) > 1 and not follows_its_verb
