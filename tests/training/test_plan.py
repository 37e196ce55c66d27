import importlib.util
import json

import pytest

from tests.support.commands import TINY, run_flexrel, unavailable


@pytest.fixture(autouse=True)
def tpu_compiler():
    if not importlib.util.find_spec("libtpu"):
        unavailable("the tpu extra is not installed")


def test_a_step_that_fits_is_reported_with_its_state_sharded():
    plan = json.loads(run_flexrel("plan", *TINY, "--topology=v5e:2x2", "--json"))
    assert plan["fits"] and plan["collectives"] and plan["days"] > 0
    assert plan["state_bytes_per_device"] == pytest.approx(plan["state_bytes_replicated"] / 4, rel=0.05)
    assert plan["state_bytes_per_device"] < plan["memory_bytes_per_device"] < plan["memory_limit_bytes"]


def test_a_step_that_does_not_fit_comes_with_advice():
    large = ["--config.batch_size=4096", "--config.model.vocab_size=262144"]
    plan = json.loads(run_flexrel("plan", *TINY, *large, "--topology=v5e:2x2", "--json"))
    assert not plan["fits"] and plan["advice"][0].startswith("--config.microbatches=")
