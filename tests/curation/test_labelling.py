import json

import numpy as np
import pytest
from pycocotools.coco import COCO

import flexrel_jax
from flexrel_jax.inference.datasets import open_for_boxes
from tests.support.commands import read_lines
from tests.support.datasets import noise_image, read_source, write_json

BOX = [10, 20, 60, 70]
TRIANGLE = [10, 20, 60, 20, 10, 70]


@pytest.fixture
def label(flexrel, model, trained_run, scenes, monkeypatch):
    """Labels six images. The second is missing, and the third has two bad boxes."""
    monkeypatch.setattr("flexrel_jax.api.load", lambda _: model)
    regions = [{"box": BOX}, {"box": BOX, "caption": "cat", "style": "label"}, {"mask": TRIANGLE}]
    lines = [{"image": f"{number:02d}.png", "regions": regions} for number in range(6)]
    lines[1]["image"] = "gone.png"
    lines[2]["regions"] = [{"box": [1, 2, 3]}, {"box": [50, 50, 10, 10]}, *regions]
    (scenes / "boxes.jsonl").write_text("\n".join(map(json.dumps, lines)))

    def run(output, *flags, status=0):
        source = ["--regions", scenes / "boxes.jsonl", "--length=1,4"]
        return flexrel("caption", trained_run, *source, "--output", output, *flags, status=status)

    return run


def test_each_distinct_box_is_captioned_and_each_bad_one_is_named(label, model, scenes, tmp_path):
    run = label(output := tmp_path / "out.jsonl")
    for item in ("gone.png", "image 02.png, region 0", "image 02.png, region 1"):
        assert item in run.err
    lines = read_lines(output)
    streamed = list(model.caption_dataset(scenes / "boxes.jsonl", length=[1, 4]))
    assert [line["image_id"] for line in lines] == [record.image_id for record, _ in streamed]
    assert len(lines) == 5
    for line, (_, captions) in zip(lines, streamed, strict=True):
        expected = [caption.caption for caption in model.caption(line["image"], [BOX, TRIANGLE], length=[1, 4])]
        assert [region["caption"] for region in line["regions"]] == [one.caption for one in captions] == expected
        assert [region.get("label") for region in line["regions"]] == ["cat", "cat", None, None]
    assert [mask is not None for mask in read_source(output)[0].masks] == [False, False, True, True]


def test_a_run_that_was_cut_anywhere_and_shards_give_the_same_file(label, tmp_path):
    label(output := tmp_path / "out.jsonl")
    whole = output.read_bytes()
    first_line = whole.index(b"\n")
    for kept in (0, first_line, first_line + 1, len(whole) // 2, len(whole)):
        output.write_bytes(whole[:kept])
        label(output)
        assert output.read_bytes() == whole
    for number in range(2):
        label(tmp_path / f"{number}.jsonl", f"--shard={number}/2")
    assert (tmp_path / "0.jsonl").read_bytes() + (tmp_path / "1.jsonl").read_bytes() == whole

    assert "was begun with exact=False" in label(output, "--exact", status=1).err
    (tmp_path / "mine.jsonl").write_text("corrections")
    assert "exists" in label(tmp_path / "mine.jsonl", status=1).err
    assert output.read_bytes() == whole


def test_cocos_own_reader_and_ours_take_the_coco_output(label, scenes, tmp_path):
    label(output := tmp_path / "out.json")
    coco = COCO(output)
    assert [image["file_name"] for image in coco.imgs.values()] == [f"0{number}.png" for number in (0, 2, 3, 4, 5)]
    annotations = coco.imgToAnns[1]
    assert [coco.cats[entry["category_id"]]["name"] for entry in annotations] == ["cat", "cat", "object", "object"]
    assert annotations[0]["bbox"] == [10, 20, 50, 50]
    assert annotations[2]["segmentation"] == [TRIANGLE]
    captions = read_source(output, images=str(scenes))[0].of_style(flexrel_jax.Style.CAPTION)
    assert list(captions.texts) == [entry["caption"] for entry in annotations]


def test_images_that_are_no_files_are_written_beside_the_output(flexrel, trained_run, tmp_path):
    flexrel("caption", trained_run, "--kind=scenes", "--max-images=2", "--length=1,4", "--output", tmp_path / "a.jsonl")
    assert [record.image for record in read_source(tmp_path / "a.jsonl")] == sorted(
        map(str, tmp_path.glob("a-images/*"))
    )


@pytest.mark.quick
@pytest.mark.parametrize("name", ["boxes.csv", "boxes.json", "labels/1.txt"])
def test_boxes_need_no_text(tmp_path, name):
    noise_image(tmp_path / "images/1.png")
    images = [{"id": 1, "file_name": "1.png", "width": 80, "height": 40}]
    path = write_json(tmp_path / name, {"images": images, "annotations": [{"image_id": 1, "bbox": [8, 10, 32, 20]}]})
    if name == "boxes.csv":
        path.write_text("image,x0,y0,x1,y1\n1.png,8,10,40,30\n")
    elif name == "labels/1.txt":
        path.write_text("3 0.3 0.5 0.4 0.5\n")
        path = tmp_path
    (record,) = open_for_boxes(path, flexrel_jax.SkipReport())
    np.testing.assert_allclose(record.boxes, [[0.1, 0.25, 0.5, 0.75]], atol=1e-6)
