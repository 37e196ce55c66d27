import json
import re

import numpy as np
import pytest

from flexrel_jax.evaluation.tasks.length_compliance import LengthCompliance
from flexrel_jax.evaluation.tasks.open_ended_detection import best_similarity
from flexrel_jax.input_pipeline.records import Record
from tests.support.commands import QUICKSTART
from tests.support.datasets import noise_image, write_json
from tests.support.models import EMBEDDER, SCENES
from tests.support.owl import save_random


@pytest.fixture
def evaluate(flexrel, trained_run, tmp_path):
    def run(*flags, tasks, images=8, status=0):
        settings = [f"--config.eval.tasks={tasks}", f"--config.data.eval.max_images={images}", *flags]
        output = tmp_path / "eval"
        command = ["eval", *QUICKSTART, "--config.eval.images_per_device=4", *settings, "--output", output]
        err = flexrel(*command, "--model", trained_run, status=status).err
        return (json.loads((output / "results.json").read_text()) if status == 0 else None), err

    return run


def test_captioning_tasks_and_their_report(evaluate, java, flexrel, tmp_path):
    results, _ = evaluate(tasks="dense_captioning,region_captioning")
    assert results["dense_captioning"]["map_detection"] == 1 and results["dense_captioning"]["map"] > 0.2
    details = json.loads((tmp_path / "eval/details.json").read_text())
    meteor = details["tasks"]["region_captioning"]["scores"]["meteor"]
    assert 0.1 < meteor["low"] <= meteor["value"] <= meteor["high"] and details["supervised"]
    assert "Published (not measured here)" in (tmp_path / "eval/report.html").read_text()

    # Its own boxes, given back in GRiT's frame, are the same boxes.
    entries = json.loads((tmp_path / "eval/dense_captioning.json").read_text())
    scaled = [entry | {"bbox": [value * 720 / 96 for value in entry["bbox"]]} for entry in entries]
    from_file = f"--config.eval.dense_captioning.boxes={write_json(tmp_path / 'boxes.json', scaled)}"
    assert "another frame" in evaluate(from_file, tasks="dense_captioning")[1]
    results, _ = evaluate(from_file, "--config.eval.dense_captioning.frame=grit", tasks="dense_captioning")
    assert results["dense_captioning"]["map_detection"] == 1


def test_the_slow_tasks_run_on_their_first_images(evaluate, tiny_owl, tmp_path):
    save_random(tmp_path / "clip", "clip")
    models = [f"--config.eval.detector={tiny_owl}", f"--config.eval.text_tower={tmp_path / 'clip'}"]
    tasks = "region_classification_sampled,open_ended_detection"
    results, _ = evaluate(*models, "--config.eval.slow_task_images=3", tasks=tasks)
    details = json.loads((tmp_path / "eval/details.json").read_text())
    assert [task["images"] for task in details["tasks"].values()] == [3, 3]
    assert {"recall", "recall_describe_then_localize"} <= results["open_ended_detection"].keys()
    assert (tmp_path / "eval/open_ended_detection.png").exists()


def test_a_region_is_found_only_by_a_box_that_overlaps_it():
    truth = Record("1", "", np.array([[0, 0, 1, 0.5]]), ("red circle",), SCENES[0].styles[1:2])
    best = best_similarity(truth, np.array([[0, 0, 0.55, 0.5], [0, 0.5, 1, 1]]), ["red circle"] * 2, EMBEDDER)
    np.testing.assert_allclose(best, [[1] * 5 + [-1] * 4], atol=1e-6)


def test_saved_predictions_are_reused_only_for_the_same_checkpoint_and_images(evaluate, monkeypatch, tmp_path):
    lines = [{"image": f"<b>{i}.png", "regions": [{"box": [0, 0, 9, 9], "caption": "x"}]} for i in range(8)]
    (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, lines)))
    for number, line in enumerate(lines):
        noise_image(tmp_path / line["image"], number)
    data = ["--config.data.eval.kind=regions", f"--config.data.eval.path={tmp_path / 'mine.jsonl'}"]
    calls, predict = [], LengthCompliance.predict

    def killed_in_the_second_batch(*arguments):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return predict(*arguments)

    monkeypatch.setattr("flexrel_jax.evaluation.saved_predictions._SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(LengthCompliance, "predict", killed_in_the_second_batch)
    evaluate(*data, tasks="length_compliance", status=130)
    assert "predictions of 4 images" in evaluate(*data, tasks="length_compliance")[1]
    assert "predictions of 8 images" in evaluate(*data, tasks="length_compliance")[1]
    noise_image(tmp_path / lines[0]["image"], 99)
    assert "predictions of 4 images" in evaluate(*data, tasks="length_compliance")[1]
    assert "Reused" not in evaluate(*data, "--step=150", tasks="length_compliance")[1]

    page = (tmp_path / "eval/report.html").read_text()
    assert page.count(".png") == len(re.findall(r"&lt;b&gt;\d.png", page)) > 0
    assert "supervised</span>" not in page
