import csv

from tests.support.commands import TINY

CONFIG = """
import flexrel_jax

def get_config():
    config = flexrel_jax.load_config("quickstart")
    config.eval.tasks = ("length_compliance",)
    return config

def sweep(add):
    add(optimizer={"learning_rate": 1e30})
    add(optimizer={"learning_rate": 1e-3})
"""


def test_a_sweep_passes_a_failed_run_and_skips_a_finished_one(flexrel, tmp_path):
    (tmp_path / "config.py").write_text(CONFIG)
    command = ["sweep", *TINY[2:], "--config", tmp_path / "config.py", "--config.total_steps=3", "--workdir", tmp_path]
    assert flexrel(*command, "--list").out.count("not started") == 2
    assert "optimizer.learning_rate" in flexrel(*command, status=1).out
    rows = list(csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines()))
    assert [row["status"] for row in rows] == ["failed", "finished"]
    assert rows[1]["step"] == "3" and 0 <= float(rows[1]["length_compliance.exact"]) <= 1
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert "Run 1 is finished" in flexrel(*command, "--index=1").err
