import json
import re

import numpy as np
import pytest
from etils import epath

from flexrel_jax.evaluation.analogies import read_manifest, run_benchmark
from flexrel_jax.evaluation.metrics.retrieval import unit
from flexrel_jax.evaluation.tasks.retrieval_baselines import tune_projection
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.commands import QUICKSTART
from tests.support.datasets import write_json


def test_baselines_distractors_and_the_preference_study(flexrel, trained_run, scenes, tmp_path):
    oracle = {f"val-{i}": np.eye(7)[i % 6].tolist() for i in range(24)} | {
        p.name: [0] * 6 + [1] for p in scenes.iterdir()
    }
    settings = [
        *("data.eval.max_images=24", "data.distractors.kind=images", f"data.distractors.path={scenes}"),
        *("eval.tasks=relational_retrieval", "eval.retrieval.baselines=random,generated_caption"),
        f"eval.retrieval.embedding_files={write_json(tmp_path / 'oracle.json', oracle)}",
        "eval.retrieval.study_against=random",
    ]
    flexrel("eval", *QUICKSTART, *(f"--config.{s}" for s in settings), "--model", trained_run, "--output", tmp_path)
    scores = json.loads((tmp_path / "results.json").read_text())["relational_retrieval"]
    assert scores["map_oracle"] == scores["recall_at_1_oracle"] == 1 and scores["map_random"] < 0.3
    assert scores["caption_similarity_generated_caption"] > scores["caption_similarity_random"] + 0.15
    assert scores["gain_over_random"] == pytest.approx(
        scores["caption_similarity"] - scores["caption_similarity_random"]
    )

    (key_path,) = tmp_path.glob("preference_key_*.json")
    key, page = (
        json.loads(key_path.read_text()),
        re.sub(r'"data:[^"]*"', "", (tmp_path / "preference_study.html").read_text()),
    )
    assert set(key["ours"]) == {"A", "B"} and "random" not in page and "flexrel" not in page.lower()
    votes = {0: key["ours"][0], 1: key["ours"][1], 2: "AB"[key["ours"][2] == "A"], 3: "same"}
    path = write_json(tmp_path / "votes/1.json", {"study": key["study"], "votes": votes})
    tally = json.loads(flexrel("score", "votes", "--ground-truth", key_path, "--predictions", path.parent).out)
    assert (tally["prefer_ours"], tally["prefer_baseline"], tally["no_preference"]) == (0.5, 0.25, 0.25)


def test_the_same_relation_beats_the_same_look(flexrel, trained_run, tmp_path):
    settings = [
        "--config.data.eval.split=triplets",
        "--config.data.eval.max_images=90",
        "--config.eval.tasks=relational_preference",
    ]
    flexrel("eval", *QUICKSTART, *settings, "--model", trained_run, "--output", tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())["relational_preference"]["prefers_relation"] > 0.8


def test_tuning_finds_each_images_text():
    rng, labels = np.random.default_rng(0), np.arange(80) % 4
    texts, images = unit(rng.normal(size=(4, 8))), unit(rng.normal(size=(4, 16))[labels] + rng.normal(0, 0.3, (80, 16)))
    assert ((images @ tune_projection(images, texts[labels], labels) @ texts.T).argmax(axis=1) == labels).all()


def test_analogies_flag_a_copy_and_keep_text_out_of_formulas(model, scenes):
    rows = [
        "input,instruction,output,generator",
        "00.png,=1+1,00.png,lazy",
        "00.png,x,06.png,good",
        "00.png,x,no.png,good",
    ]
    (manifest := epath.Path(scenes / "manifest.csv")).write_text("\n".join(rows))
    measures = {"relational": lambda pair: float(np.dot(*model.embed(pair))), "appearance": lambda pair: 0.5}
    summary = run_benchmark(
        read_manifest(manifest, SkipReport()), manifest.parent, measures, manifest.parent, SkipReport()
    )
    assert [(own["pairs"], own["copies"]) for own in summary.values()] == [(1, 1), (1, 0)]
    assert summary["lazy"]["relational"]["mean"] == pytest.approx(1, abs=1e-5)
    assert ",'=1+1," in (scenes / "pairs.csv").read_text()
