"""The built-in tasks by name, and how a config's tasks are set up."""

import logging
import re

from flexrel_jax.config.schema import Config, EvalConfig
from flexrel_jax.evaluation.tasks.base import EvaluationTask, NotApplicable
from flexrel_jax.evaluation.tasks.caption_truth import CaptionTruth
from flexrel_jax.evaluation.tasks.captioning import ImageCaptioning, RegionCaptioning
from flexrel_jax.evaluation.tasks.colour_naming import ColourNaming
from flexrel_jax.evaluation.tasks.dense_captioning import DenseCaptioning
from flexrel_jax.evaluation.tasks.grounding import Grounding
from flexrel_jax.evaluation.tasks.length_compliance import LengthCompliance
from flexrel_jax.evaluation.tasks.mask_classification import MaskClassification
from flexrel_jax.evaluation.tasks.open_ended_detection import OpenEndedDetection
from flexrel_jax.evaluation.tasks.question_answering import QuestionAnswering
from flexrel_jax.evaluation.tasks.region_classification import RegionClassification, SampledClassification
from flexrel_jax.evaluation.tasks.relational_analogy import RelationalAnalogy
from flexrel_jax.evaluation.tasks.relational_preference import RelationalPreference
from flexrel_jax.evaluation.tasks.relational_retrieval import RelationalRetrieval
from flexrel_jax.evaluation.tasks.user_task_adapter import UserTaskAdapter
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.storage.best_checkpoint import HELD_OUT

logger = logging.getLogger(__name__)

BUILT_IN_TASKS: dict[str, type[EvaluationTask]] = {
    "region_classification": RegionClassification,
    "region_classification_sampled": SampledClassification,
    "mask_classification": MaskClassification,
    "grounding": Grounding,
    "length_compliance": LengthCompliance,
    "caption_truth": CaptionTruth,
    "colour_naming": ColourNaming,
    "image_captioning": ImageCaptioning,
    "region_captioning": RegionCaptioning,
    "dense_captioning": DenseCaptioning,
    "open_ended_detection": OpenEndedDetection,
    "relational_retrieval": RelationalRetrieval,
    "relational_preference": RelationalPreference,
    "relational_analogy": RelationalAnalogy,
    "question_answering": QuestionAnswering,
}
_SAFE_NAME = re.compile(r"\w[\w-]{0,63}")  # as a folder's name, a TensorBoard tag and a part of a --config flag


def check_names(options: EvalConfig) -> None:
    """Refuses an unknown built-in task, and a name that a user's task cannot have."""
    for name in options.extra_tasks:
        if name in BUILT_IN_TASKS or name == HELD_OUT:
            raise InputError(f"eval.extra_tasks.{name}: a built-in task has that name. Give yours another.")
        if not _SAFE_NAME.fullmatch(name):
            raise InputError(
                f"eval.extra_tasks: '{name}' cannot name a task. "
                "Use up to 64 letters, digits, '_' and '-', with no '-' at the start."
            )
    for name in options.tasks:
        if name in options.extra_tasks:
            raise InputError(f"eval.tasks is for built-in tasks. Remove '{name}': all of eval.extra_tasks run anyway.")
        if name not in BUILT_IN_TASKS:
            raise unknown_name("evaluation task", name, BUILT_IN_TASKS)


def set_up_tasks(config: Config, source: Source, skips: SkipReport) -> dict[str, EvaluationTask]:
    """Gives the built-in tasks that the data supports, and then the user's."""
    tasks: dict[str, EvaluationTask] = {}
    for name in config.eval.tasks:
        try:
            tasks[name] = BUILT_IN_TASKS[name](config, source, skips)
        except NotApplicable as reason:
            logger.warning("Leaving out %s: %s.", name, reason)
    for name in config.eval.extra_tasks:
        tasks[name] = UserTaskAdapter(name, config, source, skips)
    if not tasks:
        raise InputError("None of eval.tasks can be run.")
    return tasks
