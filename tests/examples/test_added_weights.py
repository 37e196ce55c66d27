import pathlib

import numpy as np

from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.storage.workdir import Workdir
from tests.support.commands import NO_EVAL
from tests.support.models import random_model
from tests.support.runs import write_run

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples/added_weights.py"
ADDED = ["box_token/pooled/bias", "box_token/pooled/kernel", "box_token/styles/embedding", "countdown/embedding"]


def test_the_old_weights_are_carried_over_and_the_new_ones_are_named(flexrel, tmp_path):
    _, plain = random_model(box_token="linear", countdown=False, styles=False)
    write_run(tmp_path / "plain", ConfigFile("quickstart").load({}), plain)

    config = ["--config", f"{EXAMPLE}:init_from={tmp_path / 'plain'}", "--config.batch_size=4", NO_EVAL]
    one_tiny_step = ["--config.total_steps=1", "--config.optimizer.learning_rate=1e-8"]
    printed = flexrel("train", *config, *one_tiny_step, "--workdir", tmp_path / "added")
    assert f"which start fresh: {', '.join(ADDED)}\n" in printed.err

    weights = Workdir(tmp_path / "added").read_model().weights
    assert sorted(weights.keys() - plain.weights.keys()) == ADDED
    for name, weight in plain.weights.items():
        np.testing.assert_allclose(weights[name], weight, atol=1e-6, err_msg=name)
    assert weights["countdown/embedding"].std() > 0.1  # drawn from the seed, and not zeros
