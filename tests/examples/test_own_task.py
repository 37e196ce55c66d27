import json
import pathlib
import shutil

import numpy as np
import pytest

import flexrel_jax
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.scenes import DrawnScenes
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.commands import NO_EVAL, run_flexrel

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples/own_task.py"


def test_the_task_runs_alone_after_training_outside_the_checkout(trained_run, tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    shutil.copytree(trained_run, tmp_path / "run", ignore=shutil.ignore_patterns("eval"))
    # The run is at its last step already, so `train` has only its evaluation left to do.
    settings = ["--config.total_steps=300", "--config.data.eval.max_images=12", NO_EVAL]
    out = run_flexrel("train", "--config", "own_task.py", *settings, "--workdir", "run", cwd=tmp_path)

    model = flexrel_jax.load(trained_run)
    right = []
    for record in DrawnScenes(SourceConfig(split="val", max_images=12), SkipReport()):
        image = open_image(record)
        for box, text in zip(record.boxes, record.texts, strict=True):
            if len(text.split()) == 2:
                (caption,) = model.caption(image, box * (image.size * 2), length=2)
                right.append(text.split()[0] in caption.caption.split())

    folder = tmp_path / "run/eval"
    results = json.loads((folder / "results.json").read_text())
    assert results == {"true_colour": {"accuracy": pytest.approx(np.mean(right))}}
    assert any(right)
    details = json.loads((folder / "details.json").read_text())["tasks"]["true_colour"]
    accuracy = details["scores"]["accuracy"]
    assert details["images"] == 12 and accuracy["low"] <= accuracy["value"] <= accuracy["high"]
    assert "true_colour" in out and "<h2>true_colour" in (folder / "report.html").read_text()
