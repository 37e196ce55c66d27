import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from flexrel_jax.evaluation.metrics.captions import caption_metrics
from flexrel_jax.evaluation.metrics.densecap import merge
from flexrel_jax.evaluation.metrics.java_tools import ptb_tokenize, sentence_meteor
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.datasets import write_json

pytestmark = pytest.mark.usefixtures("java")


@pytest.fixture
def golden(shared):
    return lambda name: json.loads((shared / "golden" / name).read_text())


@pytest.fixture
def densecap(flexrel, shared, tmp_path):
    def score(predictions, *flags, status=0):
        files = shared / "golden/densecap/ground_truth.json", write_json(tmp_path / "mine.json", predictions)
        return flexrel(
            "score", "densecap", "--ground-truth", files[0], "--predictions", files[1], *flags, status=status
        )

    return score


def test_densecap_matches_scenic(densecap, golden):
    run = densecap(golden("densecap/predictions.json"))
    scores = json.loads(run.out)
    found = {f"mAP_{name}": value for name, value in scores["by_threshold"].items()}
    found |= {"mAP": scores["map"], "mAP_detection": scores["map_detection"], "merged_groups": scores["merged_groups"]}
    assert found == pytest.approx(golden("densecap/expected.json"), abs=1e-6)
    assert scores["intervals"]["map"][0] < scores["map"] < scores["intervals"]["map"][1] and "frame" not in run.err


def test_grits_frame_is_noticed_and_can_be_read(densecap, golden):
    long_side = {i["id"]: max(i["width"], i["height"]) for i in golden("densecap/ground_truth.json")["images"]}
    predictions = golden("densecap/predictions.json")
    for entry in predictions:
        entry["bbox"] = [value * 720 / long_side[entry["image_id"]] for value in entry["bbox"]]
        entry["object_descriptions"] = entry.pop("caption")
    assert "GRiT's 720-pixel frame" in densecap(predictions).err
    found = json.loads(densecap(predictions, "--frame=grit").out)["map"]
    assert found == pytest.approx(golden("densecap/expected.json")["mAP"], abs=2e-3)  # some IoUs are exactly 0.5


def test_an_unknown_image_is_named(densecap):
    assert "image 404 is not" in densecap([{"image_id": 404, "bbox": [0] * 4, "caption": "", "score": 1}], status=1).err


def test_sentence_meteor_matches_the_jar(golden):
    pairs = golden("densecap/meteor_pairs.json")
    found = sentence_meteor([(pair["candidate"], tuple(pair["references"])) for pair in pairs])
    np.testing.assert_allclose(found, [pair["meteor"] for pair in pairs], atol=1e-9)


def test_captions_match_pycocoevalcap_without_starting_jax(shared, golden):
    folder, expected = shared / "golden/captions", golden("captions/expected.json")
    code = "import sys; from flexrel_jax.cli.main import main; main(); assert 'jax' not in sys.modules"
    files = ["--ground-truth", folder / "references.json", "--predictions", folder / "predictions.json"]
    found = json.loads(subprocess.check_output([sys.executable, "-c", code, "score", "captions", *files]))
    wanted = [expected["METEOR"], expected["CIDEr"], expected["Bleu_4"]]
    assert [found["meteor"], found["cider"], found["bleu4"]] == pytest.approx(wanted, abs=1e-6)


def test_odd_text_leaves_later_captions_in_step():
    odd = ["a\ndog\r\u2028", "a ||| dog", "café", "<b a", "href>x</b>", "", "|||", "\ud800\0"]
    _, meteors = caption_metrics([*odd, "a red car"], [[text] for text in [*odd, "a red car"]], range(9))
    assert meteors[[0, 1, 2, 8]].tolist() == [1, 1, 1, 1] and meteors[5] == 0


def test_without_java_the_message_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(InputError, match="needs Java"):
        ptb_tokenize(["dog"])


def test_ground_truth_is_cleaned_before_merging():
    boxes, skips = np.array([[0, 0, 9, 9]] * 3 + [[0, 0, 0, 9]]), SkipReport()
    assert merge("1", boxes, ["Red T-shirt.", "word " * 16, "?", "flat"], skips).references == [("red tshirt",)]
    assert skips.counts.total() == 3
