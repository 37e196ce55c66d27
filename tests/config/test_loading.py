import sys

import pytest

from flexrel_jax import parse_options
from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.config.validation import as_stored, parse_config
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.import_paths import import_with_options
from flexrel_jax.training.program import row_layout

pytestmark = pytest.mark.quick

CONFIG = """
import pathlib

import flexrel_jax

def double(number):
    return 2 * number

def get_config():
    config = flexrel_jax.load_config("quickstart")
    config.extra_losses.spread = {{"path": "losses.spread"}}
    config.eval.extra_tasks.count = {{"path": "tasks.Count"}}
    {line}
    return config
"""
SECTIONS_WITH_OPTIONS = ["data.train.scenes", "data.eval", "eval.extra_tasks.count", "extra_losses.spread"]


@pytest.fixture
def config_file(tmp_path, monkeypatch):
    """Writes a user's config file, with one line of the test's choice."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(line="", name="experiment"):
        path = tmp_path / f"{name}.py"
        path.write_text(CONFIG.format(line=line))
        return ConfigFile(str(path))

    return write


def options_of(config, section):
    values = as_stored(config)
    for name in section.split("."):
        values = values[name]
    return values["options"]


def test_overrides_take_their_fields_types():
    overrides = {"optimizer.learning_rate": "3e-4", "eval.tasks": "a,b", "compute.scan": "true", "total_steps": "1e3"}
    config = ConfigFile("coco_small:data_dir=/data/a,b,max_images=5").load(overrides)
    assert config.optimizer.learning_rate == 3e-4
    assert config.eval.tasks == ("a", "b")
    assert config.compute.scan is True
    assert config.total_steps == 1000
    assert config.data.eval.path == "/data/a,b"
    assert config.data.eval.max_images == 5


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("total_step", "5", "Did you mean 'total_steps'"),
        ("learning_rate", "1", "Did you mean 'optimizer.learning_rate'"),
        ("model.decoder.widht", "8", "Did you mean 'model.decoder.width'"),
        ("batch_size", "0", "batch_size=0"),
        ("model.attention", "full", "'shared' or 'literal'"),
        ("data.eval.option.x", "1", "Did you mean 'data.eval.options'"),
        ("data.eval.options", "3", "data.eval.options=3: Input should be a valid dictionary"),
        ("data.eval.options.x", "{1, 2}", "data.eval.options.x: a value of type set cannot be stored as JSON"),
        ("data.eval.options", "{'a.b': 1}", "Cannot set 'data.eval.options'"),
        ("extra_losses.spread.weight", "2", "extra_losses.spread.path: Field required"),
    ],
)
def test_a_bad_override_is_explained(key, value, message):
    with pytest.raises(InputError, match=message):
        ConfigFile("quickstart").load({key: value})


def test_a_misspelt_key_in_a_file_is_an_error(config_file):
    with pytest.raises(InputError, match="Did you mean 'seed'"):
        config_file("config.sede = 1").load({})


@pytest.mark.parametrize("name", ["flexcap_pretrain", "flexcap_vg", "flexcap_qa"])
def test_the_papers_configs_have_none_of_our_additions(name):
    config = ConfigFile(name).load({})
    assert config.model.attention == "literal"
    assert config.model.box_token == "linear"
    assert not config.model.styles
    assert not config.model.predicts_length
    assert not row_layout(config).predicts_length
    assert config.relational.weight == 0


@pytest.mark.parametrize("text", ["path=/a,b,fast", "fast,path=/a,b", "path=/a,b,fast=true"])
def test_a_flag_may_follow_a_path_that_holds_a_comma(text):
    assert vars(parse_options(text, path="", fast=False)) == {"path": "/a,b", "fast": True}


def test_a_config_can_name_code_beside_it_and_in_itself(config_file, tmp_path):
    (tmp_path / "beside_the_config.py").write_text("def triple(number):\n    return 3 * number\n")
    config_file(name="config_with_code")
    assert import_with_options("beside_the_config.triple", {"number": 2}, "loss")() == 6
    assert import_with_options("config_with_code.double", {"number": 2}, "loss")() == 4


def test_a_bundled_config_makes_nothing_importable():
    search_path = list(sys.path)
    by_name = ConfigFile("quickstart")
    ConfigFile(str(by_name.path))
    assert sys.path == search_path


@pytest.mark.parametrize("section", SECTIONS_WITH_OPTIONS)
def test_options_come_from_the_file_and_from_flags_and_survive_storage(config_file, section):
    file = config_file(f"config.{section}.options = dict(kept=[1, dict(a=None)], empty=dict(), nested=dict(a=1, b=2))")
    flags = {"count": "3", "nested.b": "0.5", "new.deep.name": "a,b", "flip": "false", "digits": "'007'"}
    config = file.load({f"{section}.options.{name}": text for name, text in flags.items()})
    assert options_of(config, section) == {
        "kept": [1, {"a": None}],
        "empty": {},
        "nested": {"a": 1, "b": 0.5},
        "count": 3,
        "new": {"deep": {"name": "a,b"}},
        "flip": False,
        "digits": "007",
    }
    assert parse_config(as_stored(config), "run.json") == config
    assert options_of(file.load({f"{section}.options": "{}"}), section) == {}


@pytest.mark.parametrize("section", SECTIONS_WITH_OPTIONS)
def test_a_flag_adds_options_where_the_file_has_none(config_file, section):
    assert options_of(config_file().load({}), section) == {}
    assert options_of(config_file().load({f"{section}.options.x": "3"}), section) == {"x": 3}


def test_an_option_that_is_a_number_has_no_fields(config_file):
    with pytest.raises(InputError, match="'x' is 1, which has no fields"):
        config_file("config.data.eval.options = dict(x=1)").load({"data.eval.options.x.y": "2"})


@pytest.mark.parametrize("section", SECTIONS_WITH_OPTIONS)
@pytest.mark.parametrize("value", ["pathlib.Path()", "[1, double]", "float('nan')", "[{1: 2}]"])
def test_an_option_that_cannot_be_stored_is_refused_by_name(config_file, section, value):
    with pytest.raises(InputError, match=rf"{section}\.options\.bad.* cannot be stored as JSON"):
        config_file(f"config.{section}.options = dict(bad={value})").load({})
