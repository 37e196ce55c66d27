import json
import re

import numpy as np
import pytest

from tests.support.commands import QUICKSTART
from tests.support.datasets import write_json


def test_baselines_distractors_and_the_preference_study(flexrel, trained_run, scenes, tmp_path):
    oracle = {f"val-{i}": np.eye(7)[i % 6].tolist() for i in range(24)}
    oracle |= {path.name: [0] * 6 + [1] for path in scenes.iterdir()}
    settings = [
        *("data.eval.max_images=24", "data.distractors.kind=images", f"data.distractors.path={scenes}"),
        *("eval.tasks=relational_retrieval", "eval.retrieval.baselines=random,generated_caption"),
        f"eval.retrieval.embedding_files={write_json(tmp_path / 'oracle.json', oracle)}",
        "eval.retrieval.study_against=random",
    ]
    flags = [f"--config.{setting}" for setting in settings]
    flexrel("eval", *QUICKSTART, *flags, "--model", trained_run, "--output", tmp_path)
    scores = json.loads((tmp_path / "results.json").read_text())["relational_retrieval"]
    assert scores["map_oracle"] == scores["recall_at_1_oracle"] == 1 and scores["map_random"] < 0.3
    assert scores["caption_similarity_generated_caption"] > scores["caption_similarity_random"] + 0.15
    assert scores["gain_over_random"] == pytest.approx(
        scores["caption_similarity"] - scores["caption_similarity_random"]
    )

    (key_path,) = tmp_path.glob("preference_key_*.json")
    key = json.loads(key_path.read_text())
    page = re.sub(r'"data:[^"]*"', "", (tmp_path / "preference_study.html").read_text())
    assert set(key["ours"]) == {"A", "B"} and "random" not in page and "flexrel" not in page.lower()
    other_side = {"A": "B", "B": "A"}
    votes = {0: key["ours"][0], 1: key["ours"][1], 2: other_side[key["ours"][2]], 3: "same"}
    path = write_json(tmp_path / "votes/1.json", {"study": key["study"], "votes": votes})
    tally = json.loads(flexrel("score", "votes", "--ground-truth", key_path, "--predictions", path.parent).out)
    assert (tally["prefer_ours"], tally["prefer_baseline"], tally["no_preference"]) == (0.5, 0.25, 0.25)
