import pytest

from flexrel_jax import parse_options
from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.input_pipeline.support.errors import InputError


def test_overrides_take_their_fields_types():
    overrides = {"optimizer.learning_rate": "3e-4", "eval.tasks": "a,b", "compute.scan": "true", "total_steps": "1e3"}
    config = ConfigFile("coco_small:data_dir=/data/a,b,max_images=5").load(overrides)
    assert (config.optimizer.learning_rate, config.eval.tasks, config.compute.scan) == (3e-4, ("a", "b"), True)
    assert (config.total_steps, config.data.eval.path, config.data.eval.max_images) == (1000, "/data/a,b", 5)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("total_step", "5", "Did you mean 'total_steps'"),
        ("learning_rate", "1", "Did you mean 'optimizer.learning_rate'"),
        ("model.decoder.widht", "8", "Did you mean 'model.decoder.width'"),
        ("batch_size", "0", "batch_size=0"),
        ("model.attention", "full", "'shared' or 'literal'"),
    ],
)
def test_a_bad_override_is_explained(key, value, message):
    with pytest.raises(InputError, match=message):
        ConfigFile("quickstart").load({key: value})


def test_a_misspelt_key_in_a_file_is_an_error(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("import flexrel_jax\ndef get_config():\n c = flexrel_jax.base_config()\n c.sede = 1\n return c")
    with pytest.raises(InputError, match="Did you mean 'seed'"):
        ConfigFile(str(path)).load({})


@pytest.mark.parametrize("name", ["flexcap_pretrain", "flexcap_vg", "flexcap_qa"])
def test_the_papers_configs_have_none_of_our_additions(name):
    config = ConfigFile(name).load({})
    model = config.model
    assert (model.attention, model.box_token, model.styles, model.predicts_length) == (
        "literal",
        "linear",
        False,
        False,
    )
    assert config.relational.weight == 0 and not config.row_layout.predicts_length


@pytest.mark.parametrize("text", ["path=/a,b,fast", "fast,path=/a,b", "path=/a,b,fast=true"])
def test_a_flag_may_follow_a_path_that_holds_a_comma(text):
    assert vars(parse_options(text, path="", fast=False)) == {"path": "/a,b", "fast": True}
