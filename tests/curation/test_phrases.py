import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st

from flexrel_jax.curation.phrases import PhraseFilter, WordLists, clauses

pytestmark = pytest.mark.quick

PAPER = PhraseFilter(WordLists.read())
STRICT = PhraseFilter(WordLists.read(), strict=True)


def test_the_papers_three_filters():
    phrases = PAPER.phrases(["Image of a dog playing with a red frisbee"])
    assert {"dog", "a red frisbee", "a dog playing with a red frisbee", "a red"} <= set(phrases)
    assert not {"with a red", "dog playing with", "image", "of a dog", "a"} & set(phrases)


def test_the_strict_filter_keeps_whole_phrases():
    text = ["A white oven and a white fridge near a fire hydrant. A man holds a tall building block"]
    assert "a white oven and a white" in PAPER.phrases(text)
    phrases = set(STRICT.phrases(text))
    assert {"a white oven", "a white oven and a white fridge", "fire hydrant", "a man"} <= phrases
    assert not {"a white oven and a white", "a fire", "a man holds", "white", "holds a tall building block"} & phrases


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Cat &amp;amp; <b>caf&eacute;</b> 😀❤️", [["cat", "café"]]),
        ("dog https://x.org/a?b=c IMG_0042.JPG sofa", [["dog"], ["sofa"]]),
        ("Man’s T-shirt | Shop", [["man's", "t-shirt"], ["shop"]]),
        ("x" * 10**6, []),
    ],
    ids=["markup", "addresses", "title", "long"],
)
def test_alt_text_is_cleaned(text, expected):
    assert clauses(text) == expected


@given(st.lists(st.sampled_from(["a", "red", "dog", "with", "riding", "jpg", "."]) | st.text(max_size=5)).map(" ".join))
def test_phrases_are_short_distinct_runs_of_the_text(text):
    phrases = PAPER.phrases([text])
    runs = [f" {' '.join(words)} " for words in clauses(text)]
    assert len(set(phrases)) == len(phrases)
    for phrase in phrases:
        assert 1 <= len(phrase.split()) <= 8
        assert any(f" {phrase} " in run for run in runs)


def test_a_word_list_can_be_replaced(tmp_path):
    (tmp_path / "uninformative.txt").write_text("\ufeffDog\r\n")
    assert PhraseFilter(WordLists.read(epath.Path(tmp_path))).phrases(["dog", "wallpaper", "of"]) == ["wallpaper"]
