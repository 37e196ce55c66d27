import json
import re
import signal
import time

import numpy as np
import pytest

from flexrel_jax.storage.checkpoints import saved_steps
from flexrel_jax.storage.workdir import Workdir
from tests.support.commands import NO_EVAL, QUICKSTART, TINY, finish, losses, read_lines, start_flexrel

STEPS = 200
TRAIN = ["train", *TINY, NO_EVAL, f"--config.total_steps={STEPS}", "--config.ckpt_steps=20"]


def wait_until(condition, process, interval=0.05):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(interval)


def test_a_run_killed_again_and_again_is_the_uninterrupted_run(flexrel, tmp_path):
    clean = tmp_path / "clean"
    broken = tmp_path / "broken"
    flexrel(*TRAIN, "--workdir", clean)

    def start_and_pass(step):
        process = start_flexrel(*TRAIN, "--workdir", broken)
        wait_until(lambda: len(losses(broken)) > step, process)
        return process

    def is_saving():
        return any((broken / "checkpoints").glob("*tmp*"))

    process = start_and_pass(22)
    process.kill()
    finish(process, status=-9)

    process = start_and_pass(len(losses(broken)))
    wait_until(is_saving, process, interval=0.001)
    process.kill()
    finish(process, status=-9)
    assert is_saving()

    for stop in (signal.SIGTERM, signal.SIGINT):
        process = start_and_pass(len(losses(broken)))
        process.send_signal(stop)
        finish(process, status=128 + stop)
        assert Workdir(broken).latest_step() == len(losses(broken))

    with (broken / "metrics.jsonl").open("ab") as file:
        file.write(b'\0\xff\n{"loss": 1}\n[]\n')
    flexrel(*TRAIN, "--workdir", broken)
    assert [line["step"] for line in read_lines(broken / "metrics.jsonl")] == list(range(1, STEPS + 1))
    assert losses(broken) == losses(clean)
    assert sorted(path.name for path in (broken / "checkpoints").iterdir()) == ["180", "200"]


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ("model.decoder.depth=3", "model.decoder.depth: 2 -> 3"),
        ("relational.text_model=another", "relational.text_model: hashed_words_stand_in -> another"),
        ("seed=1", "seed: 0 -> 1"),
        ("data.train.scenes.max_images=9", "data.train.scenes.images: 100000 -> 9"),
    ],
)
def test_a_changed_run_is_refused_with_the_difference(flexrel, trained_run, change, shown):
    assert shown in flexrel("train", *QUICKSTART, f"--config.{change}", "--workdir", trained_run, status=1).err


def test_a_diverged_step_reaches_no_checkpoint(flexrel, tmp_path):
    wild = ["--config.optimizer.learning_rate=1e9", "--config.ckpt_steps=1", f"--config.keep_checkpoints={STEPS}"]
    message = flexrel(*TRAIN, *wild, "--workdir", tmp_path, status=1).err
    diverged_step = int(re.search(r"Stopped at step (\d+): .* No checkpoint holds this step", message)[1])
    assert diverged_step > 1  # so there are sound steps to keep

    workdir = Workdir(tmp_path)
    assert saved_steps(workdir.checkpoints) == list(range(1, diverged_step))
    assert len(losses(tmp_path)) == diverged_step - 1
    assert all(np.isfinite(weight).all() for weight in workdir.read_model().weights.values())


def test_a_fine_tune_at_another_resolution_starts_from_the_run(flexrel, trained_run, tmp_path):
    settings = [f"--config.init_from={trained_run}", "--config.model.image_size=64", "--config.total_steps=1"]
    flexrel("train", *QUICKSTART, *settings, NO_EVAL, "--profile", "--workdir", tmp_path)
    (line,) = read_lines(tmp_path / "metrics.jsonl")
    assert line["caption_loss"] < 2  # a random model starts at 6
    assert {"mfu", "input_wait_fraction", "packing_efficiency", "grad_norm", "tokens_per_second"} <= line.keys()
    assert any(tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
    assert json.loads((tmp_path / "run.json").read_text())["config"]["model"]["image_size"] == 64
