"""Reads and writes the files of an exported model. docs/formats.md describes them."""

import dataclasses
import functools
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_json_as, read_versioned_json, write_atomically, write_json
from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.models.backbone import shapes_of
from flexrel_jax.models.weights import Weights, check_weights
from flexrel_jax.pretrained.arrays import read_safetensors
from flexrel_jax.pretrained.hub import model_file
from flexrel_jax.pretrained.smolvlm import SmolVLM
from flexrel_jax.storage.saved_models import NEWEST_FORMAT_VERSION, ModelFacts, SavedModel, Step

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
CARD_FILE = "README.md"


@dataclasses.dataclass(frozen=True)
class _Description(ModelFacts):
    """The content of `config.json`."""

    step: int = 0
    # Given if the export leaves out what is unchanged from its backbone: the SHA-256 of each of the backbone's files.
    backbone_files: dict[str, str] = dataclasses.field(default_factory=dict)


class Export:
    """An exported model, named by its folder or by its id on Hugging Face."""

    def __init__(self, name: str) -> None:
        self._name = name

    @functools.cached_property
    def _description(self) -> _Description:
        path = model_file(self._name, CONFIG_FILE)
        read_versioned_json(path, NEWEST_FORMAT_VERSION)  # a newer version is a better message than a wrong layout
        return read_json_as(path, _Description, "the layout of an exported model")

    @functools.cached_property
    def _backbone(self) -> SmolVLM:
        """The backbone that holds the rest of the model, once its files are seen to be the ones it was trained on."""
        backbone = SmolVLM(self._description.config.backbone.name)
        hashes = backbone.hashes()
        for file, expected in self._description.backbone_files.items():
            if hashes.get(file) != expected:
                raise InputError(
                    f"{backbone.name}: its {file} is not the file that {self._name} was trained on, whose SHA-256 is "
                    f"{expected}. If the download is damaged, delete it from Hugging Face's cache."
                )
        return backbone

    def read_facts(self) -> ModelFacts:
        return ModelFacts(self._description.config, self._description.text_model, self._description.labels)

    def read_tokenizer(self) -> Tokenizer:
        if self._description.backbone_files:
            return self._backbone.tokenizer
        return self.read_facts().read_tokenizer(self._name)

    def read_model(self, step: Step = None) -> SavedModel:
        """Reads the model, and checks its weights against its config. An export holds only one step."""
        facts = self.read_facts()
        if step not in (None, self._description.step):
            raise InputError(f"{self._name}: is an export of step {self._description.step}, and has no other.")

        path = model_file(self._name, WEIGHTS_FILE)
        weights = read_safetensors(path)
        shapes = shapes_of(facts.config)
        if self._description.backbone_files:
            weights = self._backbone.read_weights(shapes) | weights
        check_weights(weights, shapes, str(path))
        return SavedModel(facts, weights, self.read_tokenizer(), self._description.step)


def write_export(folder: epath.Path, saved: SavedModel, card: str, trained_only: bool = False) -> None:
    """Writes a model and its model card. The config comes last, so a folder that has it is whole.

    With `trained_only`, whatever is unchanged from the model's backbone is left out, and read from there on loading.
    """
    facts = saved.facts
    description: dict[str, Any] = {
        "format_version": facts.format_version,
        "step": saved.step,
        **dataclasses.asdict(facts),
    }
    if facts.format_version == 1:  # so that release 0.1.0 can read it too
        del description["config"]["backbone"], description["config"]["lora_rank"]
    weights = saved.weights
    if trained_only:
        if not facts.config.backbone.name:
            raise InputError("This model has no pretrained backbone to take its other weights from. Export all of it.")
        backbone = SmolVLM(facts.config.backbone.name)
        weights = _changed(weights, backbone.read_weights())
        description["backbone_files"] = backbone.hashes()
    else:
        write_atomically(folder / facts.tokenizer_file, saved.tokenizer.model)
    contiguous = {name: np.asarray(weight, order="C") for name, weight in weights.items()}
    write_atomically(folder / WEIGHTS_FILE, safetensors.numpy.save(contiguous))
    write_atomically(folder / CARD_FILE, card.encode())
    write_json(folder / CONFIG_FILE, description)


def _changed(weights: Weights, original: Weights) -> Weights:
    return {name: array for name, array in weights.items() if not np.array_equal(array, original.get(name, ()))}
