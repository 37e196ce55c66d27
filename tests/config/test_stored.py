import json

import pytest

from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.config.validation import as_stored
from flexrel_jax.input_pipeline.support.errors import InputError

pytestmark = pytest.mark.quick


def store(folder, config, **more):
    folder.mkdir(exist_ok=True)
    run = {"format_version": 1, "config": as_stored(config), "tokenizer": "", "data": {}, "labels": []}
    (folder / "run.json").write_text(json.dumps(run | {"text_model": "", **more}))
    return str(folder / "run.json")


@pytest.mark.parametrize("name", ["quickstart", "flexcap_qa:data_dir=c,vg_dir=v", "relsim:train=a.json"])
def test_a_stored_config_reads_back_as_it_was_and_takes_overrides(tmp_path, name):
    file = ConfigFile(name)
    stored = ConfigFile(store(tmp_path, file.load({})))
    assert stored.load({"optimizer.b1": "0.5"}) == file.load({"optimizer.b1": "0.5"})
    assert stored.load({}) == file.load({})


def test_a_relative_path_starts_where_the_run_was_started(tmp_path):
    (tmp_path / "the_data").mkdir()
    path = store(tmp_path / "run", ConfigFile("coco_small:data_dir=the_data").load({}), started_in=str(tmp_path))
    assert ConfigFile(path).load({}).data.eval.path == str(tmp_path / "the_data")


@pytest.mark.parametrize(
    "setting",
    [
        {"data.eval.kind": "my_module.read"},
        {"eval.extra_tasks.mine.path": "my_module.Task"},
        {"eval.llm.endpoint": "http://127.0.0.1:1/v1"},
    ],
)
def test_a_run_that_is_only_pointed_at_runs_no_code_of_its_own(flexrel, tmp_path, setting):
    path = store(tmp_path, ConfigFile("quickstart").load(setting))
    assert f"--config {path}" in flexrel("eval", "--workdir", tmp_path, status=1).err


def test_an_empty_workdir_needs_a_config(flexrel, tmp_path):
    assert "give --config" in flexrel("train", "--workdir", tmp_path, status=2).err


@pytest.mark.parametrize(
    ("spec", "overrides", "advice"),
    [
        ("quickstart", {"optimizer.lr": "1"}, "'optimizer.learning_rate'"),
        ("quickstart", {"optimizer.wd": "1"}, "'optimizer.weight_decay'"),
        ("quickstart", {"optimizer.eps": "1"}, "Choose from: b1"),
        ("flexcap_vg:split=all", {}, "--config.data.train.NAME.split=all or --config.data.eval.split=all"),
        ("flexcap_vg:nothing=1", {}, "vg_dir.$"),
    ],
)
def test_a_suggestion_is_a_key_that_exists_and_fits(spec, overrides, advice):
    with pytest.raises(InputError, match=advice):
        ConfigFile(spec).load(overrides)
