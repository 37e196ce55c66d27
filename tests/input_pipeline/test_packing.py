import dataclasses

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flexrel_jax.input_pipeline import vocabulary
from flexrel_jax.input_pipeline.packing import NO_SEGMENT, Packer
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.models import LAYOUT, SCENES, tokenizer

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
    assert (row.targets[row.segments == NO_SEGMENT] == vocabulary.PAD).all()
    for slot in range(row.segments.max() + 1):
        own, text = row.segments == slot, texts[round(row.boxes[slot, 0] * 20)]
        tokens = row.tokens[own].tolist()
        assert tokens[:2] == [vocabulary.BOX, vocabulary.length_token(len(text.split()))]
        assert tokenizer().decode(tokens) == text
        assert row.targets[own].tolist() == [*tokens[1:], vocabulary.END]
        assert row.words_left[own][[0, 1, -1]].tolist() == [0, len(text.split()), 0]
        assert row.positions[own].tolist() == list(range(len(tokens)))


def test_regions_are_sampled_afresh():
    assert len({pack(SCENES[0], seed, SkipReport()).tokens.tobytes() for seed in range(5)}) == 5
