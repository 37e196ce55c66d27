"""Runs a config's evaluation tasks: every host predicts, and the lead host scores and writes the results."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from flexrel_jax.config.schema import Config
from flexrel_jax.distributed import processes
from flexrel_jax.evaluation import report, samples
from flexrel_jax.evaluation.host_predictions import HostPredictions
from flexrel_jax.evaluation.saved_predictions import discard_saved
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks import catalogue
from flexrel_jax.evaluation.tasks.base import NotApplicable, Prediction
from flexrel_jax.input_pipeline.source_checks import count_overlap
from flexrel_jax.input_pipeline.sources.base import Source, WithDistractors
from flexrel_jax.input_pipeline.sources.catalogue import open_checked_source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.storage.saved_models import SavedModel

logger = logging.getLogger(__name__)

Results = dict[str, dict[str, float]]  # by task, then by metric


class Evaluator:
    """Evaluates saved models on a config's data and tasks.

    It opens the data and sets the tasks up at once, so that a mistake shows before training and not after it.
    """

    def __init__(self, config: Config, output: epath.Path) -> None:
        self.config = config
        self.output = output
        self.details: dict[str, Any] = {}  # the latest details.json, on the lead host
        self.sample_captions: list[list[str]] = []  # by box
        self._skips = SkipReport()
        catalogue.check_names(config.eval)
        if not config.data.eval.is_given:
            raise InputError("data.eval names no source to evaluate on.")
        self.held_out = open_checked_source(config.data.eval, self._skips)
        self._source = self.held_out
        if config.data.distractors.is_given:
            self._source = WithDistractors(self.held_out, open_checked_source(config.data.distractors, self._skips))
        self._tasks = catalogue.set_up_tasks(config, self._source, self._skips)

    def warn_of_overlap(self, training_sources: Mapping[str, Source]) -> None:
        """Says so if the evaluation images are not held out from training."""
        for name, training in training_sources.items():
            if count := count_overlap(self._source, training):
                logger.warning(
                    "Warning: %s of the %s evaluation images are also in data.train.%s, so the scores are not of "
                    "held-out data. Give both sources holdout=0.1 to split one dataset.",
                    *(f"{count:,}", f"{len(self._source):,}", name),
                )

    def fetch_models(self) -> None:
        """Downloads and opens the published models that the tasks will use, so that none fails after training."""
        for task in self._tasks.values():
            task.fetch_models()

    def discard_predictions(self) -> None:
        """Deletes what earlier evaluations saved for these tasks. Every host must call this."""
        if processes.is_lead():
            for name in self._tasks:
                discard_saved(self.output / "predictions", name)
        processes.barrier("predictions discarded")

    def __call__(self, saved: SavedModel) -> Results:
        """Evaluates one model and writes its result files. Every host must call this, and gets the same scores."""
        subject = Subject(saved, self.config)
        with self._skips.recording() as skipped:
            predictions = self._predict(subject)
        self._collect_skips(skipped)
        results = self._score(subject, predictions) if processes.is_lead() else {}
        return processes.gather(results)[0]

    def _predict(self, subject: Subject) -> dict[str, list[Prediction]]:
        """Gives each task's predictions from all hosts, in the order of the images."""
        this_host = HostPredictions(subject, self._source, self._tasks, self.output / "predictions", self._skips)
        predictions: dict[str, list[Prediction]] = {name: [] for name in self._tasks}
        for from_host in processes.gather(this_host.make()):
            for name in self._tasks:
                predictions[name] += from_host[name]
        return predictions

    def _collect_skips(self, skipped_here: list[tuple[str, str]]) -> None:
        """Adds what the other hosts skipped in their own images. What opening the data skipped, the lead has seen."""
        _, *other_hosts = processes.gather(skipped_here)
        if processes.is_lead():
            for cause, item in itertools.chain.from_iterable(other_hosts):
                self._skips.add(cause, item)

    def _score(self, subject: Subject, predictions: Mapping[str, Sequence[Prediction]]) -> Results:
        scored = []
        for name, task in self._tasks.items():
            try:
                if not predictions[name]:
                    raise NotApplicable("no image has what it needs")
                scores = task.score(subject, predictions[name])
            except NotApplicable as reason:
                logger.warning("Leaving out %s: %s.", name, reason)
            else:
                scored.append(report.Scored(name, task, len(predictions[name]), scores))
        self._skips.log()
        if not scored:
            raise InputError(f"{self._source.name}: no image could be evaluated.")

        if any(entry.task.needs_scene for entry in scored):
            self._draw_samples(subject, predictions)
        self.details = report.write_results(scored, subject, self._source, self._skips, self.output)
        return {entry.name: entry.values for entry in scored}

    def _draw_samples(self, subject: Subject, predictions: Mapping[str, Sequence[Prediction]]) -> None:
        """Draws the first images that have a prediction, since those are known to be readable."""
        positions: set[int] = set()
        for task_predictions in predictions.values():
            positions.update(prediction["index"] for prediction in task_predictions[: samples.IMAGES])
        records = [self._source[position] for position in sorted(positions)[: samples.IMAGES]]
        self.sample_captions = samples.draw_samples(subject, records, self.output)
