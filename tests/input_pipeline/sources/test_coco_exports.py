"""What labelling tools, and mistakes, put in a file of COCO's layout."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from flexrel_jax.input_pipeline.frame_check import WrongFrame
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.datasets import noise_image, read_source, write_json

pytestmark = pytest.mark.quick
IMAGE = {"id": 1, "file_name": "a.jpg", "width": 80, "height": 40}
BOX = {"image_id": 1, "category_id": 1, "bbox": [20, 15, 40, 10]}
DOG = {"id": 1, "name": "dog"}


def export(folder, images=(IMAGE,), annotations=(BOX,), categories=(DOG,)):
    noise_image(folder / "a.jpg")
    return write_json(folder / "mine.json", {"images": images, "annotations": annotations, "categories": categories})


def test_cvats_typed_text_and_rotation(tmp_path):
    (record,) = read_source(export(tmp_path, annotations=[BOX | {"attributes": {"Caption": "a pug", "rotation": 90}}]))
    assert record.texts == ("dog", "a pug")
    np.testing.assert_allclose(record.boxes * [80, 40, 80, 40], [[35, 0, 45, 40]] * 2, atol=1e-4)


def test_another_attribute_is_read_only_if_it_is_named(tmp_path):
    path = export(tmp_path, annotations=[BOX | {"attributes": {"breed": "pug"}}])
    skips = SkipReport()
    assert read_source(path, skips)[0].texts == ("dog",)
    assert skips.warnings.counts.total() == 1
    assert read_source(path, text_column="breed")[0].texts == ("dog", "pug")


@pytest.mark.parametrize("bad", [{"category_id": None}, {"bbox": []}, {"bbox": None}, {"image_id": None}])
def test_one_bad_annotation_is_counted(tmp_path, bad):
    skips = SkipReport()
    assert read_source(export(tmp_path, annotations=[BOX, BOX | bad]), skips)[0].texts == ("dog",)
    assert skips.counts.total() == 1


@pytest.mark.parametrize("side", [None, 0])
def test_a_size_that_is_not_listed_comes_from_the_image(tmp_path, side):
    (record,) = read_source(export(tmp_path, images=[IMAGE | {"width": side, "height": side}]))
    np.testing.assert_allclose(record.boxes, [[0.25, 0.375, 0.75, 0.625]])


def test_a_parent_with_no_boxes_is_no_class_but_an_unused_class_is(tmp_path):
    categories = [
        {"id": 0, "name": "pets"},
        DOG | {"supercategory": "pets"},
        {"id": 2, "name": "cat", "supercategory": "cat"},
    ]
    assert read_source(export(tmp_path, categories=categories)).class_names == ("dog", "cat")


def test_the_listed_size_says_which_way_up_the_boxes_are(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (80, 40)).save(tmp_path / "phone.jpg", exif=exif)
    listed = [("phone.jpg", 40, 80), ("phone.jpg", 80, 40), ("a.jpg", 40, 80), ("a.jpg", 160, 80)]
    images = [dict(zip(("file_name", "width", "height"), entry, strict=True), id=n) for n, entry in enumerate(listed)]
    boxes = [BOX | {"image_id": number, "bbox": [0, 0, 20, 20]} for number in range(4)]
    skips = SkipReport()
    upright, stored, impossible, scaled = read_source(export(tmp_path, images, boxes), skips)
    assert upright.apply_exif and not stored.apply_exif
    assert not impossible.texts
    np.testing.assert_allclose(scaled.boxes, [[0, 0, 0.125, 0.25]])
    assert skips.counts == {"image that cannot have its listed size": 1}
    assert skips.warnings.counts.total() == 1

    with pytest.raises(WrongFrame, match="listed as 40 x 80, which is 80 x 40"):
        read_source(export(tmp_path, images[2:3], boxes[2:3]))
