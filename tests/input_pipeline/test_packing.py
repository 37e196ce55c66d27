import dataclasses
import pathlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flexrel_jax.input_pipeline.packing import Packer
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.rows import NO_SLOT, NO_TARGET
from flexrel_jax.input_pipeline.sentencepiece_tokenizer import SentencePieceTokenizer
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.models import EMBEDDER, LAYOUT, SCENES, tokenizer

pytestmark = pytest.mark.quick

TEXTS = st.lists(st.sampled_from(["red", "circle", "a", "zebra"]), min_size=1, max_size=12).map(" ".join)


def pack(record, seed, skips, **layout):
    packer = Packer(dataclasses.replace(LAYOUT, **layout), tokenizer(), None, (1, 1, 1), skips)
    return packer.pack(record, np.zeros(1), np.random.default_rng(seed))


@given(st.lists(TEXTS, min_size=1, max_size=10), st.integers(0, 99), st.booleans())
def test_each_segment_is_a_whole_text_with_its_own_box_and_length(texts, seed, packed):
    boxes = np.float32([(i / 20, 0, 1, 1) for i in range(len(texts))])
    skips = SkipReport()
    row = pack(Record("1", "", boxes, tuple(texts), np.zeros(len(texts), int)), seed, skips, packed=packed)
    if row is None:
        assert skips.counts.total() == len(texts)
        return
    special = tokenizer().special
    assert (row.targets[row.text.slots == NO_SLOT] == NO_TARGET).all()
    for slot in range(row.text.slots.max() + 1):
        in_segment = row.text.slots == slot
        text = texts[round(row.regions.boxes[slot, 0] * 20)]
        tokens = row.text.tokens[in_segment].tolist()
        assert tokens[:2] == [special.box, special.length(len(text.split()))]
        assert tokenizer().decode(tokens) == text
        assert row.targets[in_segment].tolist() == [*tokens[1:], special.end]
        assert row.text.words_left[in_segment][[0, 1, -1]].tolist() == [0, len(text.split()), 0]
        assert row.text.positions[in_segment].tolist() == list(range(len(tokens)))


def test_regions_are_sampled_afresh():
    assert len({pack(SCENES[0], seed, SkipReport()).text.tokens.tobytes() for seed in range(5)}) == 5


def test_the_row_that_the_design_page_works_through():
    """Each line of its table is a field of this row."""
    boxes = np.float32([(0, 0, 1, 1), (0.1, 0.2, 0.4, 0.5), (0.5, 0.5, 0.9, 0.9)])
    texts = ("{Subject} far from {Object}", "red circle", "square")
    record = Record("1", "", boxes, texts, np.array([Style.ANONYMOUS, Style.CAPTION, Style.LABEL]))
    layout = dataclasses.replace(LAYOUT, token_budget=10)
    whole_words = SentencePieceTokenizer.train(["red circle", "circle red", "red", "circle"] * 50, vocab_size=400)
    packer = Packer(layout, whole_words, EMBEDDER.tokenize, (1e9, 1, 0), SkipReport())
    row = packer.pack(record, np.zeros(1), np.random.default_rng(0))

    special = whole_words.special
    names = {special.pad: "PAD", special.end: "END", special.box: "BOX", special.query: "QUERY", NO_TARGET: "none"}
    names |= {special.length(words): f"LENGTH-{words}" for words in (1, 2)}

    def spelled(tokens):
        return [names.get(token) or whole_words.decode([token]) for token in tokens[0].tolist()]

    table = {
        "text.tokens": spelled(row.text.tokens),
        "text.slots": row.text.slots[0],
        "text.positions": row.text.positions[0],
        "text.words_left": row.text.words_left[0],
        "targets": spelled(row.targets),
    }
    page = (pathlib.Path(__file__).parents[2] / "docs/design.md").read_text()
    for name, values in table.items():
        assert f"| `{name}` | {' | '.join(map(str, values))} |" in page
    assert row.queries.places.tolist() == [1]
