import importlib.util
import json

import jax
import pytest

from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.training.plan import plan
from flexrel_jax.training.program import TrainProgram
from tests.support.commands import TINY, run_flexrel

HAS_TPU_COMPILER = importlib.util.find_spec("libtpu") is not None
needs_tpu_compiler = pytest.mark.skipif(not HAS_TPU_COMPILER, reason="the tpu extra is not installed")


def tiny_config():
    overrides = dict(flag.removeprefix("--config.").split("=") for flag in TINY[2:])
    return ConfigFile("quickstart").load(overrides)


@needs_tpu_compiler
def test_a_step_that_fits_is_reported_with_its_state_sharded():
    report = json.loads(run_flexrel("plan", *TINY, "--topology=v5e:2x2", "--json"))
    assert report["fits"]
    assert report["collectives"]
    assert report["days"] > 0
    assert report["state_bytes_per_device"] == pytest.approx(report["state_bytes_replicated"] / 4, rel=0.05)
    assert report["state_bytes_per_device"] < report["memory_bytes_per_device"] < report["memory_limit_bytes"]


@needs_tpu_compiler
def test_a_step_that_does_not_fit_comes_with_advice():
    large = ["--config.batch_size=4096", "--config.model.vocab_size=262144"]
    report = json.loads(run_flexrel("plan", *TINY, *large, "--topology=v5e:2x2", "--json"))
    assert not report["fits"]
    assert report["advice"][0].startswith("--config.microbatches=")


@pytest.mark.skipif(HAS_TPU_COMPILER, reason="the tpu extra is installed")
def test_without_the_compiler_the_command_says_how_to_get_it(flexrel):
    assert "pip install '.[tpu]'" in flexrel("plan", *TINY, "--topology=v5e:2x2", status=1).err


def test_one_device_holds_the_whole_state_and_sends_nothing():
    report = plan(tiny_config(), "this CPU", jax.devices()[:1], 0.4)
    assert report.fits
    assert not report.collectives
    assert not report.advice
    assert report.state_bytes_replicated == report.state_bytes_per_device <= report.memory_bytes_per_device


def fail_to_compile(monkeypatch, status, message):
    class CompilerError(jax.errors.JaxRuntimeError):
        error_code_string = status

    def refuse(program):
        raise CompilerError(message)

    monkeypatch.setattr(TrainProgram, "compile", refuse)


@pytest.mark.quick
@pytest.mark.parametrize(("message", "size"), [("Used 20.50G of 15.75G hbm.", 20.5 * 2**30), ("No room.", None)])
def test_a_refusal_by_the_compiler_becomes_a_size_and_advice(monkeypatch, message, size):
    fail_to_compile(monkeypatch, "RESOURCE_EXHAUSTED", message)
    report = plan(tiny_config(), "this CPU", jax.devices()[:1], 0.4)
    assert not report.fits
    assert report.memory_bytes_per_device == size
    assert report.advice[0].startswith("--config.microbatches=2")


@pytest.mark.quick
def test_another_error_of_the_compiler_is_not_taken_for_a_lack_of_memory(monkeypatch):
    fail_to_compile(monkeypatch, "INTERNAL", "A pass that handles RESOURCE_EXHAUSTED failed.")
    with pytest.raises(jax.errors.JaxRuntimeError, match="A pass"):
        plan(tiny_config(), "this CPU", jax.devices()[:1], 0.4)
