"""What release 0.1.0 stored still opens, and what it offered is still accepted."""

import argparse
import dataclasses
import inspect
import json
import shutil
import stat

import numpy as np
import pytest
from PIL import Image

import flexrel_jax
from flexrel_jax.cli.main import build_parser
from flexrel_jax.config.keys import field_type
from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.demo.routes import Demo
from flexrel_jax.demo.server import create_app
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.files import as_path
from flexrel_jax.storage.workdir import Workdir
from flexrel_jax.training.sweep import list_runs
from tests.support.commands import NO_EVAL, QUICKSTART, read_lines

# What 0.1.0 logs for the quickstart with total_steps=10: the loss, the caption loss and the relational loss.
FIRST_LOSSES = [
    (9.8908424, 6.3436756, 3.5471663),
    (9.4651031, 6.2068572, 3.2582464),
    (9.4135971, 5.9647374, 3.4488597),
    (9.0588436, 5.7619400, 3.2969031),
    (8.8174114, 5.5311675, 3.2862439),
    (8.3831787, 5.2448964, 3.1382823),
    (8.0993919, 4.9951544, 3.1042376),
    (8.0498495, 4.8167038, 3.2331455),
    (7.4934549, 4.6914191, 2.8020360),
    (7.4708433, 4.6851087, 2.7857347),
]


@pytest.fixture
def release(shared, tmp_path):
    """A copy of the release's files that a test may change."""
    copy = shutil.copytree(shared / "released/0.1.0", tmp_path / "0.1.0")
    for path in (copy, *copy.rglob("*")):
        path.chmod(path.stat().st_mode | stat.S_IWUSR)
    return copy


@pytest.fixture
def surface(shared):
    return read_json(shared / "released/0.1.0/surface.json")


def read_json(path):
    return json.loads(path.read_text())


def test_ten_quickstart_steps_give_the_same_losses(flexrel, tmp_path):
    settings = ["--config.recipe=1", "--config.total_steps=10", "--config.log_steps=1"]
    flexrel("train", *QUICKSTART, NO_EVAL, *settings, "--workdir", tmp_path)
    logged = read_lines(tmp_path / "metrics.jsonl")
    losses = [(line["loss"], line["caption_loss"], line["relational_loss"]) for line in logged]
    np.testing.assert_allclose(losses, FIRST_LOSSES, atol=1e-3, rtol=0)  # processors round differently


@pytest.mark.parametrize("folder", ["export", "run"])
def test_the_model_gives_the_same_results(release, folder):
    expected = read_json(release / "expected.json")
    image = release / expected["image"]
    box = expected["box"]
    model = flexrel_jax.load(release / folder)
    assert model.fingerprint == expected["fingerprint"]

    captions = model.caption(image, box, length=[caption["length"] for caption in expected["captions"]])
    for caption, wanted in zip(captions, expected["captions"], strict=True):
        assert list(caption.box) == wanted["box"]
        assert caption.length == wanted["length"]
        assert caption.caption == wanted["caption"]
        assert caption.score == pytest.approx(wanted["score"], abs=1e-4)
    np.testing.assert_allclose(model.score(image, expected["texts"], box), expected["scores"], atol=1e-4, rtol=0)
    np.testing.assert_allclose(model.embed(image), expected["embedding"], atol=1e-4, rtol=0)


def test_the_run_exports_to_the_same_files(flexrel, release):
    flexrel("export", release / "run", release / "again")
    for name in ("model.safetensors", "tokenizer.model"):
        assert (release / "again" / name).read_bytes() == (release / "export" / name).read_bytes()
    assert read_json(release / "again/config.json") == read_json(release / "export/config.json")


def test_the_run_is_evaluated(flexrel, release):
    flexrel("eval", *QUICKSTART, "--config.data.eval.max_images=32", "--workdir", release / "run")
    results = read_json(release / "run/eval/results.json")
    assert results["region_classification"]["top1"] > 0.8  # chance is 0.25
    assert results["length_compliance"]["exact"] > 0.9
    assert results["relational_retrieval"]["recall_at_1"] > 0.8


def test_the_run_is_fine_tuned(flexrel, release, tmp_path):
    settings = [f"--config.init_from={release / 'run'}", "--config.total_steps=10", "--config.log_steps=1", NO_EVAL]
    settings.append("--config.recipe=1")  # for the same mix of texts
    printed = flexrel("train", *QUICKSTART, *settings, "--workdir", tmp_path / "tuned")
    assert "start fresh" not in printed.err
    first_step = read_lines(tmp_path / "tuned/metrics.jsonl")[0]
    last_stored_step = read_lines(release / "run/metrics.jsonl")[-1]
    assert first_step["caption_loss"] == pytest.approx(last_stored_step["caption_loss"], abs=0.2)  # untrained: 6.3


@pytest.mark.parametrize("config", [[], QUICKSTART], ids=["stored", "bundled"])
def test_the_run_trains_further(flexrel, release, config):
    history = read_lines(release / "run/metrics.jsonl")
    flexrel("train", *config, NO_EVAL, "--config.total_steps=1502", "--workdir", release / "run")
    *kept, added = read_lines(release / "run/metrics.jsonl")
    assert kept == history
    assert added["step"] == Workdir(release / "run").latest_step() == 1502
    assert added["caption_loss"] == pytest.approx(history[-1]["caption_loss"], abs=0.2)


def test_a_finished_run_of_a_sweep_is_still_finished(release, tmp_path):
    """The stored run has the config of the quickstart sweep's second run."""
    outcome = {"status": "finished", "config": read_json(release / "run/run.json")["config"]}
    runs = list_runs("quickstart", {}, as_path(tmp_path))
    for run in runs:
        run.workdir.path.mkdir()
        shutil.copytree(release / "run", run.workdir.path, dirs_exist_ok=True)
        (run.workdir.path / "sweep_outcome.json").write_text(json.dumps(outcome))
    runs = list_runs("quickstart", {}, as_path(tmp_path))
    assert runs[1].workdir.path.name == "1-box_token=pooled-learning_rate=0.003"
    assert [run.status == "finished" for run in runs] == [False, True, False, False]


@pytest.mark.parametrize(("kind", "path"), [("regions", "regions.jsonl"), ("tfds", "prepared")])
def test_the_datasets_give_the_same_boxes_and_texts(release, kind, path):
    source = open_source(flexrel_jax.SourceConfig(kind, str(release / path)), flexrel_jax.SkipReport())
    assert [len(record.texts) for record in source] == [3, 3, 3]
    for record, line in zip(source, read_lines(release / "regions.jsonl"), strict=True):
        with Image.open(release / line["image"]) as image:
            width, height = image.size
        regions = line["regions"]
        pixel_boxes = [region["box"] or [0, 0, width, height] for region in regions]
        np.testing.assert_allclose(record.boxes * [width, height, width, height], pixel_boxes, atol=1e-3)
        assert list(record.texts) == [region["caption"] for region in regions]
        styles = [flexrel_jax.Style(style).name.lower() for style in record.styles]
        assert styles == [region.get("style", "caption") for region in regions]


def test_the_index_ranks_the_photos_as_it_did(flexrel, release, monkeypatch):
    monkeypatch.chdir(release)
    matches = json.loads(flexrel("search", "export", "--index=index", "--image=photos/1.png", "--json").out)
    assert [match["image"] for match in matches] == ["photos/1.png", "photos/2.png", "photos/0.png"]


def test_every_command_and_flag_is_accepted(surface):
    (commands,) = [action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction)]
    for command, flags in surface["commands"].items():
        assert set(flags) <= commands.choices[command]._option_string_actions.keys(), command


def test_every_public_name_and_argument_is_there(surface):
    for name in surface["names"]:
        assert name in flexrel_jax.__all__
        assert callable(getattr(flexrel_jax, name))
    for method, arguments in surface["methods"].items():
        _self, *parameters = inspect.signature(getattr(flexrel_jax.Model, method)).parameters.values()
        assert [parameter.name for parameter in parameters[: len(arguments)]] == arguments
        for added in parameters[len(arguments) :]:
            assert added.default is not inspect.Parameter.empty, f"{method} needs {added.name}"


def test_every_config_field_and_bundled_config_is_there(surface, release):
    for key in surface["config_fields"]:
        assert not dataclasses.is_dataclass(field_type(key)), key  # an unknown key raises
    configs = {name: ConfigFile(name).load({"recipe": 1}) for name in surface["configs"]}
    assert configs["quickstart"] == Workdir(release / "run").read_config()


def test_every_route_is_served(surface, release):
    demo = Demo(flexrel_jax.load(release / "export"), detector="", index=None, llm=None)
    assert set(surface["routes"]) <= {rule.rule for rule in create_app(demo).url_map.iter_rules()}
