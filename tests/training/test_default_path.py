"""The settings that the full model trains with, against the plainest way to compute the same gradient."""

import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest

from flexrel_jax.storage.workdir import Workdir
from tests.support.commands import NO_EVAL, read_lines
from tests.support.datasets import write_coco


@pytest.fixture(scope="module")
def errors():
    """Measured in a process of its own, as the number of devices is fixed when JAX starts."""
    flags = f"--xla_force_host_platform_device_count=8 {os.environ['XLA_FLAGS']}"
    command = [sys.executable, "-m", "tests.support.gradient_errors"]
    return json.loads(subprocess.check_output(command, env=os.environ | {"XLA_FLAGS": flags}))


@pytest.mark.parametrize("remat", ["full", "matmuls"])
def test_scan_remat_and_microbatches_on_a_sharded_mesh_give_the_plain_gradient(errors, remat):
    assert max(errors[f"float32 {remat}"].values()) < 1e-4


def test_bfloat16_gives_the_plain_gradient_within_its_rounding(errors):
    by_weight = errors["bfloat16 full"]
    assert 1e-4 < by_weight["all"] < 0.05
    assert max(by_weight.values()) < 0.15


def test_the_papers_settings_train(flexrel, tmp_path):
    """Literal attention, the linear box token, no styles, no countdown and no loss on the length, at a toy size."""
    settings = {
        "data.train.localized.kind": "coco",
        "data.train.localized.path": write_coco(tmp_path / "coco"),
        "encoder_weights": "",
        "tokenizer": "",
        "model.image_size": 28,
        "model.vocab_size": 400,
        "model.encoder.variant": "mu/14",
        **{f"model.decoder.{size}": value for size, value in {"width": 32, "depth": 2, "heads": 2, "mlp": 64}.items()},
        "batch_size": 4,
        "total_steps": 30,
        "log_steps": 1,
        "optimizer.learning_rate": 1e-2,
    }
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    flexrel("train", "--config", "flexcap_pretrain", *flags, NO_EVAL, "--workdir", tmp_path / "run")
    first, *_, last = read_lines(tmp_path / "run/metrics.jsonl")
    assert first["loss"] == pytest.approx(math.log(400), abs=0.5) and last["loss"] < first["loss"] / 2
    weights = Workdir(tmp_path / "run").read_model().weights
    assert not [name for name in weights if name.startswith(("countdown", "box_token/pooled", "box_token/styles"))]
    assert all(np.isfinite(weight).all() for weight in weights.values())
