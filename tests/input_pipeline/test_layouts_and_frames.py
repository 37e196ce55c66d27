"""The same boxes read the same from every layout and box format, and are refused in any format but their own."""

import itertools
import json
import logging
import pathlib
import re

import numpy as np
import pytest

from flexrel_jax.input_pipeline.box_formats import ALL_FORMATS, BoxFormat
from flexrel_jax.input_pipeline.frame_check import StatedBoxes, WrongFrame, check_frame
from tests.support import layouts
from tests.support.datasets import read_source

CORNERS = BoxFormat("xyxy", "pixels")


@pytest.fixture(scope="module", params=[pytest.param("drawn", marks=pytest.mark.quick), "coco"])
def images(request, tmp_path_factory):
    if request.param == "drawn":
        return layouts.random_images(tmp_path_factory.mktemp("drawn"))
    root = request.getfixturevalue("shared") / "data/coco"
    listed = json.loads((root / "annotations/instances_val2017.json").read_text())["images"]
    sizes = {str(image["id"]): (image["width"], image["height"]) for image in listed}
    labelled = []
    for record in read_source(root, split="val", annotations=("instances",)):
        size = sizes[record.image_id]
        labelled.append(layouts.Labelled(pathlib.Path(record.image), size, record.boxes * (size * 2), record.texts))
    return labelled


def stated(box_format):
    return {"box_format": box_format.layout, "box_unit": box_format.unit}


@pytest.mark.parametrize("write", layouts.WRITERS)
def test_every_layout_and_format_gives_the_same_records(write, images, tmp_path):
    # The real boxes take one format in each layout, so that each format meets them.
    formats = ALL_FORMATS if len(images) < 100 else [ALL_FORMATS[layouts.WRITERS.index(write) % len(ALL_FORMATS)]]
    for number, box_format in enumerate(formats):
        source = read_source(write(tmp_path / str(number), images, box_format), **stated(box_format))
        for record, image in zip(source, images, strict=True):
            assert pathlib.Path(record.image).resolve() == image.path
            assert record.texts == tuple(image.labels)
            np.testing.assert_allclose(record.boxes, image.corners / (image.size * 2), atol=1e-6)


def test_each_wrong_format_is_refused_with_the_right_one_named(images):
    for written, read_as in itertools.product(ALL_FORMATS, repeat=2):
        sample = [StatedBoxes(np.array(image.numbers(written)), image.size) for image in images[:200]]
        if written == read_as:
            check_frame("data", sample, read_as)
            continue
        if (written, read_as) == (CORNERS, BoxFormat("xywh", "thousandths")):
            continue  # on images of about 500 pixels these two mistakes cancel, and docs/data.md says so
        with pytest.raises(WrongFrame, match=re.escape(f"box_format={written.layout},box_unit={written.unit}")):
            check_frame("data", sample, read_as)


@pytest.mark.quick
@pytest.mark.parametrize("write", layouts.WRITERS)
def test_every_reader_runs_the_check_unless_told_not_to(write, tmp_path):
    path = write(tmp_path / "data", layouts.random_images(tmp_path), BoxFormat("xywh", "thousandths"))
    with pytest.raises(WrongFrame, match=r"(?s)0 to 1000.*flexrel inspect"):
        read_source(path)
    if write is not layouts.yolo:  # where no box at all is left
        assert len(read_source(path, check_boxes=False)) > 0


@pytest.mark.quick
def test_thousandths_on_large_photographs_are_refused_although_they_fit(tmp_path):
    sample = [
        StatedBoxes(np.array(image.numbers(BoxFormat("xyxy", "thousandths"))), (4000, 3000))
        for image in layouts.random_images(tmp_path)
    ]
    with pytest.raises(WrongFrame, match="box_unit=thousandths"):
        check_frame("data", sample, CORNERS)


@pytest.mark.quick
def test_a_little_dirt_and_small_boxes_in_one_place_pass(tmp_path):
    images = layouts.random_images(tmp_path)
    check_frame("data", [StatedBoxes(image.corners * 0.5, image.size) for image in images], CORNERS)
    images[0].corners[:3] += 200
    check_frame("data", [StatedBoxes(image.corners, image.size) for image in images], CORNERS)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("coco", {"split": "val"}),
        ("coco_yolo", {}),
        ("flickr", {"split": "val"}),
        ("lvis/lvis_val.json", {"images": "coco"}),
        ("objects/train.jsonl", {}),
        ("objects/val.jsonl", {}),
        ("refcocog/val.jsonl", {}),
        ("vg", {"split": "all", "annotations": ("regions", "objects", "attributes", "relationships")}),
    ],
)
def test_real_datasets_pass_in_silence(shared, path, fields, caplog, monkeypatch):
    monkeypatch.chdir(shared / "data")
    monkeypatch.setattr(logging.getLogger("flexrel_jax"), "propagate", True)
    assert len(read_source(path, **fields)) > 0
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
