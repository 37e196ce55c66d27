import json
import re

import numpy as np

from flexrel_jax.evaluation.tasks.length_compliance import LengthCompliance
from tests.support.datasets import noise_image
from tests.support.owl import save_random


def test_the_slow_tasks_run_on_their_first_images(evaluate, saved_predictions, tiny_owl, tmp_path):
    save_random(tmp_path / "clip", "clip")
    models = [f"--config.eval.detector={tiny_owl}", f"--config.eval.text_tower={tmp_path / 'clip'}"]
    tasks = "region_classification_sampled,open_ended_detection"
    outcome = evaluate(*models, "--config.eval.slow_task_images=3", tasks=tasks)
    assert [task["images"] for task in outcome.details["tasks"].values()] == [3, 3]
    assert {"recall", "recall_describe_then_localize"} <= outcome.results["open_ended_detection"].keys()
    assert (outcome.folder / "open_ended_detection.png").exists()

    # Each box has 20 samples at each length from 1 to 4, which are not all one text.
    for prediction in saved_predictions("region_classification_sampled"):
        words = np.char.count(prediction["evidence"], " ") + 1
        assert np.mean(words == np.repeat([1, 2, 3, 4], 20)) > 0.8
        assert max(len(set(samples)) for samples in prediction["evidence"]) > 4


def test_saved_predictions_are_reused_only_for_the_same_checkpoint_and_images(evaluate, monkeypatch, tmp_path):
    lines = [{"image": f"<b>{i}.png", "regions": [{"box": [0, 0, 9, 9], "caption": "x"}]} for i in range(8)]
    (tmp_path / "regions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    for number, line in enumerate(lines):
        noise_image(tmp_path / line["image"], number)
    data = ["--config.data.eval.kind=regions", f"--config.data.eval.path={tmp_path / 'regions.jsonl'}"]
    calls = []
    predict = LengthCompliance.predict

    def killed_in_the_second_batch(*arguments):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return predict(*arguments)

    monkeypatch.setattr("flexrel_jax.evaluation.saved_predictions._SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(LengthCompliance, "predict", killed_in_the_second_batch)
    evaluate(*data, tasks="length_compliance", status=130)
    assert "predictions of 4 images" in evaluate(*data, tasks="length_compliance").err
    assert "predictions of 8 images" in evaluate(*data, tasks="length_compliance").err
    noise_image(tmp_path / lines[0]["image"], 99)
    assert "predictions of 4 images" in evaluate(*data, tasks="length_compliance").err
    assert "Reused" not in evaluate(*data, "--step=150", tasks="length_compliance").err

    page = (tmp_path / "eval/report.html").read_text()
    assert page.count(".png") == len(re.findall(r"&lt;b&gt;\d.png", page)) > 0
    assert "supervised</span>" not in page
