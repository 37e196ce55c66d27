"""What a run stores, and where. docs/formats.md describes the files."""

import dataclasses
import importlib.metadata
import json
import platform
from typing import Any

import flexrel_jax
from flexrel_jax.config.loading import parse_config
from flexrel_jax.config.schema import Config
from flexrel_jax.input_pipeline.sentencepiece_tokenizer import SentencePieceTokenizer
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import (
    PathLike,
    as_path,
    read_versioned_json,
    write_atomically,
    write_json,
)
from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.storage import checkpoints
from flexrel_jax.storage.saved_models import TOKENIZER_FILE, ModelFacts, SavedModel

FORMAT_VERSION = 1
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow", "sentencepiece")


def as_stored(config: Config) -> dict[str, Any]:
    """The config as it reads back from JSON."""
    return json.loads(json.dumps(dataclasses.asdict(config)))


class Workdir:
    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)
        self.checkpoints = self.path / "checkpoints"
        self.description = self.path / "run.json"
        self.tokenizer = self.path / TOKENIZER_FILE
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.skipped = self.path / "skipped.json"
        self.evaluation = self.path / "eval"

    def latest_step(self) -> int:
        """0 if there is no checkpoint."""
        return max(checkpoints.saved_steps(self.checkpoints), default=0)

    def write_description(self, config: Config, tokenizer: Tokenizer, data: dict[str, Any], facts: ModelFacts) -> None:
        versions = {"flexrel": flexrel_jax.__version__, "python": platform.python_version()}
        versions |= {name: importlib.metadata.version(name) for name in _LIBRARIES}
        write_atomically(self.tokenizer, tokenizer.model)
        description = {
            "config": as_stored(config),
            "tokenizer": tokenizer.fingerprint,
            "data": data,
            "labels": facts.labels,
            "text_model": facts.text_model,
            "versions": versions,
        }
        write_json(self.description, {"format_version": FORMAT_VERSION, **description})

    def read_description(self) -> dict[str, Any]:
        if not self.description.exists():
            reason = "has no run.json, so it is not a FlexRel run" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path}: {reason}.")
        return read_versioned_json(self.description, FORMAT_VERSION)

    def read_config(self) -> Config:
        return parse_config(Config, self.read_description()["config"], str(self.description))

    def read_facts(self) -> ModelFacts:
        description = self.read_description()
        return ModelFacts(self.read_config().model, description["text_model"], tuple(description["labels"]))

    def read_model(self, step: int | None = None) -> SavedModel:
        facts, steps = self.read_facts(), checkpoints.saved_steps(self.checkpoints)
        if not steps:
            raise InputError(f"{self.path}: has no checkpoint yet.")
        step = steps[-1] if step is None else step
        if step not in steps:
            raise InputError(f"{self.path}: has no checkpoint of step {step}, only of {', '.join(map(str, steps))}.")
        weights = checkpoints.read_weights(self.checkpoints, step)
        return SavedModel(facts, weights, SentencePieceTokenizer.read(self.tokenizer), step)
