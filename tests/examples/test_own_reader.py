import json
import pathlib
import shutil
import sys

import numpy as np
import pytest

from flexrel_jax import SkipReport, SourceConfig, Style
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from tests.support.commands import losses, run_flexrel
from tests.support.datasets import noise_image

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples/own_reader.py"
BOXES = [[0.1, 0.25, 0.5, 0.75], [0.5, 0, 1, 0.5]]  # the dog, and the teddy bear after clipping


@pytest.fixture
def data_dir(tmp_path):
    """Each split has three 80 x 40 images with objects, and a fourth with no file of objects."""
    for split in ("train", "val"):
        for number in range(4):
            noise_image(tmp_path / f"data/{split}/{number}.jpg", seed=number)
        for number in range(3):
            objects = "8 10 40 30 dog\n\n40 0 100 20 teddy bear\n0 0 2 2 flea\n"
            (tmp_path / f"data/{split}/{number}.txt").write_text(objects)
    return tmp_path / "data"


@pytest.mark.quick
def test_the_records_hold_what_the_files_say(data_dir, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    skips = SkipReport()
    source = open_source(SourceConfig("examples.own_reader.read", str(data_dir), options={"min_side": 4}), skips)
    assert [record.image_id for record in source] == ["0", "1", "2"]
    assert source.class_names == ("dog", "teddy bear")
    assert skips.counts == {"image with a missing or faulty file": 1, "box under min_side": 3}
    record = source[1]
    assert record.image == str(data_dir / "train/1.jpg")
    assert record.texts == ("dog", "teddy bear")
    assert record.styles.tolist() == [Style.LABEL, Style.LABEL]
    np.testing.assert_allclose(record.boxes, BOXES)


def test_it_trains_and_evaluates_outside_the_checkout(data_dir, tmp_path):
    (tmp_path / "project").mkdir()
    config = shutil.copy(EXAMPLE, tmp_path / "project")
    settings = {
        "total_steps": 3,
        "log_steps": 1,
        "batch_size": 2,
        "optimizer.warmup_steps": 1,
        "model.image_size": 16,
        "model.encoder.depth": 1,
        "model.decoder.depth": 1,
        "eval.images_per_device": 3,
    }
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    run_flexrel("train", "--config", f"{config}:data_dir={data_dir}", *flags, "--workdir=run", cwd=tmp_path)

    first_loss, _, last_loss = losses(tmp_path / "run")
    assert last_loss < first_loss
    skipped = json.loads((tmp_path / "run/skipped.json").read_text())
    assert skipped["box under min_side"]["count"] == 3

    (saved,) = tmp_path.glob("run/eval/predictions/region_classification-*/*.json")
    predictions = list(json.loads(saved.read_text())["predictions"].values())
    assert [prediction["labels"] for prediction in predictions] == [[0, 1]] * 3
    np.testing.assert_allclose(predictions[0]["boxes"], BOXES)
    guesses = np.argmax([prediction["evidence"] for prediction in predictions], axis=-1)
    results = json.loads((tmp_path / "run/eval/results.json").read_text())
    assert results["region_classification"]["top1"] == pytest.approx(np.mean(guesses == [0, 1]))
