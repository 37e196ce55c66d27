"""Names the class of each ground-truth box: by likelihood, or by the paper's sampled captions."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from flexrel_jax.evaluation.metrics.classification import classification_metrics
from flexrel_jax.evaluation.metrics.retrieval import unit
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import Example, NotApplicable, Prediction, Scores, Task
from flexrel_jax.inference.prompts import Prompt, Sampling
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.models.flexrel import Scene
from flexrel_jax.pictures.drawing import Marked
from flexrel_jax.pretrained.text_models import load_text_tower

_SAMPLES, _LENGTHS = 20, (1, 2, 3, 4)
_SOFTMAX_SCALE = 100  # CLIP's


class RegionClassification(Task):
    protocol = "Ground-truth boxes without crowds; the class names are ranked by p(length) p(name | length)."

    def set_up(self) -> None:
        if Style.LABEL not in self.source.styles or not self.source.class_names:
            raise NotApplicable("the data has no class labels")
        self._numbers = {name: number for number, name in enumerate(self.source.class_names)}

    def settings(self) -> object:
        return self.source.class_names

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        objects = [record.of_style(Style.LABEL) for record in records]
        return [
            {"boxes": own.boxes.tolist(), "labels": [self._numbers[name] for name in own.texts], "evidence": evidence}
            if own.texts
            else None
            for own, evidence in zip(objects, self._evidence(subject, scene, [o.boxes for o in objects]), strict=True)
        ]

    def _evidence(self, subject: Subject, scene: Scene, boxes: list[np.ndarray]) -> list[list[object]]:
        """By image and box."""
        return [
            own.tolist() for own in subject.predictor.log_likelihood(scene, boxes, list(self._numbers), Style.LABEL)
        ]

    def _logits(self, evidence: list[list[object]]) -> Float[np.ndarray, "boxes classes"]:
        return np.array(evidence)

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        logits = self._logits([box for p in predictions for box in p["evidence"]])
        # Normalised over the classes, so that average precision can compare boxes.
        scores = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        counts, names, examples = [len(p["labels"]) for p in predictions], self.source.class_names, []
        for p, own in zip(predictions, np.split(scores, np.cumsum(counts)[:-1]), strict=True):
            guesses = zip(p["boxes"], own.argmax(axis=1), p["labels"], strict=True)
            marked = [Marked(box, [f"{names[guess]} (truth: {names[label]})"]) for box, guess, label in guesses]
            examples.append(Example(p["index"], own[np.arange(len(own)), p["labels"]].mean(), marked))
        labels, images = np.concatenate([p["labels"] for p in predictions]), np.repeat(np.arange(len(counts)), counts)
        return Scores(classification_metrics(scores, labels, images), examples)


class SampledClassification(RegionClassification):
    slow = True
    published = {"map": "FlexCap, COCO val2017 at 448 px, with CLIP's text tower: 0.850"}

    def set_up(self) -> None:
        super().set_up()
        self.protocol = (
            f"FlexCap's: on ground-truth boxes, {_SAMPLES} nucleus samples at each length from 1 to 4. Their mean "
            f"embedding by {self.config.eval.text_tower} is compared with each class name's."
        )

    def settings(self) -> object:
        return self.source.class_names, self.config.seed

    def _evidence(self, subject: Subject, scene: Scene, boxes: list[np.ndarray]) -> list[list[object]]:
        prompts = [Prompt(length) for length in _LENGTHS for _ in range(_SAMPLES)]
        sampled = subject.predictor.generate(scene, boxes, prompts, sampling=Sampling(seed=self.config.seed))
        return [[[caption.text for caption in box] for box in image] for image in sampled]

    def _logits(self, evidence: list[list[object]]) -> Float[np.ndarray, "boxes classes"]:
        embedder = load_text_tower(self.config.eval.text_tower, FLOAT32)
        texts, where = np.unique(np.array(evidence, object), return_inverse=True)
        vectors = embedder.embed(texts.tolist())
        means = unit(np.array([vectors[own].mean(axis=0) for own in where.reshape(len(evidence), -1)]))
        return _SOFTMAX_SCALE * means @ embedder.embed(self.source.class_names).T
