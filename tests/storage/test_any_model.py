import json
import subprocess
import sys

import pytest

import flexrel_jax
from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path
from flexrel_jax.storage.any_model import read_facts, read_model, read_tokenizer
from flexrel_jax.storage.export import export
from tests.support.models import random_model
from tests.support.runs import write_run

NAMING_CODE = {
    "data.train.scenes.kind": "named_by_a_model.read",
    "data.eval.kind": "named_by_a_model.read",
    "extra_losses.extra.path": "named_by_a_model.loss",
    "eval.extra_tasks.extra.path": "named_by_a_model.Task",
}


@pytest.fixture(scope="module")
def saved():
    _, saved = random_model()
    return saved


@pytest.fixture(scope="module")
def folder(saved, tmp_path_factory):
    """Holds `run` and its `export`. The files of both name import paths."""
    folder = tmp_path_factory.mktemp("models")
    workdir = write_run(folder / "run", ConfigFile("quickstart").load(NAMING_CODE), saved, step=7)
    export(workdir, as_path(folder / "export"))
    # FlexRel puts no import path in an export, but someone else's might hold any.
    description = folder / "export/config.json"
    run_config = workdir.read_description()["config"]
    naming_code = {name: run_config[name] for name in ("data", "eval", "extra_losses")}
    description.write_text(json.dumps(json.loads(description.read_text()) | naming_code))
    return folder


@pytest.mark.parametrize("name", ["run", "export"])
def test_a_run_and_its_export_read_back_as_the_model(folder, saved, name):
    path = str(folder / name)
    assert read_model(path).fingerprint == saved.fingerprint
    assert read_model(path, step=7).step == 7
    assert read_facts(path) == saved.facts
    assert read_tokenizer(path).fingerprint == saved.tokenizer.fingerprint
    with pytest.raises(InputError, match=r"\b7\b"):
        read_model(path, step=3)


@pytest.mark.parametrize("name", ["run", "export"])
def test_loading_imports_nothing_that_the_files_name(folder, saved, name, tmp_path, monkeypatch):
    (tmp_path / "named_by_a_model.py").write_text("import pathlib\npathlib.Path('imported').touch()\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert flexrel_jax.load(folder / name).fingerprint == saved.fingerprint
    assert flexrel_jax.model_settings(str(folder / name))["image_size"] == saved.config.image_size
    assert "named_by_a_model" not in sys.modules
    assert not (tmp_path / "imported").exists()


def test_an_export_loads_without_orbax_or_tensorflow(folder):
    code = "import sys, flexrel_jax; flexrel_jax.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, folder / "export"], text=True).split()
    assert "flexrel_jax.storage.export_format" in modules
    assert not {"orbax.checkpoint", "tensorflow"} & set(modules)


@pytest.mark.quick
def test_another_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="is neither a FlexRel run nor an exported model"):
        read_model(str(tmp_path))
