"""How often free decoding, with no forced stop, writes the number of words asked for."""

import re
from collections.abc import Sequence

import numpy as np

from flexrel_jax.evaluation.metrics.bootstrap import mean_estimates
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import (
    EvaluationTask,
    Example,
    Prediction,
    Scores,
    image_rng,
    object_boxes,
)
from flexrel_jax.inference.prompts import Prompt
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.phrase_words import PREPOSITIONS
from flexrel_jax.input_pipeline.tokenizer import count_words
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pictures.drawing import Marked

_PAPER = (0.99, 0.96, 0.95, 0.96, 0.94, 0.97, 0.95, 0.95)
_CANNOT_END = PREPOSITIONS | {"a", "an", "the", "and", "or", "but", "while", "as"}


def dangles(caption: str) -> bool:
    """Whether a caption ends on an article, a preposition or a conjunction, as one that was cut short does."""
    return not _CANNOT_END.isdisjoint(re.findall(r"[\w'-]+", caption.lower())[-1:])


class LengthCompliance(EvaluationTask):
    """Counts the words of one box's captions at each length."""

    published = {f"exact_{length}": f"FlexCap, COCO: {share}" for length, share in enumerate(_PAPER, 1)}

    def set_up(self) -> None:
        self._lengths = range(1, self.config.eval.longest_length + 1)
        self.protocol = (
            f"One random object an image, captioned at lengths 1 to {self._lengths[-1]} by greedy decoding with no "
            "forced stop. dangling is the share that end on an article, a preposition or a conjunction, and "
            "mean_length is in words."
        )

    def settings(self) -> object:
        return len(self._lengths)

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        boxes = [image_rng(record).permutation(object_boxes(record))[:1] for record in records]
        captions = subject.predictor.generate(scene, boxes, [Prompt(length) for length in self._lengths])

        predictions: list[Prediction | None] = []
        for image_boxes, image_captions in zip(boxes, captions, strict=True):
            if len(image_boxes):
                texts = [caption.text for caption in image_captions[0]]
                predictions.append({"box": image_boxes[0].tolist(), "captions": texts})
            else:
                predictions.append(None)
        return predictions

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        words = np.array([list(map(count_words, prediction["captions"])) for prediction in predictions])
        exact = words == np.array(self._lengths)
        by_image = exact.mean(axis=1)
        by_length = {f"exact_{length}": column for length, column in enumerate(exact.T, 1)}
        mean_lengths = {f"mean_length_{length}": column for length, column in enumerate(words.T, 1)}
        dangling = [np.mean(list(map(dangles, prediction["captions"]))) for prediction in predictions]
        estimates = mean_estimates({"exact": by_image, "dangling": dangling, **by_length, **mean_lengths})
        return Scores(estimates, list(map(_example, predictions, by_image)))


def _example(prediction: Prediction, quality: float) -> Example:
    lines = [f"{length}: {text}" for length, text in enumerate(prediction["captions"], 1)]
    return Example(prediction["index"], quality, [Marked(prediction["box"], lines)])
