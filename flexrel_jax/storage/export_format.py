"""Reads and writes the files of an exported model. docs/formats.md describes them."""

import dataclasses

import numpy as np
import safetensors.numpy
from etils import epath

from flexrel_jax.input_pipeline.sentencepiece_tokenizer import SentencePieceTokenizer
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_json_as, read_versioned_json, write_atomically, write_json
from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.weights import check_weights, describe_weights
from flexrel_jax.pretrained.arrays import read_safetensors
from flexrel_jax.pretrained.hub import model_file
from flexrel_jax.storage.saved_models import TOKENIZER_FILE, ModelFacts, SavedModel

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
CARD_FILE = "README.md"


class Export:
    """An exported model, named by its folder or by its id on Hugging Face."""

    def __init__(self, name: str) -> None:
        self._name = name

    def read_facts(self) -> ModelFacts:
        path = model_file(self._name, CONFIG_FILE)
        read_versioned_json(path, FORMAT_VERSION)  # a newer version is a better message than a wrong layout
        return read_json_as(path, ModelFacts, "the layout of an exported model")

    def read_tokenizer(self) -> Tokenizer:
        return SentencePieceTokenizer.read(model_file(self._name, TOKENIZER_FILE))

    def read_model(self, step: int | None = None) -> SavedModel:
        """Reads the model, and checks its weights against its config. An export holds only one step."""
        facts = self.read_facts()
        saved_step = read_versioned_json(model_file(self._name, CONFIG_FILE), FORMAT_VERSION)["step"]
        if step not in (None, saved_step):
            raise InputError(f"{self._name}: is an export of step {saved_step}, and has no other.")

        path = model_file(self._name, WEIGHTS_FILE)
        weights = read_safetensors(path)
        described = describe_weights(FlexRel(facts.config, FLOAT32))
        shapes = {name: weight.value for name, weight in described.items()}
        check_weights(weights, shapes, str(path))
        return SavedModel(facts, weights, self.read_tokenizer(), saved_step)


def write_export(folder: epath.Path, saved: SavedModel, card: str) -> None:
    """Writes a model and its model card. The config comes last, so a folder that has it is whole."""
    weights = {name: np.asarray(weight, order="C") for name, weight in saved.weights.items()}
    write_atomically(folder / WEIGHTS_FILE, safetensors.numpy.save(weights))
    write_atomically(folder / TOKENIZER_FILE, saved.tokenizer.model)
    write_atomically(folder / CARD_FILE, card.encode())
    description = {"format_version": FORMAT_VERSION, "step": saved.step, **dataclasses.asdict(saved.facts)}
    write_json(folder / CONFIG_FILE, description)
