import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.cropping import random_crop
from flexrel_jax.input_pipeline.formats.images import resize
from flexrel_jax.input_pipeline.records import Record

pytestmark = pytest.mark.quick
SIZE = 100


@given(st.integers(0, 70), st.integers(0, 70), st.floats(0.2, 0.99), st.integers(0, 999))
def test_a_box_stays_on_its_pixels(left, top, smallest, seed):
    image = Image.new("RGB", (200, 100))
    image.paste("white", (2 * left, top, 2 * left + 50, top + 30))
    record = Record(1, b"", [[left / 100, top / 100, (left + 25) / 100, (top + 30) / 100]], ["a white patch"])

    crop = random_crop(record, smallest, np.random.default_rng(seed))
    rows, columns = np.nonzero(resize(image, SIZE, crop.window)[..., 0] > 127)
    drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(crop.record.boxes[0] * SIZE, drawn, atol=1.5)
    assert smallest - 1e-9 <= box_ops.area(np.array([crop.window]))[0] <= 1


def test_a_region_that_is_cut_off_loses_its_text_and_left_stays_left():
    record = Record(1, b"", [[0, 0.4, 0.1, 0.6], [0.45, 0.45, 0.55, 0.55]], ["left", "middle"])
    crops = [random_crop(record, 0.4, np.random.default_rng(seed)).record for seed in range(100)]
    assert {crop.texts for crop in crops} == {("left", "middle"), ("middle",)}
    assert all(crop.boxes[0, 2] < crop.boxes[1, 0] for crop in crops if len(crop.texts) == 2)
