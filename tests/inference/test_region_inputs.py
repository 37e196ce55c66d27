import json

import numpy as np
import pytest
from PIL import Image

from flexrel_jax.inference.mask_files import read_mask
from flexrel_jax.inference.proposals import box_at
from flexrel_jax.inference.region_inputs import as_points, as_regions
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.pretrained.owl.detector import Found

pytestmark = pytest.mark.quick

SIZE = (96, 64)
CORNER = [16, 8, 64, 8, 64, 32, 40, 32, 40, 56, 16, 56]  # a square without its lower right quarter
INSIDE = np.zeros(SIZE[::-1], bool)
INSIDE[8:56, 16:64] = True
INSIDE[32:, 40:] = False
RUNS = np.diff([0, *np.flatnonzero(np.diff(INSIDE.T.ravel())) + 1, INSIDE.size]).tolist()


def check_corner(given):
    (region,), is_single = as_regions(given, SIZE)
    assert is_single
    assert region.box.tolist() == [16, 8, 64, 56]
    np.testing.assert_array_equal(region.mask.cells() > 127, INSIDE[8:56, 16:64])


@pytest.mark.parametrize(
    "given",
    [
        INSIDE,
        INSIDE.astype(np.uint8),
        INSIDE.tolist(),
        INSIDE * 0.9 + 0.05,
        INSIDE * 9.0 - 8,
        CORNER,
        [CORNER],
        np.reshape(CORNER, (-1, 2)),
        {"size": [64, 96], "counts": RUNS},
    ],
    ids=lambda given: type(given).__name__,
)
def test_every_form_of_a_mask_gives_one_region(given):
    check_corner(given)


@pytest.mark.parametrize("name", ["bits.png", "ones.png", "deep.png", "palette.png", "cut-out.png", "lossy.jpg"])
def test_a_mask_as_programs_save_it(tmp_path, name):
    ones = Image.fromarray(INSIDE.astype(np.uint8))
    white = Image.fromarray(INSIDE).convert("L")
    palette = ones.copy()
    palette.putpalette([0, 0, 0, 128, 0, 0])
    pictures = {
        "bits.png": Image.fromarray(INSIDE),
        "ones.png": ones,
        "deep.png": Image.fromarray(INSIDE.astype(np.uint16)),
        "palette.png": palette,
        "cut-out.png": Image.merge("LA", [Image.new("L", SIZE), white]),
        "lossy.jpg": white,
    }
    pictures[name].save(tmp_path / name)
    check_corner(read_mask(str(tmp_path / name)))


def test_a_polygon_typed_or_in_a_file(tmp_path):
    (tmp_path / "mask.json").write_text(json.dumps({"segmentation": [CORNER]}), "utf-8-sig")
    check_corner(read_mask(str(tmp_path / "mask.json")))
    check_corner(read_mask(str(CORNER)))


def test_a_list_may_mix_boxes_and_masks():
    regions, is_single = as_regions([[1, 2, 3, 4], INSIDE, CORNER], SIZE)
    assert not is_single
    assert [region.mask is None for region in regions] == [True, False, False]
    assert len(as_regions(np.stack([INSIDE] * 2), SIZE)[0]) == 2


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (INSIDE[1:], "The mask is 96 x 63 pixels"),
        (np.ones((30, 30), np.uint8), "64 rows and 96 columns"),
        (INSIDE & False, "empty"),
        ([0, 0, 5, 0, 9, 0], "no area"),
        ([0.1, 0.1, 0.5, 0.1, 0.1, 0.5], "not as fractions"),
        ([10, 20], "A box is"),
        ("mask.png", "A box is"),
        (7, "A box is"),
    ],
    ids=range(8),
)
def test_a_bad_region_is_named(given, cause):
    with pytest.raises(InputError, match=cause):
        as_regions(given, SIZE)


def test_a_point_picks_a_small_and_likely_box_that_holds_it():
    found = Found(
        np.array([[0, 0, 96, 64], [0, 0, 70, 60], [10, 10, 40, 40], [18, 18, 22, 22.0]]), np.array([1, 0.9, 0.6, 0.05])
    )
    picked = [box_at(point, found, SIZE).tolist() for point in as_points([(20, 20), (60, 50), (95, 30)], SIZE)]
    assert picked == [[10, 10, 40, 40], [0, 0, 70, 60], [88.6, 23.6, 96, 36.4]]
    with pytest.raises(InputError, match="outside the image"):
        as_points((97, 1), SIZE)
