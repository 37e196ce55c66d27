"""Opens any model that a user names: the shipped one, a workdir, an exported folder, or an export on Hugging Face.

A pretrained backbone opens like a model too, but only to start training from. Only data is read.
No import path in a model's files is ever imported.
"""

import dataclasses
import pathlib
from typing import TYPE_CHECKING, Any

from etils import epath

from flexrel_jax import defaults
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, read_json
from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.pretrained import smolvlm
from flexrel_jax.pretrained.hub import model_file
from flexrel_jax.storage.export_format import CONFIG_FILE, Export
from flexrel_jax.storage.saved_models import RUN_FILE, ModelFacts, SavedModel, Step

if TYPE_CHECKING:
    from flexrel_jax.storage.workdir import Workdir

SHIPPED_FOLDER = pathlib.Path(defaults.__file__).parent / "shipped" / defaults.MODEL


class _Backbone:
    """A pretrained backbone, as a model at step 0 that lacks the weights which FlexRel adds."""

    def __init__(self, name: str) -> None:
        self._published = smolvlm.SmolVLM(name)

    def read_facts(self) -> ModelFacts:
        return ModelFacts(self._published.config)

    def read_tokenizer(self) -> Tokenizer:
        return self._published.tokenizer

    def read_model(self) -> SavedModel:
        return SavedModel(self.read_facts(), self._published.read_weights(), self.read_tokenizer(), step=0)


def read_model(model: str, step: Step = None) -> SavedModel:
    """Reads a trained model with its weights: those of `step`, or else the latest."""
    stored = _open(model)
    if isinstance(stored, _Backbone):
        raise InputError(f"{model}: is a backbone that knows nothing of boxes yet. Train on it with init_from={model}")
    return stored.read_model(step)


def read_starting_model(model: str) -> SavedModel:
    """Reads what `init_from` names, which is a trained model or a pretrained backbone."""
    return _open(model).read_model()


def read_facts(model: str) -> ModelFacts:
    """Reads what a model is, without its weights."""
    return _open(model).read_facts()


def read_tokenizer(model: str) -> Tokenizer:
    """Reads a model's tokenizer, without its weights."""
    stored = _open(model)
    stored.read_facts()  # refuses a format that this release cannot read
    return stored.read_tokenizer()


def model_settings(model: str) -> dict[str, Any]:
    """Returns the `config.model` of a saved model or a pretrained backbone, for a config that starts from it."""
    return dataclasses.asdict(read_facts(model).config)


def holds_a_model(folder: epath.Path) -> bool:
    return (folder / RUN_FILE).exists() or (folder / CONFIG_FILE).exists()


def _open(model: str) -> "Workdir | Export | _Backbone":
    path = as_path(model)
    if model == defaults.MODEL and not holds_a_model(path):
        return Export(str(SHIPPED_FOLDER))
    if (path / RUN_FILE).exists():
        from flexrel_jax.storage.workdir import Workdir  # it imports Orbax, which an export need not wait for

        return Workdir(path)
    if path.exists() and not holds_a_model(path):
        raise InputError(f"{path}: is neither a FlexRel run nor an exported model.")
    description = read_json(model_file(model, CONFIG_FILE))
    if isinstance(description, dict) and description.get("model_type") in smolvlm.MODEL_TYPES:
        return _Backbone(model)
    return Export(model)
