import json

from tests.support.datasets import write_json


def test_captioning_tasks_and_their_report(evaluate, tmp_path):
    outcome = evaluate(tasks="dense_captioning,region_captioning")
    results = outcome.results
    assert results["dense_captioning"]["map_detection"] == 1 and results["dense_captioning"]["map"] > 0.2
    details = outcome.details
    meteor = details["tasks"]["region_captioning"]["scores"]["meteor"]
    assert 0.1 < meteor["low"] <= meteor["value"] <= meteor["high"] and details["supervised"]
    assert "Published (not measured here)" in (tmp_path / "eval/report.html").read_text()

    # Its own boxes, given back in GRiT's frame, are the same boxes.
    entries = json.loads((tmp_path / "eval/dense_captioning.json").read_text())
    scaled = [entry | {"bbox": [value * 720 / 96 for value in entry["bbox"]]} for entry in entries]
    from_file = f"--config.eval.dense_captioning.boxes={write_json(tmp_path / 'boxes.json', scaled)}"
    assert "another frame" in evaluate(from_file, tasks="dense_captioning").err
    results = evaluate(from_file, "--config.eval.dense_captioning.frame=grit", tasks="dense_captioning").results
    assert results["dense_captioning"]["map_detection"] == 1
