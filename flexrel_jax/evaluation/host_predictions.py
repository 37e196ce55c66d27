"""Makes one host's predictions. The host takes its share of the images, and encodes each once for all tasks."""

import functools
import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath

from flexrel_jax.evaluation.saved_predictions import PredictionStore, SavedPredictions
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import EvaluationTask, Prediction
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, read_image_file
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.models.prefixes import Scene

logger = logging.getLogger(__name__)


class _Item(NamedTuple):
    """One image to evaluate."""

    key: str  # names its saved predictions, and changes with the image file
    position: int  # in the source
    record: Record


class HostPredictions:
    """One pass of a model over this host's images, for every task."""

    def __init__(
        self,
        subject: Subject,
        source: Source,
        tasks: Mapping[str, EvaluationTask],
        folder: epath.Path,
        skips: SkipReport,
    ) -> None:
        self._subject = subject
        self._source = source
        self._tasks = tasks
        self._skips = skips
        self._batch_size = subject.predictor.sizes.images(subject.config.eval.images_per_device)
        self._stores = {name: self._open_store(folder, name) for name in tasks}

    def make(self) -> dict[str, list[Prediction]]:
        """Gives each task's predictions, from disk where an earlier run made them."""
        predictions: dict[str, list[Prediction]] = {name: [] for name in self._tasks}
        reused = 0
        for batch in in_batches(self._items(), self._batch_size):
            unfinished = [name for name in self._tasks if not self._is_stored(name, batch)]
            if unfinished:
                readable = self._predict(unfinished, batch)
            else:
                readable = batch
                reused += len(batch)
            for name in self._tasks:
                predictions[name] += self._stored_predictions(name, readable)

        for store in self._stores.values():
            store.flush()
        if reused:
            logger.info("Reused the saved predictions of %d images", reused)
        return predictions

    def _open_store(self, folder: epath.Path, name: str) -> PredictionStore:
        task = self._tasks[name]
        if not task.saves_predictions:
            return PredictionStore()
        dtype = self._subject.predictor.model.compute.dtype
        model_and_data = (self._subject.saved.fingerprint, dtype, self._source.fingerprint)
        return SavedPredictions(folder, name, made_from=(model_and_data, task.settings()))

    def _items(self) -> Iterator[_Item]:
        """Yields this host's share of the source, without the images whose file cannot be read."""
        start = len(self._source) * jax.process_index() // jax.process_count()
        stop = len(self._source) * (jax.process_index() + 1) // jax.process_count()
        records = progress(self._source.scan(start, stop), "Evaluating", "images", stop - start)
        for position, record in enumerate(records, start):
            try:
                content = read_image_file(record.image)
            except UnreadableImage as error:
                self._skips.add("unreadable image", str(error))
                continue
            digest = hashlib.sha256(record.image_id.encode(errors="replace") + content).hexdigest()
            yield _Item(f"{position}-{digest[:12]}", position, record)

    def _items_of_task(self, name: str, batch: Sequence[_Item]) -> list[_Item]:
        """Gives the part of a batch that a task runs on: a slow task may stop after the source's first images."""
        limit = self._subject.config.eval.slow_task_images
        if limit and self._tasks[name].slow:
            return [item for item in batch if item.position < limit]
        return list(batch)

    def _is_stored(self, name: str, batch: Sequence[_Item]) -> bool:
        return all(item.key in self._stores[name].by_image for item in self._items_of_task(name, batch))

    def _predict(self, names: Sequence[str], batch: Sequence[_Item]) -> Sequence[_Item]:
        """Runs the named tasks on a batch and stores what they predict. Returns the images that could be decoded."""
        scene: Any = None
        if any(self._tasks[name].needs_scene for name in names):
            batch, scene = self._encode(batch)
        for name in names:
            items = self._items_of_task(name, batch)
            if items:
                made = self._tasks[name].predict(self._subject, scene, [item.record for item in items])
                self._stores[name].add({item.key: prediction for item, prediction in zip(items, made, strict=True)})
        return batch

    def _encode(self, batch: Sequence[_Item]) -> tuple[list[_Item], Scene | None]:
        """Gives the images that could be decoded, and their scene if there are any."""
        load = self._loader
        readable = []
        inputs = []
        for item in batch:
            try:
                inputs.append(load(item.record))
            except UnreadableImage as error:
                self._skips.add("unreadable image", str(error))
            else:
                readable.append(item)
        if not readable:
            return [], None
        padding = [inputs[0]] * (self._batch_size - len(inputs))  # one batch size compiles once
        return readable, self._subject.scene(np.stack(inputs + padding))

    @functools.cached_property
    def _loader(self) -> Callable[[Record], np.ndarray]:
        """Is made on first use, since it may fill the feature cache, which saved predictions do not need."""
        return self._subject.loader(self._source)

    def _stored_predictions(self, name: str, batch: Sequence[_Item]) -> list[Prediction]:
        predictions = []
        for item in self._items_of_task(name, batch):
            prediction = self._stores[name].by_image[item.key]
            if prediction is not None:
                predictions.append({"index": item.position, "image_id": item.record.image_id, **prediction})
        return predictions
