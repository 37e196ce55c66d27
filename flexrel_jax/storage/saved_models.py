"""A trained model in memory, the same whether it came from a workdir or from an export."""

import dataclasses
import functools

from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.models.config import ModelConfig
from flexrel_jax.models.weights import Weights, fingerprint

TOKENIZER_FILE = "tokenizer.model"  # in a workdir and in an export
RUN_FILE = "run.json"  # in a workdir alone


@dataclasses.dataclass(frozen=True)
class ModelFacts:
    """What is known of a model without reading its weights."""

    config: ModelConfig
    text_model: str = ""  # what the relational head was trained against; empty if it was not trained
    labels: tuple[str, ...] = ()  # the class names it was trained on, which make a score supervised


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """Everything that is needed to run a model, with its weights as NumPy arrays."""

    facts: ModelFacts
    weights: Weights
    tokenizer: Tokenizer
    step: int

    @property
    def config(self) -> ModelConfig:
        return self.facts.config

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash that is the same for a checkpoint and its export, and different for any other model."""
        return fingerprint(self.weights, self.tokenizer.fingerprint, self.config.attention)
