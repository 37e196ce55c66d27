import json

from tests.support.commands import QUICKSTART


def test_the_same_relation_beats_the_same_look(flexrel, trained_run, tmp_path):
    settings = [
        "--config.data.eval.split=triplets",
        "--config.data.eval.max_images=90",
        "--config.eval.tasks=relational_preference",
    ]
    flexrel("eval", *QUICKSTART, *settings, "--model", trained_run, "--output", tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())["relational_preference"]["prefers_relation"] > 0.8
