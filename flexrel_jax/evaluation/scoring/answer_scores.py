"""Scores answers to questions, by each benchmark's own metric."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from flexrel_jax.evaluation.metrics.bootstrap import Estimates, mean_estimates
from flexrel_jax.evaluation.metrics.vqa import vqa_accuracy
from flexrel_jax.input_pipeline.sources.questions import Question
from flexrel_jax.input_pipeline.support.errors import shortened

logger = logging.getLogger(__name__)

_MANY_ANSWERS = 0.25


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


def too_long(questions: Sequence[Question], answers: Mapping[str, str]) -> Float[np.ndarray, " questions"]:
    """Marks each answer that has more words than any true one, and warns if that is what keeps the score down."""

    def is_too_long(question: Question) -> bool:
        longest = max(len(truth.split()) for truth in question.answers)
        words = answers.get(question.question_id, "").lower().split()
        return len([word for word in words if word not in ("a", "an", "the")]) > longest

    marked = np.array([is_too_long(question) for question in questions], float)
    if marked.mean() > _MANY_ANSWERS:
        logger.warning(
            "Warning: %.0f%% of the answers are too long to match any true one, so they score 0 whatever they say. "
            'One is "%s". The benchmark wants a word or two: use a language model that keeps to that.',
            *(100 * marked.mean(), shortened(answers[questions[int(marked.argmax())].question_id])),
        )
    return marked


def mean_by_image(questions: Sequence[Question], scores: Mapping[str, Float[np.ndarray, " questions"]]) -> Estimates:
    """Estimates each metric's mean over questions, with the questions of one image resampled together."""
    image_ids = [question.image_id or question.question_id for question in questions]
    _, images = np.unique(image_ids, return_inverse=True)
    sums = {name: np.bincount(images, by_question) for name, by_question in scores.items()}
    return mean_estimates(sums, counts=np.bincount(images))
