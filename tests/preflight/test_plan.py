import importlib.util
import json

import jax
import pytest

from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.preflight.plan import plan
from flexrel_jax.preflight.slices import hardware_of
from flexrel_jax.training.program import TrainProgram
from tests.support.commands import TINY, run_flexrel

HAS_TPU_COMPILER = importlib.util.find_spec("libtpu") is not None
needs_tpu_compiler = pytest.mark.skipif(not HAS_TPU_COMPILER, reason="the tpu extra is not installed")


def plan_for_this_cpu():
    overrides = dict(flag.removeprefix("--config.").split("=") for flag in TINY[2:])
    config = ConfigFile("quickstart").load(overrides | {"eval.tasks": ()})
    return plan(config, hardware_of(config, "this CPU", jax.devices()[:1]), 0.4)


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
def test_without_the_compiler_memory_is_an_estimate_and_the_rest_follows_from_shapes(flexrel):
    printed = flexrel("plan", *TINY, "--config.total_steps=5000", "--topology=v5e:2x2", "--json")
    report = json.loads(printed.out)
    assert report["memory_is_estimated"]
    assert report["state_bytes_per_device"] == pytest.approx(report["state_bytes_replicated"] / 4, rel=0.05)
    assert report["evaluation_bytes_per_device"] > report["state_bytes_replicated"] / 3
    assert report["epochs"] == {"scenes": 5000 * 8 / 50}
    assert "800 passes over the 50 images" in printed.err

    text = flexrel("plan", "--config=flexrel_so400m", "--topology=v5e:2x2").out
    assert "NO (an estimate)" in text
    assert "--config.microbatches=" in text
    assert "coco unknown" in text


def test_one_device_holds_the_whole_state_and_sends_nothing():
    report = plan_for_this_cpu()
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
    report = plan_for_this_cpu()
    assert not report.fits
    assert report.memory_bytes_per_device == size
    assert report.advice[0].startswith("--config.microbatches=2")


@pytest.mark.quick
def test_another_error_of_the_compiler_is_not_taken_for_a_lack_of_memory(monkeypatch):
    fail_to_compile(monkeypatch, "INTERNAL", "A pass that handles RESOURCE_EXHAUSTED failed.")
    with pytest.raises(jax.errors.JaxRuntimeError, match="A pass"):
        plan_for_this_cpu()
