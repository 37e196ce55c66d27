import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from flexrel_jax.inference.zoom import close_up
from flexrel_jax.input_pipeline.boxes import to_pixels


@pytest.mark.quick
@given(st.integers(0, 180), st.integers(0, 20), st.integers(1, 20), st.integers(1, 20))
def test_a_close_up_holds_the_boxs_own_pixels_and_nothing_from_outside_the_image(x, y, width, height):
    pixels = np.ones((40, 200), np.uint8)
    pixels[y : y + height, x : x + width] = 2
    view = close_up(Image.fromarray(pixels), np.array([x, y, x + width, y + height], float))
    crop = np.asarray(view.image)
    x0, y0, x1, y1 = to_pixels(view.boxes, *view.image.size)[0].round().astype(int)
    assert (crop[y0:y1, x0:x1] == 2).sum() == width * height
    assert crop.min() == 1


def test_zoom_reads_a_small_box_from_its_crop_and_leaves_a_large_one(model, photos):
    photo = Image.open(photos[0])
    small = [100, 100, 130, 120]
    large = [0, 0, 200, 200]
    crop = photo.crop((70, 65, 160, 155))
    expected = [model.embed(crop, [30, 35, 60, 55]), model.embed(photo, large)]
    np.testing.assert_allclose(model.embed(photo, [small, large], zoom=True), expected, atol=1e-5)
    (caption,) = model.caption(photo, small, length=2, zoom=True)
    assert caption.box == tuple(small)
    assert caption.score == model.caption(crop, [30, 35, 60, 55], length=2)[0].score
