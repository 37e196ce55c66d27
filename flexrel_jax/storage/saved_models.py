"""A trained model, from a workdir, an exported folder or Hugging Face. docs/formats.md describes the files."""

import dataclasses
import functools
import importlib
from typing import TYPE_CHECKING, Any

from flexrel_jax.input_pipeline.sentencepiece_tokenizer import SentencePieceTokenizer
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, read_json_as, read_versioned_json
from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.models.config import FLOAT32, ModelConfig
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.weights import Weights, check_weights, describe_weights, fingerprint
from flexrel_jax.pretrained.arrays import read_safetensors
from flexrel_jax.pretrained.hub import model_file

if TYPE_CHECKING:
    from flexrel_jax.storage.workdir import Workdir

EXPORT_VERSION = 1
CONFIG_FILE, WEIGHTS_FILE, TOKENIZER_FILE = "config.json", "model.safetensors", "tokenizer.model"


@dataclasses.dataclass(frozen=True)
class ModelFacts:
    config: ModelConfig
    text_model: str = ""  # what the relational head was trained against; empty if it was not trained
    labels: tuple[str, ...] = ()  # the class names it was trained on, which make a score supervised


@dataclasses.dataclass(frozen=True)
class SavedModel:
    facts: ModelFacts
    weights: Weights
    tokenizer: Tokenizer
    step: int

    @property
    def config(self) -> ModelConfig:
        return self.facts.config

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.weights, self.tokenizer.fingerprint, self.config.attention)


def _as_workdir(model: str) -> "Workdir | None":
    if not (as_path(model) / "run.json").exists():
        if as_path(model).exists() and not (as_path(model) / CONFIG_FILE).exists():
            raise InputError(f"{as_path(model)}: is neither a FlexRel run nor an exported model.")
        return None
    return importlib.import_module("flexrel_jax.storage.workdir").Workdir(model)  # an export needs no Orbax


def read_facts(model: str) -> ModelFacts:
    if workdir := _as_workdir(model):
        return workdir.read_facts()
    read_versioned_json(path := model_file(model, CONFIG_FILE), EXPORT_VERSION)
    return read_json_as(path, ModelFacts, "the layout of an exported model")


def read_tokenizer(model: str) -> Tokenizer:
    read_facts(model)
    return SentencePieceTokenizer.read(model_file(model, TOKENIZER_FILE))


def read_model(model: str, step: int | None = None) -> SavedModel:
    if workdir := _as_workdir(model):
        return workdir.read_model(step)
    facts, saved_step = read_facts(model), read_versioned_json(model_file(model, CONFIG_FILE), EXPORT_VERSION)["step"]
    if step not in (None, saved_step):
        raise InputError(f"{model}: is an export of step {saved_step}, and has no other.")
    weights = read_safetensors(path := model_file(model, WEIGHTS_FILE))
    expected = describe_weights(FlexRel(facts.config, FLOAT32))
    check_weights(weights, {name: weight.value for name, weight in expected.items()}, str(path))
    return SavedModel(facts, weights, read_tokenizer(model), saved_step)


def model_settings(model: str) -> dict[str, Any]:
    """A saved model's `config.model`, for a config that fine-tunes it."""
    return dataclasses.asdict(read_facts(model).config)
