"""Opens the MODEL that a user names: a workdir, an exported folder, or an export on Hugging Face.

Only data is read. No import path in a model's files is ever imported.
"""

import dataclasses
from typing import TYPE_CHECKING, Any

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path
from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.storage.export_format import CONFIG_FILE, Export
from flexrel_jax.storage.saved_models import RUN_FILE, ModelFacts, SavedModel

if TYPE_CHECKING:
    from flexrel_jax.storage.workdir import Workdir


def read_model(model: str, step: int | None = None) -> SavedModel:
    """Reads a model with its weights: those of `step`, or else the latest."""
    return _open(model).read_model(step)


def read_facts(model: str) -> ModelFacts:
    """Reads what a model is, without its weights."""
    return _open(model).read_facts()


def read_tokenizer(model: str) -> Tokenizer:
    """Reads a model's tokenizer, without its weights."""
    stored = _open(model)
    stored.read_facts()  # refuses a format that this release cannot read
    return stored.read_tokenizer()


def model_settings(model: str) -> dict[str, Any]:
    """Returns a saved model's `config.model`, for a config that fine-tunes it."""
    return dataclasses.asdict(read_facts(model).config)


def _open(model: str) -> "Workdir | Export":
    path = as_path(model)
    if (path / RUN_FILE).exists():
        from flexrel_jax.storage.workdir import Workdir  # it imports Orbax, which an export need not wait for

        return Workdir(path)
    if path.exists() and not (path / CONFIG_FILE).exists():
        raise InputError(f"{path}: is neither a FlexRel run nor an exported model.")
    return Export(model)
