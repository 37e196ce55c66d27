"""Opens a config's training data and finds its tokenizer."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from flexrel_jax.config.schema import Config
from flexrel_jax.input_pipeline.order import DataOrder
from flexrel_jax.input_pipeline.packing import Packer
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.rows import TrainingRows
from flexrel_jax.input_pipeline.sentencepiece_tokenizer import SentencePieceTokenizer
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.tokenizer import Tokenizer
from flexrel_jax.pretrained.hub import model_file
from flexrel_jax.pretrained.text_embedder import TextEmbedder
from flexrel_jax.storage.any_model import read_facts, read_tokenizer
from flexrel_jax.storage.saved_models import ModelFacts
from flexrel_jax.storage.workdir import Workdir

logger = logging.getLogger(__name__)

_TOKENIZER_IMAGES = 10_000
_TOKENIZER_TEXTS_PER_IMAGE = 200


class TrainingData:
    def __init__(self, config: Config) -> None:
        if not config.data.train:
            raise InputError("data.train names no source to train on.")
        self._config, self.skips = config, SkipReport()
        self.sources = {name: open_source(source, self.skips) for name, source in sorted(config.data.train.items())}
        self.skips.log()

    @property
    def relational(self) -> bool:
        """Whether there is a relational loss: it needs a weight and anonymous captions."""
        return self._config.relational.weight > 0 and any(Style.ANONYMOUS in s.styles for s in self.sources.values())

    def describe(self) -> dict[str, Any]:
        return {
            name: {"images": len(source), "content": source.fingerprint, "weight": self._config.data.train[name].weight}
            for name, source in self.sources.items()
        }

    def model_facts(self, workdir: Workdir) -> ModelFacts:
        """What the model learns from, here or in the run that it starts from."""
        config = self._config
        start = str(workdir.path) if workdir.latest_step() else config.init_from
        earlier = read_facts(start) if start else ModelFacts(config.model)
        labelled = [s for s in self.sources.values() if Style.LABEL in s.styles and config.data.style_weights.label]
        labels = sorted({*earlier.labels, *(name for source in labelled for name in source.class_names)})
        return ModelFacts(
            config.model, config.relational.text_model if self.relational else earlier.text_model, tuple(labels)
        )

    def rows(
        self, tokenizer: Tokenizer, text_embedder: TextEmbedder | None, load_image: Callable[[Record], np.ndarray]
    ) -> TrainingRows:
        data, sources = self._config.data, list(self.sources.values())
        weights = [data.train[name].weight for name in self.sources]
        order = DataOrder([len(source) for source in sources], weights, self._config.seed, data.shuffle_block)
        tokenize = text_embedder.tokenize if text_embedder else None
        packer = Packer(
            self._config.row_layout, tokenizer, tokenize, dataclasses.astuple(data.style_weights), self.skips
        )
        return TrainingRows(sources, order, packer, load_image)

    def tokenizer(self, workdir: Workdir) -> Tokenizer:
        """The one the config names, else the resumed run's, else that of `init_from`, else one trained on the data."""
        config = self._config
        if config.tokenizer:
            is_file = config.tokenizer.endswith(".model")
            tokenizer = SentencePieceTokenizer.read(
                as_path(config.tokenizer) if is_file else model_file(config.tokenizer, "spiece.model")
            )
        elif workdir.latest_step():
            tokenizer = SentencePieceTokenizer.read(workdir.tokenizer)
        elif config.init_from:
            tokenizer = read_tokenizer(config.init_from)
        else:
            tokenizer = SentencePieceTokenizer.train(list(self._sample_texts()), config.model.vocab_size)
            logger.info("Trained a tokenizer of %s tokens", f"{tokenizer.size:,}")
        if tokenizer.size > config.model.vocab_size:
            raise InputError(
                f"model.vocab_size is {config.model.vocab_size}, and the tokenizer needs {tokenizer.size}."
            )
        return tokenizer

    def _sample_texts(self) -> Iterator[str]:
        for source in self.sources.values():
            indices = range(0, len(source), -(-len(source) // _TOKENIZER_IMAGES) | 1)
            for index in progress(indices, "Sampling text", "images"):
                yield from itertools.islice(source[index].texts, _TOKENIZER_TEXTS_PER_IMAGE)
