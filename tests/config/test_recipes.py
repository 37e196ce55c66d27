import dataclasses
import json

import pytest

from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.config.validation import as_stored
from flexrel_jax.storage.workdir import Workdir
from flexrel_jax.training.program import row_layout
from flexrel_jax.training.start import config_for

pytestmark = pytest.mark.quick
POD_RUN = "flexrel_so400m:data_dir=gs://bucket/coco,vg_dir=gs://bucket/vg,prepared"


def schedule(config):
    data = config.data
    return config.total_steps, config.optimizer.warmup_steps, config.eval_steps, data.smallest_crop


def test_a_run_of_the_first_release_keeps_its_defaults_and_a_new_one_does_not(tmp_path):
    file = ConfigFile(POD_RUN)
    workdir = Workdir(tmp_path)
    new = config_for(workdir, file, {})
    assert schedule(new) == (4000, 400, 1000, 0.6)
    assert new.data.lanes == 64

    stored = as_stored(file.load({"recipe": "1"}))
    del stored["recipe"], stored["data"]["lanes"], stored["data"]["smallest_crop"]
    run = {"format_version": 1, "config": stored, "tokenizer": "", "data": {}, "labels": [], "text_model": ""}
    (tmp_path / "run.json").write_text(json.dumps(run))
    (tmp_path / "checkpoints/9000").mkdir(parents=True)
    (tmp_path / "checkpoints/9000/commit_success.txt").touch()
    resumed = config_for(workdir, file, {"log_steps": "7"})
    assert resumed == dataclasses.replace(workdir.read_config(), log_steps=7)
    assert schedule(resumed) == (400_000, 10_000, 0, 1.0)
    assert (resumed.data.shuffle_block, resumed.data.lanes) == (256, 0)


@pytest.mark.parametrize("name", ["flexrel_so400m:localized=x", "flexcap_pretrain", "flexcap_vg", "flexcap_qa"])
def test_the_papers_configs_are_the_same_in_both_recipes(name):
    file = ConfigFile(name)
    assert dataclasses.replace(file.load({}), recipe=1) == file.load({"recipe": 1})


def test_relsim_has_a_caption_loss_only_if_asked_or_if_the_run_began_with_one():
    assert not any(dataclasses.astuple(ConfigFile("relsim").load({}).data.style_weights))
    with_captions = ConfigFile("relsim:captions").load({})
    assert dataclasses.replace(with_captions, recipe=1) == ConfigFile("relsim").load({"recipe": 1})


def test_flexcap_computes_one_sequence_for_each_region_and_no_more():
    assert row_layout(ConfigFile("flexcap_pretrain").load({})).token_shape == (8, 32)


@pytest.mark.parametrize(
    "spec",
    [
        "coco_small:data_dir=gs://b/c",
        "flexcap_pretrain:localized=gs://b/l,data_dir=gs://b/c",
        "flexcap_vg:vg_dir=gs://b/v",
        "flexcap_qa:vg_dir=gs://b/v,data_dir=gs://b/c",
        "relsim:train=gs://b/r,test=gs://b/r",
    ],
)
def test_each_config_takes_prepared_data(spec):
    data = ConfigFile(f"{spec},prepared").load({}).data
    assert {source.kind for source in (*data.train.values(), data.eval)} == {"tfds"}
    assert data.lanes
