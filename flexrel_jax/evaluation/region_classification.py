"""Ranks the class names by likelihood on ground-truth boxes."""

from collections.abc import Sequence

import numpy as np

from flexrel_jax.evaluation.metrics.classification import classification_metrics
from flexrel_jax.evaluation.task import NotApplicable, Prediction, Task
from flexrel_jax.inference.predictor import Predictor
from flexrel_jax.models.flexrel import Scene
from flexrel_jax.runtime.config import Config
from input_pipeline.records import Record, Style
from input_pipeline.sources.base import Source


class RegionClassification(Task):
    def __init__(self, config: Config, source: Source) -> None:
        super().__init__(config, source)
        if Style.LABEL not in source.styles or not source.class_names:
            raise NotApplicable("the data has no class labels")
        self.class_numbers = {name: number for number, name in enumerate(source.class_names)}

    def predict(self, predictor: Predictor, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        objects = [record.of_style(Style.LABEL) for record in records]
        likelihoods = predictor.log_likelihood(scene, [o.boxes for o in objects], self.source.class_names, Style.LABEL)
        return [
            {
                "labels": [self.class_numbers[name] for name in own.texts],
                # Normalised over the classes, so that average precision can compare boxes.
                "scores": (scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)).tolist(),
            }
            if own.texts
            else None
            for own, scores in zip(objects, likelihoods, strict=True)
        ]

    def score(self, predictions: Sequence[Prediction]) -> dict[str, float]:
        scores, labels = (np.concatenate([p[key] for p in predictions]) for key in ("scores", "labels"))
        return classification_metrics(scores, labels)
