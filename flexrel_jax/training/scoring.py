"""Records each evaluation of a run, and keeps the checkpoint that scores best."""

import logging
from collections.abc import Mapping, Sequence
from typing import Protocol

from flexrel_jax.config.keys import flatten_keys
from flexrel_jax.config.schema import Config
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.errors import unknown_name
from flexrel_jax.storage.best_checkpoint import HELD_OUT, best_step, score_name, scores_in
from flexrel_jax.storage.checkpoints import Checkpoints, saved_steps
from flexrel_jax.storage.saved_models import SavedModel
from flexrel_jax.storage.workdir import Workdir
from flexrel_jax.training.metric_log import MetricLog

logger = logging.getLogger(__name__)

Results = Mapping[str, Mapping[str, float]]  # by task, then by metric


class Evaluator(Protocol):
    """What training needs of evaluation."""

    held_out: Source  # without any distractors
    sample_captions: list[list[str]]  # by box, from the latest call

    def __call__(self, saved: SavedModel) -> Results: ...


def check_keep_best(config: Config) -> None:
    """Refuses a score of a task that the run does not have. A task's metrics are known only once it has run."""
    task, _, _ = score_name(config.keep_best).partition(".")
    tasks = [HELD_OUT, *config.eval.tasks, *config.eval.extra_tasks]
    if config.keep_best and task not in tasks:
        raise unknown_name("task in keep_best, which takes TASK.METRIC:", task, tasks)


class Scoring:
    """The scores of one run so far."""

    def __init__(self, config: Config, workdir: Workdir, log: MetricLog, checkpoints: Checkpoints) -> None:
        self._config = config
        self._log = log
        self._checkpoints = checkpoints
        steps = saved_steps(workdir.checkpoints)
        self._scored = [entry for entry in workdir.read_metrics() if entry["step"] in steps and scores_in(entry)]
        checkpoints.keep_as_best(best_step(self._scored, config.keep_best))

    def was_interrupted_at(self, step: int) -> bool:
        """Whether this step was to be evaluated, and the run ended before it was."""
        is_due = step > 0 and self._config.eval_steps > 0 and step % self._config.eval_steps == 0
        return is_due and all(entry["step"] != step for entry in self._scored)

    def record(self, step: int, results: Results, sample_captions: Sequence[Sequence[str]]) -> None:
        """Logs the results of a step whose checkpoint is the latest."""
        scores = flatten_keys(results)
        self._log.write_captions(step, sample_captions)
        self._log.write_scores(step, scores)
        self._scored.append({"step": step, **scores})
        best = best_step(self._scored, self._config.keep_best)
        self._checkpoints.keep_as_best(best)

        name = score_name(self._config.keep_best)
        if name in scores:
            logger.info("step %d: %s %.4f (the best is step %s)", step, name, scores[name], best)
        elif name and name.partition(".")[0] in results:
            logger.warning("Warning: this step cannot be the best. %s", unknown_name("keep_best score", name, scores))
