import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flexrel_jax.input_pipeline import boxes
from flexrel_jax.input_pipeline.records import clean_record
from flexrel_jax.input_pipeline.support.skips import SkipReport

pytestmark = pytest.mark.quick

COORDINATE = st.floats(-0.5, 1.5, width=32)
BOX = st.tuples(COORDINATE, COORDINATE, COORDINATE, COORDINATE)
BOXES = st.lists(BOX, min_size=1, max_size=8).map(np.array)


@given(BOXES, st.integers(1, 5000), st.integers(1, 5000))
def test_pixels_round_trip(given_boxes, width, height):
    pixels = boxes.to_pixels(given_boxes, width, height)
    np.testing.assert_allclose(boxes.normalise(pixels, width, height), given_boxes, atol=1e-9)


@given(BOXES)
def test_every_region_is_kept_inside_the_image_or_counted(given_boxes):
    skips = SkipReport()
    count = len(given_boxes)
    record = clean_record("1", "", given_boxes, ["dog"] * count, [0] * count, skips)
    assert len(record.texts) + skips.counts["empty box"] == count
    assert ((record.boxes >= 0) & (record.boxes <= 1)).all()
    assert boxes.has_area(record.boxes).all()
