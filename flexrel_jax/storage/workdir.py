"""What a run stores, and where. docs/formats.md describes the files."""

import importlib.metadata
import json
import logging
import platform
from typing import Any

import pydantic
from typing_extensions import TypedDict

from flexrel_jax import __version__
from flexrel_jax.config.schema import Config
from flexrel_jax.config.validation import as_stored, parse_config
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import (
    PathLike,
    as_path,
    in_layout,
    read_bytes,
    read_versioned_json,
    write_atomically,
    write_json,
)
from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.storage import checkpoints
from flexrel_jax.storage.best_checkpoint import BEST, best_step
from flexrel_jax.storage.saved_models import NEWEST_FORMAT_VERSION, RUN_FILE, ModelFacts, SavedModel, Step

logger = logging.getLogger(__name__)

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow", "sentencepiece")


class _LoggedStep(TypedDict):
    step: pydantic.StrictInt


_LOGGED_STEP = pydantic.TypeAdapter(_LoggedStep)


class _SourceFacts(TypedDict):
    images: int


class _Description(TypedDict):
    """What is read of `run.json`."""

    config: dict[str, Any]
    tokenizer: str  # its fingerprint
    data: dict[str, _SourceFacts]
    labels: list[str]
    text_model: str


class Workdir:
    """The folder of one run, local or in a bucket. It need not exist yet."""

    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)
        self.checkpoints = self.path / "checkpoints"
        self.description = self.path / RUN_FILE
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.skipped = self.path / "skipped.json"
        self.image_hashes = self.path / "images.json"
        self.evaluation = self.path / "eval"

    def latest_step(self) -> int:
        """Returns the step of the latest whole checkpoint, or 0 if there is none."""
        return max(checkpoints.saved_steps(self.checkpoints), default=0)

    def best_step(self) -> int | None:
        """Returns the step of the checkpoint that is best by the config's `keep_best`, if any has that score."""
        steps = checkpoints.saved_steps(self.checkpoints)
        kept = [entry for entry in self.read_metrics() if entry["step"] in steps]
        return best_step(kept, self.read_config().keep_best) if kept else None

    def write_description(self, config: Config, tokenizer: Tokenizer, data: dict[str, Any], facts: ModelFacts) -> None:
        """Stores what is needed, besides a checkpoint, to load the model and to check a resume.

        Args:
            config: The run's config.
            tokenizer: The run's tokenizer, which gets a file of its own.
            data: Each training source's size, fingerprint and weight, by its name.
            facts: What the model learns from.
        """
        write_atomically(self.path / facts.tokenizer_file, tokenizer.model)
        description = {
            "format_version": facts.format_version,
            "config": as_stored(config),
            "tokenizer": tokenizer.fingerprint,
            "data": data,
            "labels": facts.labels,
            "text_model": facts.text_model,
            "started_in": str(as_path(".")),  # where the config's relative paths start
            "versions": library_versions(),
        }
        write_json(self.description, description)

    def read_description(self) -> dict[str, Any]:
        if self.description.exists():
            description = read_versioned_json(self.description, NEWEST_FORMAT_VERSION)
            in_layout(description, self.description, _Description, "the layout of a run's description")
            return description
        if self.path.exists():
            raise InputError(f"{self.path}: has no {RUN_FILE}, so it is not a FlexRel run.")
        raise InputError(f"{self.path}: does not exist.")

    def read_config(self) -> Config:
        return parse_config(self.read_description()["config"], str(self.description))

    def read_facts(self) -> ModelFacts:
        description = self.read_description()
        return ModelFacts(self.read_config().model, description["text_model"], tuple(description["labels"]))

    def read_metrics(self) -> list[dict[str, float]]:
        """Returns the metrics of each logged step. A damaged line, such as one that a kill cut short, is left out."""
        if not self.metrics.exists():
            return []
        entries = []
        for number, line in enumerate(read_bytes(self.metrics).splitlines(), 1):
            try:
                _LOGGED_STEP.validate_json(line)
                entries.append(json.loads(line))
            except ValueError:
                if line.strip():
                    logger.warning("Warning: %s, line %d, is damaged and is left out.", self.metrics, number)
        return entries

    def read_tokenizer(self) -> Tokenizer:
        """Reads the tokenizer, and refuses any other than the one that the run was trained with."""
        facts = self.read_facts()
        tokenizer = facts.read_tokenizer(str(self.path))
        if tokenizer.fingerprint != self.read_description()["tokenizer"]:
            raise InputError(
                f"{self.path / facts.tokenizer_file}: is not the tokenizer that this run was trained with, so its "
                "captions would be nonsense. Put the run's own back."
            )
        return tokenizer

    def read_model(self, step: Step = None) -> SavedModel:
        """Reads the model at a checkpoint's step, at the best one, or else at the latest."""
        facts = self.read_facts()
        steps = checkpoints.saved_steps(self.checkpoints)
        if not steps:
            raise InputError(f"{self.path}: has no checkpoint yet.")
        if step is None:
            step = steps[-1]
        if step == BEST:
            step = self.best_step()
            if step is None:
                raise InputError(
                    f"{self.path}: has no best step, as no checkpoint was scored by keep_best="
                    f"'{self.read_config().keep_best}'. Its steps are {', '.join(map(str, steps))}."
                )
        if not isinstance(step, int) or step not in steps:
            raise InputError(f"{self.path}: has no checkpoint of step {step}, only of {', '.join(map(str, steps))}.")
        weights = checkpoints.read_weights(self.checkpoints, step)
        return SavedModel(facts, weights, self.read_tokenizer(), step)


def library_versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"flexrel": __version__, "python": platform.python_version(), **libraries}
