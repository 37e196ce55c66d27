"""Opens a config's training data and finds its tokenizer."""

import dataclasses
import logging
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from flexrel_jax.config.schema import Config
from flexrel_jax.input_pipeline.order import DataOrder, Lanes
from flexrel_jax.input_pipeline.packing import Packer
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.sampling import TrainingRows
from flexrel_jax.input_pipeline.sentencepiece_tokenizer import SentencePieceTokenizer
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.sources.catalogue import open_checked_source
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
from flexrel_jax.training.program import row_layout

logger = logging.getLogger(__name__)

_MOST_SENSIBLE_EPOCHS = 500
_TOKENIZER_IMAGES = 10_000
_TOKENIZER_TEXTS_PER_IMAGE = 200


class TrainingData:
    """The sources that a config trains on, and what follows from them."""

    def __init__(self, config: Config) -> None:
        if not config.data.train:
            raise InputError("data.train names no source to train on.")
        self._config = config
        self.skips = SkipReport()
        self.sources = {
            name: open_checked_source(source, self.skips) for name, source in sorted(config.data.train.items())
        }
        self.skips.log()

    @property
    def relational(self) -> bool:
        """Whether there is a relational loss: it needs a weight and anonymous captions."""
        has_anonymous_captions = any(Style.ANONYMOUS in source.styles for source in self.sources.values())
        return self._config.relational.weight > 0 and has_anonymous_captions

    def describe(self) -> dict[str, Any]:
        """What a run stores about its data, so that it resumes only on the same."""
        return {
            name: {"images": len(source), "content": source.fingerprint, "weight": self._config.data.train[name].weight}
            for name, source in self.sources.items()
        }

    def model_facts(self, workdir: Workdir) -> ModelFacts:
        """What the model learns from, here or in the run that it starts from."""
        config = self._config
        start = str(workdir.path) if workdir.latest_step() else config.init_from
        earlier = read_facts(start) if start else ModelFacts(config.model)
        labels = set(earlier.labels)
        for source in self.sources.values():
            if Style.LABEL in source.styles and config.data.style_weights.label:
                labels.update(source.class_names)
        text_model = config.relational.text_model if self.relational else earlier.text_model
        return ModelFacts(config.model, text_model, tuple(sorted(labels)))

    def rows(
        self, tokenizer: Tokenizer, text_embedder: TextEmbedder | None, load_image: Callable[..., np.ndarray]
    ) -> TrainingRows:
        """The function from a position in the run to its row."""
        packer = self._packer(tokenizer, text_embedder, self.skips)
        smallest_crop = self._config.data.smallest_crop
        return TrainingRows(list(self.sources.values()), self._order(), packer, load_image, smallest_crop)

    def held_out_rows(
        self,
        source: Source,
        tokenizer: Tokenizer,
        text_embedder: TextEmbedder | None,
        load_image: Callable[..., np.ndarray],
    ) -> TrainingRows:
        """Like `rows`, for the evaluation data. They are not cropped, and are the same whatever the run's seed."""
        order = DataOrder(sizes=[len(source)], weights=[1.0], seed=0)
        return TrainingRows([source], order, self._packer(tokenizer, text_embedder, SkipReport()), load_image)

    def _packer(self, tokenizer: Tokenizer, text_embedder: TextEmbedder | None, skips: SkipReport) -> Packer:
        return Packer(
            layout=row_layout(self._config),
            tokenizer=tokenizer,
            tokenize_query_text=text_embedder.tokenize if text_embedder else None,
            style_weights=dataclasses.astuple(self._config.data.style_weights),
            skips=skips,
        )

    def epochs(self) -> dict[str, float]:
        """How many passes the whole run makes over each source."""
        positions = self._config.total_steps * self._config.batch_size
        return dict(zip(self.sources, self._order().epochs(positions), strict=True))

    def warn_of_many_epochs(self) -> None:
        for name, epochs in self.epochs().items():
            if epochs > _MOST_SENSIBLE_EPOCHS:
                logger.warning(
                    "Warning: this run makes %s passes over the %s images of data.train.%s, so the model may learn "
                    "them by heart. Lower total_steps, or add data.",
                    *(f"{epochs:,.0f}", f"{len(self.sources[name]):,}", name),
                )

    def _order(self) -> DataOrder:
        config = self._config
        lane_count = math.gcd(config.data.lanes, config.batch_size)
        return DataOrder(
            sizes=[len(source) for source in self.sources.values()],
            weights=[config.data.train[name].weight for name in self.sources],
            seed=config.seed,
            shuffle_block=config.data.shuffle_block,
            lanes=Lanes(lane_count, config.batch_size // lane_count) if config.data.lanes else None,
        )

    def tokenizer(self, workdir: Workdir) -> Tokenizer:
        """The run's tokenizer, which must fit the model's vocabulary."""
        tokenizer = self._find_tokenizer(workdir)
        vocab_size = self._config.model.vocab_size
        if tokenizer.size > vocab_size:
            raise InputError(f"model.vocab_size is {vocab_size}, and the tokenizer needs {tokenizer.size}.")
        return tokenizer

    def _find_tokenizer(self, workdir: Workdir) -> Tokenizer:
        """The one the config names, else the resumed run's, else that of `init_from`, else one trained on the data."""
        config = self._config
        if config.model.backbone.name and not (config.init_from or workdir.latest_step()):
            raise InputError(f"To train on a backbone, start from it: --config.init_from={config.model.backbone.name}")
        if config.tokenizer.endswith(".model"):
            return SentencePieceTokenizer.read(as_path(config.tokenizer))
        if config.tokenizer:
            return SentencePieceTokenizer.read(model_file(config.tokenizer, "spiece.model"))
        if workdir.latest_step():
            return workdir.read_tokenizer()
        if config.init_from:
            return read_tokenizer(config.init_from)
        tokenizer = SentencePieceTokenizer.train(list(self._sample_texts()), config.model.vocab_size)
        logger.info("Trained a tokenizer of %s tokens", f"{tokenizer.size:,}")
        return tokenizer

    def _sample_texts(self) -> Iterator[str]:
        for source in self.sources.values():
            # An odd stride, so that data which alternates between kinds gives all of them.
            stride = math.ceil(len(source) / _TOKENIZER_IMAGES) | 1
            for index in progress(range(0, len(source), stride), "Sampling text", "images"):
                yield from source[index].texts[:_TOKENIZER_TEXTS_PER_IMAGE]
