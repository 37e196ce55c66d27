import json
import shutil

import pytest

from flexrel_jax.input_pipeline import source_checks
from flexrel_jax.input_pipeline.box_formats import BoxFormat
from flexrel_jax.input_pipeline.support.errors import InputError
from tests.support import layouts
from tests.support.datasets import noise_image, read_source, write_coco

pytestmark = pytest.mark.quick
CORNERS = BoxFormat("xyxy", "pixels")


def ids(source):
    return {record.image_id for record in source}


def test_a_holdout_splits_the_images_and_each_keeps_its_side_as_the_data_grows(tmp_path):
    images = layouts.random_images(tmp_path, count=60, size=(32, 24))
    small = layouts.regions_file(tmp_path / "small", images[:30], CORNERS)
    large = layouts.regions_file(tmp_path / "large", images, CORNERS)
    kept, held_out = (ids(read_source(large, holdout=0.25, split=split)) for split in ("train", "val"))
    assert not kept & held_out
    assert len(kept | held_out) == 60
    assert 8 <= len(held_out) <= 22
    assert ids(read_source(small, holdout=0.25, split="val")) == held_out & ids(read_source(small))


def test_overlap_is_found_by_content_in_small_sets_and_by_path_in_large_ones(tmp_path, monkeypatch):
    whole = write_coco(tmp_path / "a", count=5)
    copy = read_source(shutil.copytree(whole, tmp_path / "b"), max_images=2)
    assert source_checks.count_overlap(copy, read_source(whole)) == 2
    monkeypatch.setattr(source_checks, "_MOST_IMAGES_HASHED", 0)
    assert source_checks.count_overlap(read_source(whole, max_images=3), read_source(whole)) == 3


def test_missing_images_are_named_at_once(tmp_path):
    (tmp_path / "mine.csv").write_text("image,caption\nphotos/1.jpg,a cat")
    with pytest.raises(InputError, match=r"photos/1.jpg: No such file"):
        read_source(tmp_path / "mine.csv")


def test_a_folder_of_two_kinds_needs_its_kind(tmp_path):
    (write_coco(tmp_path) / "data.yaml").touch()
    with pytest.raises(InputError, match="could be coco or yolo"):
        read_source(tmp_path)


def test_inspect_counts_warns_and_draws(flexrel, tmp_path):
    noise_image(tmp_path / "a.jpg")
    rows = ["a.jpg,0,0,40,20,a red cat", "a.jpg,0,0,40,20,一只猫在沙发上睡觉", "b.jpg,0,0,40,20,a dog"]
    (tmp_path / "mine.csv").write_text("\n".join(["image,x0,y0,x1,y1,caption", *rows]))
    (found,) = json.loads(flexrel("inspect", tmp_path / "mine.csv", "--json", "--output", tmp_path).out)
    assert (found["images"], found["boxes"], found["caption_lengths"]) == (2, 1, {"3": 1, "1": 1})
    assert found["skipped"]["unreadable image"]["count"] == 1
    assert "1 of 2 sampled texts are written without spaces" in found["warnings"][0]
    assert (tmp_path / "contact_sheet.png").read_bytes().startswith(b"\x89PNG")


def test_inspect_draws_boxes_that_training_would_refuse(flexrel, tmp_path):
    path = layouts.regions_file(tmp_path / "data", layouts.random_images(tmp_path), BoxFormat("xywh", "pixels"))
    assert "--box-format xywh" in flexrel("inspect", path, "--output", tmp_path, status=1).out
    assert (tmp_path / "contact_sheet.png").exists()
    assert "Boxes: 60" in flexrel("inspect", path, "--box-format=xywh", "--output", tmp_path).out
