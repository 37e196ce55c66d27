"""A trained model in memory, the same whether it came from a workdir or from an export."""

import dataclasses
import functools

from flexrel_jax.input_pipeline.byte_pair_tokenizer import BytePairTokenizer
from flexrel_jax.input_pipeline.sentencepiece_tokenizer import SentencePieceTokenizer
from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.models.config import ModelConfig
from flexrel_jax.models.weights import Weights, fingerprint
from flexrel_jax.pretrained.hub import model_file

RUN_FILE = "run.json"
NEWEST_FORMAT_VERSION = 2  # of runs and of exports

Step = int | str | None  # a checkpoint's number, "best", or None for the latest


@dataclasses.dataclass(frozen=True)
class ModelFacts:
    """What is known of a model without reading its weights."""

    config: ModelConfig
    text_model: str = ""  # what the relational head was trained against; empty if it was not trained
    labels: tuple[str, ...] = ()  # the class names it was trained on, which make a score supervised

    @property
    def format_version(self) -> int:
        """Version 2 adds backbones and LoRA. A model with neither is stored as it always was."""
        return 2 if self.config.backbone.name or self.config.lora_rank else 1

    @property
    def tokenizer_file(self) -> str:
        return "tokenizer.json" if self.config.backbone.name else "tokenizer.model"

    def read_tokenizer(self, model: str) -> Tokenizer:
        """Reads the tokenizer from the workdir or the export that these facts describe."""
        kind = BytePairTokenizer if self.config.backbone.name else SentencePieceTokenizer
        return kind.read(model_file(model, self.tokenizer_file))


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
