import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import flexrel_jax
from flexrel_jax.evaluation.evaluator import Evaluator
from flexrel_jax.storage.best_checkpoint import best_step
from flexrel_jax.storage.checkpoints import saved_steps
from flexrel_jax.storage.workdir import Workdir
from tests.support.commands import TINY, read_lines


@pytest.fixture
def scripted_scores(monkeypatch):
    """Replaces each evaluation's `exact` by the score of its step. None stands for a kill."""
    by_step = {}
    evaluate = Evaluator.__call__

    def scripted(evaluator, saved):
        if by_step[saved.step] is None:
            raise KeyboardInterrupt
        return evaluate(evaluator, saved) | {"length_compliance": {"exact": by_step[saved.step]}}

    monkeypatch.setattr(Evaluator, "__call__", scripted)
    return by_step


def test_a_score_that_peaks_early_keeps_its_step_through_a_kill(flexrel, scripted_scores, tmp_path):
    run = tmp_path / "run"
    settings = {"total_steps": 8, "eval_steps": 2, "log_steps": 8, "keep_checkpoints": 1, "eval.loss_images": 8}
    settings |= {"eval.tasks": "length_compliance", "keep_best": "length_compliance.exact"}
    scripted_scores |= {2: 0.5, 4: None, 6: 0.7, 8: 0.1}
    flexrel(
        "train", *TINY, *(f"--config.{key}={value}" for key, value in settings.items()), "--workdir", run, status=130
    )
    scripted_scores[4] = 0.9
    assert "Step 4 has the best" in flexrel("train", "--workdir", run).out

    logged = read_lines(run / "metrics.jsonl")
    assert {line["step"]: line["length_compliance.exact"] for line in logged} == scripted_scores
    assert all("loss" in line for line in logged)
    assert logged[-1]["held_out.caption_loss"] < logged[0]["held_out.caption_loss"]
    assert saved_steps(Workdir(run).checkpoints) == [4, 8]

    assert "step 4" in flexrel("export", run, tmp_path / "export", "--step=best").out
    assert "0.900" in (tmp_path / "export/README.md").read_text()
    fingerprints = [flexrel_jax.load(run, step).fingerprint for step in ("best", 4, None)]
    assert flexrel_jax.load(tmp_path / "export").fingerprint == fingerprints[0] == fingerprints[1] != fingerprints[2]
    flexrel("eval", "--workdir", run, "--step=best")
    assert json.loads((run / "eval/details.json").read_text())["model"]["step"] == 4

    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert {"samples", "held_out/loss", "length_compliance/exact"} <= set(events.Tags()["tensors"])


def test_the_held_out_loss_of_the_training_rows_is_the_next_steps_loss(flexrel, tmp_path):
    """With seed 0, the fixed sample of the training data is the first batch. A rate of nearly 0 keeps the weights."""
    settings = ["--config.total_steps=1", "--config.optimizer.learning_rate=1e-12", "--config.microbatches=2"]
    settings += ["--config.data.eval.split=train", "--config.data.eval.max_images=50", "--config.eval.loss_images=8"]
    flexrel("train", *TINY, *settings, "--config.eval.tasks=length_compliance", "--workdir", tmp_path)
    (line,) = read_lines(tmp_path / "metrics.jsonl")
    for name in ("loss", "caption_loss", "relational_loss"):
        assert line[f"held_out.{name}"] == pytest.approx(line[name], rel=1e-5)


@pytest.mark.quick
@pytest.mark.parametrize(("keep_best", "step"), [("a.b", 2), ("-a.b", 3), ("held_out.loss", 1), ("", None)])
def test_which_way_is_better(keep_best, step):
    values = {1: 0.5, 2: 0.9, 3: 0.1, 4: float("nan")}
    logged = [{"step": step, "a.b": value, "held_out.loss": step} for step, value in values.items()]
    assert best_step(logged, keep_best) == step
