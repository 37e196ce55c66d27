import random
import re

import pytest

from flexrel_jax.input_pipeline.sources import phrase_words
from flexrel_jax.input_pipeline.sources.flickr_files import parse_sentence
from flexrel_jax.input_pipeline.sources.phrase_captions import MAX_WORDS, continued_phrases
from flexrel_jax.input_pipeline.sources.phrase_chunker import parse_caption
from flexrel_jax.input_pipeline.sources.phrase_nouns import Kind, Noun, singular
from flexrel_jax.input_pipeline.sources.phrase_relations import anonymous_sentence, find_relations
from flexrel_jax.input_pipeline.sources.phrase_verbs import Form, Verb, as_verb

pytestmark = pytest.mark.quick


def marked(line):
    """Parses a sentence whose mentions are written briefly, as "[people a man]"."""
    return parse_sentence(re.sub(r"\[", "[/en#1/", line))


def phrases_by_noun(sentence):
    found = {piece.text: continued_phrases(sentence, index) for index, piece in enumerate(sentence) if piece.noun}
    return {noun: phrases for noun, phrases in found.items() if phrases}


def test_only_the_subject_gets_the_verb():
    sentence = marked("[people a child] in [clothing a pink dress] is climbing up [other a set of stairs]")
    assert phrases_by_noun(sentence) == {
        "a child": [
            "a child in a pink dress",
            "a child in a pink dress is climbing up a set of stairs",
            "a child is climbing up a set of stairs",
        ]
    }


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (  # the verb is that of both people
            "[people a man] in [clothing a hat] and [people a woman] in [clothing red] are dancing",
            {"a man": ["a man in a hat"], "a woman": ["a woman in red"]},
        ),
        (
            "[animals a dog] with [bodyparts its tongue] hanging out",
            {},
        ),
        (
            "[animals a dog] running through [scene snow] with [scene a city] in [notvisual the background]",
            {
                "a dog": [
                    "a dog running",
                    "a dog running through snow",
                    "a dog running through snow with a city in the background",
                ]
            },
        ),
        (
            "[people a boy] looks at [other a kite] while [animals a dog] sleeps",
            {"a boy": ["a boy looks at a kite"], "a dog": ["a dog sleeps"]},
        ),
        (
            "[people a girl] wearing [clothing a coat] , [clothing a hat] , and [clothing boots]",
            {"a girl": ["a girl wearing a coat", "a girl wearing a coat, a hat, and boots"]},
        ),
        ("[animals a dog] beside [animals a small dog]", {}),
        ("[animals two dogs race] on [scene a track]", {"two dogs": ["two dogs race on a track"]}),
    ],
)
def test_phrases_end_whole_and_stay_with_their_noun(line, expected):
    assert phrases_by_noun(marked(line)) == expected


@pytest.mark.parametrize(
    ("text", "standalone", "short"),
    [
        ("a pink dress", "a pink dress", ["pink dress", "dress"]),
        ("a red fire hydrant", "a red fire hydrant", ["red fire hydrant", "fire hydrant"]),
        ("his orange bike", "orange bike", ["orange bike", "bike"]),
        ("another old man", "an old man", ["old man", "man"]),
        ("a group of men", "a group of men", ["group of men", "men"]),
        ("the leash of a dog", "the leash of a dog", ["leash of a dog", "leash"]),
        ("a man 's lap", "a man's lap", ["man's lap", "lap"]),
        ("a lot of snow", "a lot of snow", ["snow"]),
    ],
)
def test_short_forms(text, standalone, short):
    noun = Noun(tuple(text.split()), Kind.OBJECT)
    assert noun.names_something
    assert noun.standalone() == standalone
    assert noun.short_forms() == short


def test_singulars():
    plurals = ["dogs", "women", "puppies", "benches", "dresses", "people", "grass", "bus", "horse"]
    expected = ["dog", "woman", "puppy", "bench", "dress", "person", "grass", "bus", "horse"]
    assert [singular(word) for word in plurals] == expected


@pytest.mark.parametrize("text", ["one", "another", "a group", "something", "blue", "a woman signs papers"])
def test_vague_mentions_name_nothing(text):
    assert not Noun(tuple(text.split()), Kind.OBJECT).names_something


@pytest.mark.parametrize(
    ("word", "verb"),
    [
        ("running", Verb("run", Form.PRESENT_PARTICIPLE)),
        ("lying", Verb("lie", Form.PRESENT_PARTICIPLE)),
        ("carries", Verb("carry", Form.THIRD_PERSON)),
        ("catches", Verb("catch", Form.THIRD_PERSON)),
        ("topped", Verb("top", Form.PAST_PARTICIPLE)),
        ("held", Verb("hold", Form.PAST_PARTICIPLE)),
        ("ceiling", None),
    ],
)
def test_verb_forms(word, verb):
    assert as_verb(word) == verb


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("[people a man] in [clothing a red shirt] is riding [vehicles a bike]", ["{Person} riding {Vehicle}"]),
        ("[people a man] wearing [clothing a hat] rides [vehicles a bike]", ["{Person} riding {Vehicle}"]),
        ("[animals a dog] leaps over [other a log]", ["{Animal} jumping over {Object}"]),
        ("[people a man] watches [people a boy] riding [vehicles a bike]", ["{Person} watching {Person}"]),
        ("[people a man] on [vehicles a bike]", []),
    ],
)
def test_relations_join_a_verb_to_its_own_subject(line, expected):
    assert [relation.anonymous() for relation in find_relations(marked(line))] == expected


def test_anonymous_sentence_keeps_what_cannot_be_seen():
    sentence = marked("[animals two dogs] , wet , chase [other a ball] in [notvisual the air]")
    assert anonymous_sentence(sentence) == "{Animals}, wet, chase {Object} in the air"


@pytest.mark.parametrize(
    ("caption", "nouns"),
    [
        ("A black and white cat sits on a snow covered bench.", ["a black and white cat", "a snow covered bench"]),
        ("A bus stops at a bus stop", ["a bus", "a bus stop"]),
        ("A truck parked in a parking lot next to a brick building", ["a truck", "a parking lot", "a brick building"]),
        ("Two men eat a slice of pizza", ["two men", "a slice of pizza"]),
        ("A man doing a trick upside down", ["a man", "a trick"]),
        ("", []),
    ],
)
def test_noun_phrases_of_plain_captions(caption, nouns):
    assert [piece.text for piece in parse_caption(caption) if piece.noun] == nouns


def test_no_row_of_words_gives_a_phrase_that_ends_on_a_function_word():
    function_words = ["a", "the", "of", "and", "in", "with", "up", "to", "is", "while", "that", ","]
    others = ["a man", "a dog", "a hat", "red", "running", "holds", "ride", "parked", "together", "it", "group"]
    rng = random.Random(0)
    phrases = []
    for _ in range(3000):
        caption = " ".join(["a boy", *rng.choices(function_words + others * 2, k=rng.randrange(12))])
        for noun_phrases in phrases_by_noun(parse_caption(caption)).values():
            phrases += noun_phrases
    assert len(phrases) > 300
    assert max(len(phrase.split()) for phrase in phrases) <= MAX_WORDS
    assert not {phrase.split()[-1] for phrase in phrases} & (set(function_words) | phrase_words.PREPOSITIONS)
