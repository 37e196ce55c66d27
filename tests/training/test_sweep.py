import csv
import json

import pytest

from flexrel_jax.input_pipeline.support.files import as_path, write_json
from flexrel_jax.training.sweep import list_runs
from flexrel_jax.training.sweep_table import write_table
from tests.support.commands import TINY, losses, read_lines

CONFIG = """
import flexrel_jax

def get_config():
    config = flexrel_jax.load_config("quickstart")
    config.eval_steps = 2
    return config

def sweep(add):
    add(optimizer={"learning_rate": 1e30})
    add(optimizer={"learning_rate": 1e-3})
"""


def read_table(folder):
    return list(csv.DictReader((folder / "sweep.csv").read_text().splitlines()))


def test_a_sweep_passes_a_failed_run_and_skips_a_finished_one(flexrel, tmp_path):
    (tmp_path / "config.py").write_text(CONFIG)
    command = ["sweep", *TINY[2:], "--config", tmp_path / "config.py", "--config.total_steps=3", "--workdir", tmp_path]
    command += ["--config.eval.tasks=length_compliance", "--config.eval.loss_images=8"]
    assert flexrel(*command, "--list").out.count("not started") == 2
    assert "optimizer.learning_rate" in flexrel(*command, status=1).out

    failed, finished = read_table(tmp_path)
    assert failed["status"] == "failed"
    assert failed["length_compliance.exact"] == ""
    workdir = tmp_path / finished["workdir"]
    results = json.loads((workdir / "eval/results.json").read_text())
    assert finished["status"] == "finished"
    assert finished["step"] == "3"
    assert float(finished["loss"]) == losses(workdir)[-1]
    for metric, score in results["length_compliance"].items():
        assert float(finished[f"length_compliance.{metric}"]) == score
    _, mid_run, last = read_lines(workdir / "metrics.jsonl")
    assert float(finished["length_compliance.exact@2"]) == mid_run["length_compliance.exact"]
    assert float(finished["held_out.loss@2"]) == mid_run["held_out.loss"] > last["held_out.loss"]
    assert finished["best_step"] == "3"
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert "Run 1 is finished" in flexrel(*command, "--index=1").err


@pytest.mark.quick
def test_each_row_has_its_runs_scores_for_as_long_as_the_config_is_the_same(tmp_path):
    folder = as_path(tmp_path)
    runs = list_runs("quickstart", {}, folder)
    for run, exact, status in zip(runs, [0.25, 0.5, 0.75], ["finished", "failed", "finished"], strict=False):
        write_json(run.workdir.evaluation / "results.json", {"length_compliance": {"exact": exact}})
        run.write_outcome(status)

    write_table(runs, folder)
    rows = read_table(tmp_path)
    assert [row["status"] for row in rows] == ["finished", "failed", "finished", "not started"]
    assert [row["length_compliance.exact"] for row in rows] == ["0.25", "", "0.75", ""]
    assert [row["model.box_token"] for row in rows] == ["pooled", "pooled", "linear", "linear"]

    with_another_option = list_runs("quickstart", {"data.eval.options.size": "3"}, folder)
    assert [run.scores() for run in with_another_option] == [{}] * 4
