import json
import subprocess
import sys

import pytest

from tests.support.datasets import write_json


@pytest.fixture
def densecap(flexrel, shared, tmp_path):
    def score(predictions, *flags, status=0):
        truth = shared / "golden/densecap/ground_truth.json"
        path = write_json(tmp_path / "predictions.json", predictions)
        return flexrel("score", "densecap", "--ground-truth", truth, "--predictions", path, *flags, status=status)

    return score


def test_densecap_matches_scenic(densecap, golden):
    run = densecap(golden("densecap/predictions.json"))
    scores = json.loads(run.out)
    found = {f"mAP_{name}": value for name, value in scores["by_threshold"].items()}
    found |= {"mAP": scores["map"], "mAP_detection": scores["map_detection"], "merged_groups": scores["merged_groups"]}
    assert found == pytest.approx(golden("densecap/expected.json"), abs=1e-6)
    assert scores["intervals"]["map"][0] < scores["map"] < scores["intervals"]["map"][1] and "frame" not in run.err


def test_grits_frame_is_noticed_and_can_be_read(densecap, golden):
    images = golden("densecap/ground_truth.json")["images"]
    long_side = {image["id"]: max(image["width"], image["height"]) for image in images}
    predictions = golden("densecap/predictions.json")
    for entry in predictions:
        entry["bbox"] = [value * 720 / long_side[entry["image_id"]] for value in entry["bbox"]]
        entry["object_descriptions"] = entry.pop("caption")
    assert "GRiT's 720-pixel frame" in densecap(predictions).err
    found = json.loads(densecap(predictions, "--frame=grit").out)["map"]
    assert found == pytest.approx(golden("densecap/expected.json")["mAP"], abs=2e-3)  # some IoUs are exactly 0.5


def test_an_unknown_image_is_named(densecap):
    assert "image 404 is not" in densecap([{"image_id": 404, "bbox": [0] * 4, "caption": "", "score": 1}], status=1).err


def test_captions_match_pycocoevalcap_without_starting_jax(shared, golden):
    folder = shared / "golden/captions"
    expected = golden("captions/expected.json")
    code = "import sys; from flexrel_jax.cli.main import main; main(); assert 'jax' not in sys.modules"
    files = ["--ground-truth", folder / "references.json", "--predictions", folder / "predictions.json"]
    found = json.loads(subprocess.check_output([sys.executable, "-c", code, "score", "captions", *files]))
    wanted = [expected["METEOR"], expected["CIDEr"], expected["Bleu_4"]]
    assert [found["meteor"], found["cider"], found["bleu4"]] == pytest.approx(wanted, abs=1e-6)
