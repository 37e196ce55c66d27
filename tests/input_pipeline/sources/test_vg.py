import numpy as np
import pytest

from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.datasets import noise_image, write_coco, write_json


def read(kind, path, skips=None, **settings):
    return list(open_source(SourceConfig(kind, str(path), **settings), skips or SkipReport()))


@pytest.fixture
def vg(tmp_path):
    """The older field names, with the known dirt. Images are 80 x 40, whatever image_data.json says."""
    root = tmp_path / "vg"
    for name in ("VG_100K/1.jpg", "VG_100K_2/2.jpg", "VG_100K/3.jpg"):
        noise_image(root / name)
    image_ids = (1, 2, 3, 4)  # the last has no file
    box = {"x": 8, "y": 10, "width": 32, "height": 20}
    regions = [
        box | {"phrase": "café\nsign"},
        box | {"phrase": " "},
        box | {"x": -8, "phrase": "edge"},
        {"phrase": "x"},
    ]
    write_json(root / "region_descriptions.json", [{"id": vg_id, "regions": regions} for vg_id in image_ids])
    image_data = [{"id": vg_id, "width": 9, "height": 9, "coco_id": 5 - vg_id} for vg_id in image_ids]
    write_json(root / "image_data.json", image_data)
    write_json(root / "densecap_splits.json", {"train": [1, 2, 4], "val": [], "test": [3]})
    man = {"x": 0, "y": 0, "w": 40, "h": 20, "name": "man"}
    horse = {"x": 20, "y": 10, "w": 40, "h": 30, "object_names": ["horse"], "attributes": ["brown"]}
    write_json(root / "attributes.json", [{"image_id": 1, "attributes": [man, horse]}, {"image_id": 2}])
    riding = {"predicate": "RIDING", "subject": man, "object": horse}
    write_json(root / "relationships.json", [{"image_id": 1, "relationships": [riding]}])
    return root


@pytest.mark.quick
def test_dirt_is_clipped_or_skipped_and_counted(vg):
    skips = SkipReport()
    first, second = read("vg", vg, skips)
    assert first.texts == ("café sign", "edge")
    assert "VG_100K_2" in second.image
    np.testing.assert_allclose(first.boxes, [[0.1, 0.25, 0.5, 0.75], [0, 0.25, 0.3, 0.75]])
    assert skips.counts == {
        "image with no file": 1,
        "empty text": 2,
        "part of a box outside its image (the box is clipped)": 2,
        "annotation with a missing field": 3,
    }


@pytest.mark.quick
def test_relationships_are_anonymous_captions_on_the_union_box(vg):
    (record,) = read("vg", vg, annotations=("attributes", "relationships", "anonymous"))
    assert record.texts == ("brown horse", "man RIDING horse", "{Subject} riding {Object}")
    np.testing.assert_allclose(record.boxes[2], [0, 0, 0.75, 1])


@pytest.mark.quick
def test_each_dataset_can_drop_the_others_test_images(vg, tmp_path):
    coco = write_coco(tmp_path / "coco", "train2014")
    assert [record.image_id for record in read("coco", coco, exclude_test_of=str(vg))] == ["1", "3", "4"]
    parts = {"1.jpg": "restval", "2.jpg": "train", "4.jpg": "test"}
    images = [{"filename": name, "split": part, "sentences": [{"raw": "A cat."}]} for name, part in parts.items()]
    write_json(coco / "dataset_coco.json", {"images": images})
    train = read("coco", coco, split="karpathy_train")
    assert [(record.image_id, record.texts) for record in train] == [("1", ("dog", "A cat.")), ("2", ("dog", "A cat."))]
    assert [record.image_id for record in read("vg", vg, exclude_test_of=str(coco))] == ["2"]


def test_the_real_files(shared, flexrel, tmp_path):
    flexrel("prepare", "--kind=vg", "--path", shared / "data/vg", "--split=all", "--output", tmp_path)
    assert sum(len(record.texts) for record in read("tfds", tmp_path)) == 1023
    everything = ("objects", "attributes", "relationships", "anonymous")
    assert "{Subject} wears {Object}" in read("vg", shared / "data/vg", split="all", annotations=everything)[0].texts
    with pytest.raises(InputError, match="split=all"):
        read("vg", shared / "data/vg")
