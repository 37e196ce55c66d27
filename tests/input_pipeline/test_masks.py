import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_masks

from flexrel_jax.input_pipeline.cropping import random_crop
from flexrel_jax.input_pipeline.formats.segmentations import Pixels, parse_segmentation
from flexrel_jax.input_pipeline.masks import FILLED, MASK_CELLS, UNREADABLE_MASK, Mask, draw_masks
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.datasets import noise_image, read_source, write_json

pytestmark = pytest.mark.quick

TRIANGLE = [8, 10, 40, 10, 8, 30]  # the upper left half of its box, in an image of 80 x 40


def run_length_code(pixels):
    code = coco_masks.encode(np.asfortranarray(pixels, np.uint8))
    return code | {"counts": code["counts"].decode()}


def check_triangle(record):
    np.testing.assert_allclose(record.boxes[0], [0.1, 0.25, 0.5, 0.75], atol=1e-6)
    cells = record.masks[0].cells()
    assert (cells[2, 2], cells[-3, -3]) == (FILLED, 0)
    assert cells.mean() / FILLED == pytest.approx(0.5, abs=0.03)


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 40))
def test_cocos_own_codes_are_read_exactly(seed, blocks, block_size):
    pixels = np.kron(np.random.default_rng(seed).random((blocks, 7)) < 0.5, np.ones((block_size, 3), bool))
    np.testing.assert_array_equal(parse_segmentation(run_length_code(pixels))._decoded().values, pixels)


@pytest.mark.parametrize(
    "value",
    [
        "mask.png",
        [],
        [1, 2, 3, 4],
        [0, 0, 9, 0, 9],
        [0, 0, 9, 0, 9, float("nan")],
        {"size": [2, 2], "counts": [1, 2]},
        {"size": [2, 2], "counts": [5, -1]},
        {"size": [2, 2], "counts": "é"},
        {"size": [2, 2], "counts": ""},
        {"size": [10**6, 10**6], "counts": [10**12]},
        {"counts": [4]},
    ],
)
def test_a_damaged_mask_is_refused(value):
    with pytest.raises(InputError, match="A mask is"):
        parse_segmentation(value)


def test_a_rectangle_is_no_mask_and_two_pixels_are_one():
    corners = np.zeros((3000, 3000), bool)
    corners[0, 0] = corners[-1, -1] = True
    assert np.count_nonzero(Mask.under((0, 0, 1, 1), Pixels(corners), (3000, 3000)).cells()) == 2
    rectangle = parse_segmentation([8, 10, 40, 10, 40, 30, 8, 30])
    assert draw_masks([None, Mask.under((0.1, 0.25, 0.5, 0.75), rectangle, (80, 40))]) is None


@given(st.integers(0, 999))
def test_a_crop_keeps_a_mask_on_its_pixels(seed):
    left_half = Mask.under((0, 0, 1, 1), parse_segmentation([0, 0, 1, 0, 1, 2, 0, 2]), (2, 2))
    crop = random_crop(Record("1", "", [[0, 0, 1, 1]], ["a"], masks=[left_half]), 0.7, np.random.default_rng(seed))
    x0, _, x1, _ = crop.window
    assert crop.record.masks[0].cells().mean() / FILLED == pytest.approx((0.5 - x0) / (x1 - x0), abs=1 / MASK_CELLS)


@pytest.mark.parametrize("layout", ["coco", "coco with run lengths", "regions", "yolo"])
def test_readers_keep_masks(tmp_path, layout):
    noise_image(tmp_path / "images/1.png")
    mask = [TRIANGLE]
    if "run lengths" in layout:
        mask = run_length_code(np.add.outer((np.arange(40) - 9.5) / 20, (np.arange(80) - 7.5) / 32) < 1)
    path = tmp_path / "boxes.json"
    if layout == "regions":
        write_json(path, {"image": "images/1.png", "regions": [{"mask": TRIANGLE, "caption": "a"}]})
    elif layout == "yolo":
        (tmp_path / "labels").mkdir()
        (tmp_path / "labels/1.txt").write_text("0 0.1 0.25 0.5 0.25 0.1 0.75")
        (tmp_path / "classes.txt").write_text("a")
        path = tmp_path
    else:
        images = [{"id": 1, "file_name": "images/1.png", "width": 80, "height": 40}]
        annotations = [{"image_id": 1, "bbox": [8, 10, 32, 20], "segmentation": mask, "caption": "a"}]
        write_json(path, {"images": images, "annotations": annotations})
    check_triangle(read_source(path)[0])


def test_a_mask_that_cannot_be_read_leaves_its_box_and_the_fingerprint(tmp_path):
    noise_image(tmp_path / "1.png")
    region = {"box": [8, 10, 40, 30], "caption": "a"}
    skips = SkipReport()
    sources = []
    for more in ({}, {"mask": "mask.png"}):
        (path := tmp_path / f"{len(more)}.jsonl").write_text(json.dumps({"image": "1.png", "regions": [region | more]}))
        sources.append(read_source(path, skips))
    assert sources[0].fingerprint == sources[1].fingerprint
    assert (sources[1][0].texts, sources[1][0].masks) == (("a",), ())
    assert skips.warnings.counts == {UNREADABLE_MASK: 1}
