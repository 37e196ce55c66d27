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
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pretrained.owl.detector import Detector
from flexrel_jax.storage.feature_cache import FeatureCache
from flexrel_jax.storage.saved_models import SavedModel
from flexrel_jax.training.program import encoder_is_frozen


class Subject:
    """Gives tasks the model under evaluation, and loads the larger helpers only if one asks for them."""

    def __init__(self, saved: SavedModel, config: Config) -> None:
        self.saved = saved
        self.config = config
        self.predictor = Predictor(saved, config.compute)

    @functools.cached_property
    def detector(self) -> Detector:
        return Detector(self.config.eval.detector)

    @functools.cached_property
    def model(self) -> Model:
        """The model as the public API gives it."""
        return Model(self.saved)

    @functools.cached_property
    def caches_features(self) -> bool:
        """Whether images come from the feature cache, which holds what a frozen encoder makes of them."""
        return self.config.data.cache_features and encoder_is_frozen(self.config, self.saved.weights)

    def loader(self, source: Source) -> Callable[[Record], np.ndarray]:
        """Gives the function that loads a record for `scene`: its cached features, or else its pixels."""
        if not self.caches_features:
            return functools.partial(load_pixels, size=self.saved.config.input_size)
        cache = FeatureCache(cache_root(self.config.data.cache_dir), self.predictor.model, self.saved.weights)
        cache.fill(source)
        return cache.load

    def scene(self, loaded: np.ndarray) -> Scene:
        """Makes the scene of a batch of what `loader` gave."""
        if self.caches_features:
            return self.predictor.scene_of_features(loaded)
        return self.predictor.scene(loaded)
