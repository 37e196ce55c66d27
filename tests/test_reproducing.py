"""Runs the Visual Genome recipe of docs/reproducing.md, as it is written there, at toy size."""

import json
import pathlib

from tests.support.commands import commands_in
from tests.support.datasets import write_coco
from tests.support.mirror import files_under, mirror, zipped

PAGE = pathlib.Path(__file__).parents[1] / "docs/reproducing.md"
TOY_RUN = {"total_steps": 2, "batch_size": 2, "microbatches": 1, "model.image_size": 28, "encoder_weights": ""}
TOY_RUN |= {"eval.loss_images": 0}
TOY_MODEL = {"model.encoder.variant": "mu/14", "model.vocab_size": 512, "tokenizer": "", "eval.tasks": "()"}
TOY_MODEL |= {"model.decoder.width": 32, "model.decoder.depth": 1, "model.decoder.heads": 2, "model.decoder.mlp": 64}
TOY_MODEL |= {"relational.text_model": "hashed_words_stand_in"}


def small_sets(vg, coco):
    """The files that a mirror holds, under their published names."""
    for split in ("train2017", "val2017"):
        write_coco(coco, split)
    images = files_under(vg, "VG_100K/*.jpg")
    labels = ("image_data", "region_descriptions", "objects", "attributes", "relationships")
    return {
        "annotations_trainval2017.zip": zipped(files_under(coco, "annotations/*")),
        **{f"{split}.zip": zipped(files_under(coco, f"{split}/*")) for split in ("train2017", "val2017")},
        **{f"{name}.json.zip": zipped(files_under(vg, f"{name}.json")) for name in labels},
        "images2.zip": zipped({"VG_100K_2/5.jpg": images.pop("VG_100K/5.jpg")}),
        "images.zip": zipped(images),
        "densecap_splits.json": json.dumps({"train": [1, 2, 4], "val": [], "test": [5]}).encode(),
    }


def flags(settings):
    return [f"--config.{key}={value}" for key, value in settings.items()]


def test_from_no_data_to_a_dense_captioning_score(flexrel, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # so that no Java is found there
    section = PAGE.read_text().partition("## Dense captioning on Visual Genome")[2].partition("\n## ")[0]
    with mirror(small_sets(shared / "data/vg", tmp_path / "stock")) as server:
        download = ["--mirror", server.url]
        additions = [download, download, flags(TOY_RUN | TOY_MODEL), flags(TOY_RUN), []]
        for (_, *arguments), added in zip(commands_in(section), additions, strict=True):
            printed = flexrel(*arguments, *added)

    assert "dense_captioning (test, 1 images)" in printed.out
    scores = json.loads((tmp_path / "runs/vg/eval/results.json").read_text())["dense_captioning"]
    assert scores["map_detection"] > 0.99  # the boxes are the ground truth's
    assert 0 <= scores["map"] < 0.5
