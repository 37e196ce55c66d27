"""Runs a config's tasks. Each host takes its share of the images, and encodes each of them once for all tasks."""

import functools
import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from flexrel_jax.config.schema import Config
from flexrel_jax.distributed import processes
from flexrel_jax.evaluation import report
from flexrel_jax.evaluation.samples import draw_samples
from flexrel_jax.evaluation.saved_predictions import SavedPredictions
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import NotApplicable, Prediction, Task
from flexrel_jax.evaluation.tasks.captioning import ImageCaptioning, RegionCaptioning
from flexrel_jax.evaluation.tasks.dense_captioning import DenseCaptioning
from flexrel_jax.evaluation.tasks.length_compliance import LengthCompliance
from flexrel_jax.evaluation.tasks.open_ended_detection import OpenEndedDetection
from flexrel_jax.evaluation.tasks.question_answering import QuestionAnswering
from flexrel_jax.evaluation.tasks.region_classification import RegionClassification, SampledClassification
from flexrel_jax.evaluation.tasks.relational_retrieval import RelationalPreference, RelationalRetrieval
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, read_image_file
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import WithDistractors
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.storage.saved_models import SavedModel

logger = logging.getLogger(__name__)

TASKS: dict[str, type[Task]] = {
    "region_classification": RegionClassification,
    "region_classification_sampled": SampledClassification,
    "length_compliance": LengthCompliance,
    "image_captioning": ImageCaptioning,
    "region_captioning": RegionCaptioning,
    "dense_captioning": DenseCaptioning,
    "open_ended_detection": OpenEndedDetection,
    "relational_retrieval": RelationalRetrieval,
    "relational_preference": RelationalPreference,
    "question_answering": QuestionAnswering,
}
Results = dict[str, dict[str, float]]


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
        if config.data.distractors.kind:
            self._source = WithDistractors(self._source, open_source(config.data.distractors, self._skips))
        self._tasks: dict[str, Task] = {}
        for name in config.eval.tasks:
            try:
                self._tasks[name] = TASKS[name](config, self._source, self._skips)
            except NotApplicable as reason:
                logger.warning("Leaving out %s: %s.", name, reason)
        if not self._tasks:
            raise InputError("None of eval.tasks can be run.")
        self.details: dict[str, Any] = {}
        self.sample_captions: list[str] = []

    def __call__(self, saved: SavedModel) -> Results:
        subject = Subject(saved, self.config)
        by_process = processes.gather(self._predict(subject))
        skipped = processes.gather(self._skips.as_dict())
        results: Results = {}
        if processes.is_lead():
            for other in skipped[1:]:
                self._skips.merge(other)
            results = self._score(subject, {name: [p for own in by_process for p in own[name]] for name in self._tasks})
        return processes.gather(results)[0]

    def _predict(self, subject: Subject) -> dict[str, list[Prediction]]:
        """This host's predictions, from disk where an earlier run made them."""
        made_from = subject.saved.fingerprint, subject.predictor.model.compute.dtype, self._source.fingerprint
        stores = {
            name: SavedPredictions(self.output / "predictions", name, (made_from, task.settings()))
            for name, task in self._tasks.items()
        }
        predictions: dict[str, list[Prediction]] = {name: [] for name in self._tasks}
        loader = functools.cache(lambda: subject.loader(self._source))
        size, reused = self.config.eval.images_per_device * jax.local_device_count(), 0
        for batch in in_batches(self._my_records(), size):
            wanted = {name: [key for key, index, _ in batch if self._covers(name, index)] for name in self._tasks}
            to_do = [name for name, keys in wanted.items() if not stores[name].by_image.keys() >= set(keys)]
            reused += 0 if to_do else len(batch)
            scene: Any = None
            if any(self._tasks[name].needs_scene for name in to_do):
                batch, images = self._load(batch, loader())
                scene = subject.predictor.scene(np.stack(images + images[:1] * (size - len(batch)))) if batch else None
            for name, task in self._tasks.items():
                own = [entry for entry in batch if self._covers(name, entry[1])]
                if own and name in to_do:
                    made = task.predict(subject, scene, [record for _, _, record in own])
                    stores[name].add({key: entry for (key, _, _), entry in zip(own, made, strict=True)})
                for key, index, record in own:
                    if (entry := stores[name].by_image[key]) is not None:
                        predictions[name].append({"index": index, "image_id": record.image_id, **entry})
        for store in stores.values():
            store.flush()
        if reused:
            logger.info("Reused the saved predictions of %d images", reused)
        return predictions

    def _covers(self, task: str, index: int) -> bool:
        return not (self._tasks[task].slow and 0 < self.config.eval.slow_task_images <= index)

    def _my_records(self) -> Iterator[tuple[str, int, Record]]:
        """Each with its index, and a key that changes with the image file."""
        start, stop = (len(self._source) * (jax.process_index() + i) // jax.process_count() for i in (0, 1))
        records = progress(self._source.scan(start, stop), "Evaluating", "images", stop - start)
        for index, record in enumerate(records, start):
            try:
                content = record.image_id.encode(errors="replace") + read_image_file(record.image)
                yield f"{index}-{hashlib.sha256(content).hexdigest()[:12]}", index, record
            except UnreadableImage as error:
                self._skips.add("unreadable image", str(error))

    def _load(
        self, batch: Sequence[tuple[str, int, Record]], load: Callable[[Record], np.ndarray]
    ) -> tuple[list[tuple[str, int, Record]], list[np.ndarray]]:
        readable, images = [], []
        for entry in batch:
            try:
                images.append(load(entry[2]))
                readable.append(entry)
            except UnreadableImage as error:
                self._skips.add("unreadable image", str(error))
        return readable, images

    def _score(self, subject: Subject, predictions: dict[str, list[Prediction]]) -> Results:
        scored = []
        for name, task in self._tasks.items():
            try:
                if not predictions[name]:
                    raise NotApplicable("no image has what it needs")
                scored.append(report.Scored(name, task, len(predictions[name]), task.score(subject, predictions[name])))
            except NotApplicable as reason:
                logger.warning("Leaving out %s: %s.", name, reason)
        self._skips.log()
        if not scored:
            raise InputError(f"{self._source.name}: no image could be evaluated.")
        if any(entry.task.needs_scene for entry in scored):
            first = {entry["index"] for own in predictions.values() for entry in own[:6]}
            self.sample_captions = draw_samples(subject, [self._source[i] for i in sorted(first)], self.output)
        self.details = report.write_results(scored, subject.saved, self._source, self._skips, self.output)
        return {entry.name: entry.values for entry in scored}
