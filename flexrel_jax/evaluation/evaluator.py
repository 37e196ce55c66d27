"""Runs a config's tasks. Each host takes its share of the images, and encodes each of them once for all tasks."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator

import jax
import numpy as np
from etils import epath

from flexrel_jax.evaluation.length_compliance import LengthCompliance
from flexrel_jax.evaluation.region_classification import RegionClassification
from flexrel_jax.evaluation.relational_retrieval import RelationalRetrieval
from flexrel_jax.evaluation.samples import draw_samples
from flexrel_jax.evaluation.task import NotApplicable, Prediction, Task
from flexrel_jax.inference.predictor import Predictor
from flexrel_jax.runtime import processes
from flexrel_jax.runtime.config import Config
from flexrel_jax.runtime.feature_cache import FeatureCache
from flexrel_jax.runtime.workdir import SavedModel
from flexrel_jax.training.program import encoder_is_frozen
from input_pipeline.errors import InputError, unknown_name
from input_pipeline.files import cache_root, write_json
from input_pipeline.images import UnreadableImage, load_pixels
from input_pipeline.progress import progress
from input_pipeline.records import Record
from input_pipeline.skips import SkipReport
from input_pipeline.sources.catalogue import open_source

logger = logging.getLogger(__name__)

TASKS: dict[str, type[Task]] = {
    "region_classification": RegionClassification,
    "length_compliance": LengthCompliance,
    "relational_retrieval": RelationalRetrieval,
}
Results = dict[str, dict[str, float]]


@dataclasses.dataclass
class Outcome:
    results: Results
    sample_captions: list[str]


class Evaluator:
    """Opens the data at once, so that a mistake shows before training and not after it."""

    def __init__(self, config: Config, output: epath.Path) -> None:
        self.config, self.output, self._skips = config, output, SkipReport()
        for name in config.eval.tasks:
            if name not in TASKS:
                raise unknown_name("evaluation task", name, TASKS)
        if not config.data.eval.kind:
            raise InputError("data.eval names no source to evaluate on.")
        self._source = open_source(config.data.eval, self._skips)
        self._tasks: dict[str, Task] = {}
        for name in config.eval.tasks:
            try:
                self._tasks[name] = TASKS[name](config, self._source)
            except NotApplicable as reason:
                logger.warning("Leaving out %s: %s.", name, reason)
        self.outcome = Outcome({}, [])

    def __call__(self, saved: SavedModel) -> Results:
        predictor = Predictor(saved, self.config.compute)
        predictions: dict[str, list[Prediction]] = {name: [] for name in self._tasks}
        samples: list[str] | None = None
        for indices, records, images in self._batches(self._image_loader(saved, predictor)):
            scene = predictor.scene(images)
            for name, task in self._tasks.items():
                for index, record, entry in zip(indices, records, task.predict(predictor, scene, records), strict=True):
                    if entry is not None:
                        predictions[name].append({"index": index, "image_id": record.image_id, **entry})
            if samples is None and processes.is_lead():
                samples = draw_samples(predictor, scene, records, self.output / "samples.png")

        by_process = processes.gather(predictions)
        self._skips.log()
        results: Results = {}
        for name, task in self._tasks.items():
            merged = sorted((entry for own in by_process for entry in own[name]), key=lambda entry: entry["index"])
            if not merged:
                raise InputError(f"{self._source.name}: no image could be used for {name}.")
            try:
                results[name] = task.score(merged)
            except NotApplicable as reason:
                logger.warning("Leaving out %s: %s.", name, reason)
        if processes.is_lead():
            write_json(self.output / "skipped.json", self._skips.as_dict())
            write_json(self.output / "results.json", results)
        self.outcome = Outcome(results, samples or [])
        return results

    def _image_loader(self, saved: SavedModel, predictor: Predictor) -> Callable[[Record], np.ndarray]:
        if not (self.config.data.cache_features and encoder_is_frozen(self.config, saved.weights)):
            return functools.partial(load_pixels, size=saved.config.input_size)
        cache = FeatureCache(cache_root(self.config.data.cache_dir), predictor.model, saved.weights)
        cache.fill(self._source)
        return cache.load

    def _batches(self, load: Callable[[Record], np.ndarray]) -> Iterator[tuple[list[int], list[Record], np.ndarray]]:
        """This host's images. The last batch is padded to the others' shape, but has only its own records."""
        size = self.config.eval.images_per_device * jax.local_device_count()
        start, stop = (len(self._source) * (jax.process_index() + i) // jax.process_count() for i in (0, 1))
        batch: list[tuple[int, Record, np.ndarray]] = []
        for index, record in enumerate(
            progress(self._source.scan(start, stop), "Evaluating", "images", stop - start), start
        ):
            try:
                batch.append((index, record, load(record)))
            except UnreadableImage as error:
                self._skips.add("unreadable image", str(error))
            if len(batch) == size or (batch and index == stop - 1):
                indices, records, images = map(list, zip(*batch, strict=True))
                yield indices, records, np.stack(images + images[:1] * (size - len(batch)))
                batch = []
