"""Names the class of each ground-truth box: by likelihood, or by the paper's sampled captions."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from flexrel_jax.evaluation.metrics.classification import classification_metrics
from flexrel_jax.evaluation.metrics.retrieval import unit
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import (
    EvaluationTask,
    Example,
    NotApplicable,
    Prediction,
    Scores,
    image_numbers,
)
from flexrel_jax.inference.prompts import Generation, Prompt, Sampling
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pictures.drawing import Marked
from flexrel_jax.pretrained.text_models import load_text_tower

_SAMPLES = 20
_LENGTHS = (1, 2, 3, 4)
_SOFTMAX_SCALE = 100  # CLIP's


class RegionClassification(EvaluationTask):
    """Classifies each box by how likely the model finds each class name."""

    protocol = "Ground-truth boxes without crowds; the class names are ranked by p(length) p(name | length)."

    def set_up(self) -> None:
        if Style.LABEL not in self.source.styles or not self.source.class_names:
            raise NotApplicable("the data has no class labels")
        self._class_numbers = {name: number for number, name in enumerate(self.source.class_names)}

    def settings(self) -> object:
        return self.source.class_names

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        labelled = [record.of_style(Style.LABEL) for record in records]
        evidence = self._evidence(subject, scene, [record.boxes for record in labelled])

        predictions: list[Prediction | None] = []
        for record, image_evidence in zip(labelled, evidence, strict=True):
            labels = [self._class_numbers[name] for name in record.texts]
            prediction = {"boxes": record.boxes.tolist(), "labels": labels, "evidence": image_evidence}
            predictions.append(prediction if labels else None)
        return predictions

    def _evidence(self, subject: Subject, scene: Scene, boxes: list[np.ndarray]) -> list[list[object]]:
        """Gives what the model says of each box, by image and box: here, each class name's log-likelihood."""
        by_image = subject.predictor.log_likelihood(scene, boxes, list(self._class_numbers), Style.LABEL)
        return [log_likelihoods.tolist() for log_likelihoods in by_image]

    def _logits(self, evidence: list[list[object]]) -> Float[np.ndarray, "boxes classes"]:
        """Turns each box's evidence into a score for each class."""
        return np.array(evidence)

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        evidence = []
        for prediction in predictions:
            evidence += prediction["evidence"]
        logits = self._logits(evidence)
        # Normalised over the classes, so that average precision can compare boxes.
        log_probs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)

        labels = np.concatenate([prediction["labels"] for prediction in predictions])
        counts = [len(prediction["labels"]) for prediction in predictions]
        log_probs_by_image = np.split(log_probs, np.cumsum(counts)[:-1])
        examples = list(map(self._example, predictions, log_probs_by_image))
        return Scores(classification_metrics(log_probs, labels, image_numbers(counts)), examples)

    def _example(self, prediction: Prediction, log_probs: Float[np.ndarray, "boxes classes"]) -> Example:
        names = self.source.class_names
        guesses = zip(prediction["boxes"], log_probs.argmax(axis=1), prediction["labels"], strict=True)
        marked = [Marked(box, [f"{names[guess]} (truth: {names[label]})"]) for box, guess, label in guesses]
        of_true_class = log_probs[np.arange(len(log_probs)), prediction["labels"]]
        return Example(prediction["index"], of_true_class.mean(), marked)


class SampledClassification(RegionClassification):
    """Classifies each box as the paper does, by how near its sampled captions are to each class name."""

    slow = True
    published = {"map": "FlexCap, COCO val2017 at 448 px, with CLIP's text tower: 0.850"}

    def set_up(self) -> None:
        super().set_up()
        self.protocol = (
            f"FlexCap's: on ground-truth boxes, {_SAMPLES} nucleus samples at each length from 1 to 4. Their mean "
            f"embedding by {self.config.eval.text_tower} is compared with each class name's."
        )

    def fetch_models(self) -> None:
        load_text_tower(self.config.eval.text_tower, FLOAT32)

    def settings(self) -> object:
        return self.source.class_names, self.config.seed

    def _evidence(self, subject: Subject, scene: Scene, boxes: list[np.ndarray]) -> list[list[object]]:
        prompts = []
        for length in _LENGTHS:
            prompts += [Prompt(length)] * _SAMPLES
        sampled = subject.predictor.generate(scene, boxes, prompts, sampling=Sampling(seed=self.config.seed))
        return [list(map(_texts, image_captions)) for image_captions in sampled]

    def _logits(self, evidence: list[list[object]]) -> Float[np.ndarray, "boxes classes"]:
        embedder = load_text_tower(self.config.eval.text_tower, FLOAT32)
        # Samples repeat a great deal, so each distinct text is embedded once.
        distinct_texts, text_numbers = np.unique(np.array(evidence, object), return_inverse=True)
        vectors = embedder.embed(distinct_texts.tolist())
        means = np.array([vectors[numbers].mean(axis=0) for numbers in text_numbers.reshape(len(evidence), -1)])
        return _SOFTMAX_SCALE * unit(means) @ embedder.embed(self.source.class_names).T


def _texts(captions: Sequence[Generation]) -> list[str]:
    return [caption.text for caption in captions]
