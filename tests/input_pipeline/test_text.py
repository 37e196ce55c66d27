import pytest
from hypothesis import given
from hypothesis import strategies as st

from flexrel_jax.input_pipeline.tokenizer import canonical, count_words
from tests.support.models import tokenizer

pytestmark = pytest.mark.quick


@given(st.text(max_size=60))
def test_any_text_round_trips_and_its_word_count_is_true(text):
    pieces, words = tokenizer().encode(text)
    assert tokenizer().decode(pieces) == canonical(text)
    assert words == count_words(tokenizer().decode(pieces)) == tokenizer().kinds.starts_word[pieces].sum()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A Dog  runs .", "a dog runs"),
        ("{Subject} Behind {Object}.", "{Subject} behind {Object}"),
        ("cafe\u0301\u00a0sign\n", "café sign"),
    ],
)
def test_canonical_form(text, expected):
    assert canonical(text) == expected
