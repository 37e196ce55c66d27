import dataclasses

import pytest

from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.training import start
from tests.support.models import random_model
from tests.support.runs import DATA, write_run

OF_THE_RUN = {"data.train.scenes.options.size": "1", "extra_losses.spread.path": "losses.spread"}


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    _, saved = random_model()
    return write_run(tmp_path_factory.mktemp("run"), quickstart(saved), saved)


@pytest.fixture
def saved(workdir):
    return workdir.read_model()


def quickstart(saved, overrides=None):
    config = ConfigFile("quickstart").load(OF_THE_RUN | (overrides or {}))
    return dataclasses.replace(config, model=saved.config)


@pytest.mark.parametrize(
    ("key", "value", "shown"),
    [
        ("relational.weight", "0.5", "0.05 -> 0.5"),
        ("extra_losses.spread.weight", "0.5", "1.0 -> 0.5"),
        ("extra_losses.spread.options.margin", "None", "(absent) -> None"),
        ("data.train.scenes.path", "moved", " -> moved"),
        ("data.train.scenes.options.size", "2", "1 -> 2"),
    ],
)
def test_a_change_that_keeps_the_data_and_the_model_is_mentioned(workdir, saved, monkeypatch, key, value, shown):
    logged = []
    monkeypatch.setattr(start.logger, "info", lambda text, *values: logged.append(text % values))
    start.check_resumable(workdir, quickstart(saved, {key: value}), saved.tokenizer, DATA)
    assert logged == [f"Changed since the run began: {key}: {shown}"]


def test_an_option_that_changes_what_a_source_reads_is_refused(workdir, saved):
    config = quickstart(saved, {"data.train.scenes.options.size": "2"})
    other_data = {"scenes": DATA["scenes"] | {"content": "larger"}}
    with pytest.raises(InputError, match=r"data\.train\.scenes\.content: drawn -> larger"):
        start.check_resumable(workdir, config, saved.tokenizer, other_data)


def test_init_from_refuses_a_weight_that_is_left_over_or_misshapen(workdir, saved):
    config = quickstart(saved, {"init_from": str(workdir.path)})
    name = "box_token/pooled/kernel"
    without_it = {other: weight for other, weight in saved.weights.items() if other != name}
    with pytest.raises(InputError, match=f"{name} is left over"):
        start.starting_weights(config, saved.tokenizer, without_it)
    with pytest.raises(InputError, match=f"{name} has shape"):
        start.starting_weights(config, saved.tokenizer, without_it | {name: saved.weights[name][:1]})
