import functools
import json

import numpy as np
import pytest

from flexrel_jax.cli.main import main
from flexrel_jax.config.keys import flatten_keys
from tests.support.commands import NO_EVAL, TINY, finish, free_port, losses, run_flexrel, start_flexrel, start_two_hosts

TRAIN = ["train", *TINY, "--config.total_steps=10", "--config.ckpt_steps=5"]


def results(workdir):
    return flatten_keys(json.loads((workdir / "eval/results.json").read_text()))


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("one_device")
    assert main([*TRAIN, "--workdir", str(workdir)]) == 0
    assert len(losses(workdir)) == 10
    return workdir


def test_a_mesh_with_every_axis_gives_the_same_losses(one_device, tmp_path):
    """FSDP alone is the default, which the test of two processes uses."""
    axes = [f"--config.mesh.{axis}=2" for axis in ("replica", "fsdp", "tensor")]
    run_flexrel(*TRAIN, *axes, NO_EVAL, "--workdir", tmp_path, devices=8)
    np.testing.assert_allclose(losses(tmp_path), losses(one_device), atol=1e-4, rtol=0)


def test_two_processes_train_and_evaluate_as_one_and_resume_on_one(flexrel, one_device, tmp_path):
    for host in start_two_hosts(*TRAIN, "--workdir", tmp_path):
        finish(host)
    np.testing.assert_allclose(losses(tmp_path), losses(one_device), atol=1e-4, rtol=0)
    assert results(tmp_path) == pytest.approx(results(one_device), abs=1e-3)

    (tmp_path / "checkpoints/10/commit_success.txt").unlink()  # as if half written
    flexrel(*TRAIN, NO_EVAL, "--workdir", tmp_path)
    assert (tmp_path / "checkpoints/10/commit_success.txt").exists()
    np.testing.assert_allclose(losses(tmp_path), losses(one_device), atol=1e-4, rtol=0)


# JAX takes a silent host for dead after 100 seconds, which is long for a test.
IMPATIENT = """
import functools, runpy, jax
jax.distributed.initialize = functools.partial(jax.distributed.initialize, heartbeat_timeout_seconds=15)
runpy.run_module("flexrel_jax", run_name="__main__")
"""


def test_a_host_that_fails_alone_says_why_and_ends_the_job(tmp_path):
    hosts = ["--coordinator", f"127.0.0.1:{free_port()}", "--num-processes=2", "--workdir", tmp_path]
    start = functools.partial(start_flexrel, *TRAIN, *hosts, program=("-c", IMPATIENT))
    sound = start("--process-id=0")
    failing = start("--process-id=1", "--config.data.train.scenes.kind=sceens")
    try:
        assert "Did you mean 'scenes'" in failing.communicate(timeout=200)[1]
        assert failing.returncode == 1
        assert sound.wait(timeout=200) != 0
    finally:
        sound.kill()
        failing.kill()
