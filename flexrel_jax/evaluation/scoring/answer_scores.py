"""Scores answers to questions, by each benchmark's own metric."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from flexrel_jax.evaluation.metrics.bootstrap import Estimates, mean_estimates
from flexrel_jax.evaluation.metrics.vqa import vqa_accuracy
from flexrel_jax.input_pipeline.sources.questions import Question


def question_scores(
    questions: Sequence[Question], answers: Mapping[str, str], exact_match: bool, always_stem: bool = False
) -> Float[np.ndarray, " questions"]:
    """Scores each question's answer, given by question id. A question with no answer scores 0."""

    def score(question: Question) -> float:
        answer = answers.get(question.question_id)
        if answer is None:
            return 0.0
        if exact_match:
            return float(answer == question.answers[0])
        return vqa_accuracy(answer, question.answers, by_stems=always_stem or question.stemmed)

    return np.array([score(question) for question in questions])


def mean_by_image(questions: Sequence[Question], scores: Mapping[str, Float[np.ndarray, " questions"]]) -> Estimates:
    """Estimates each metric's mean over questions, with the questions of one image resampled together."""
    image_ids = [question.image_id or question.question_id for question in questions]
    _, images = np.unique(image_ids, return_inverse=True)
    sums = {name: np.bincount(images, by_question) for name, by_question in scores.items()}
    return mean_estimates(sums, counts=np.bincount(images))
