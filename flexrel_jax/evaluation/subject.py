"""The model under evaluation, with what tasks need to run it."""

import functools
from collections.abc import Callable

import numpy as np

from flexrel_jax.api import Model
from flexrel_jax.config.schema import Config
from flexrel_jax.inference.predictor import Predictor
from flexrel_jax.input_pipeline.formats.images import load_pixels
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.files import cache_root
from flexrel_jax.pretrained.owl.detector import Detector
from flexrel_jax.storage.feature_cache import FeatureCache
from flexrel_jax.storage.saved_models import SavedModel
from flexrel_jax.training.program import encoder_is_frozen


class Subject:
    def __init__(self, saved: SavedModel, config: Config) -> None:
        self.saved, self.predictor, self._config = saved, Predictor(saved, config.compute), config

    @functools.cached_property
    def detector(self) -> Detector:
        return Detector(self._config.eval.detector)

    @functools.cached_property
    def model(self) -> Model:
        return Model(self.saved)

    @property
    def caches_features(self) -> bool:
        return self._config.data.cache_features and encoder_is_frozen(self._config, self.saved.weights)

    def loader(self, source: Source) -> Callable[[Record], np.ndarray]:
        """Gives what `Predictor.scene` takes: a frozen encoder's cached features, or else pixels."""
        if not self.caches_features:
            return functools.partial(load_pixels, size=self.saved.config.input_size)
        cache = FeatureCache(cache_root(self._config.data.cache_dir), self.predictor.model, self.saved.weights)
        cache.fill(source)
        return cache.load
