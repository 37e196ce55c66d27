"""Names each object from its mask and from its box, to measure what the mask adds."""

from collections.abc import Sequence

import numpy as np

from flexrel_jax.evaluation.metrics.bootstrap import mean_estimates
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import EvaluationTask, Example, NotApplicable, Prediction, Scores
from flexrel_jax.inference.predictor import Boxes
from flexrel_jax.inference.regions import ImageRegions
from flexrel_jax.input_pipeline.masks import draw_masks
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pictures.drawing import Marked


class MaskClassification(EvaluationTask):
    """Classifies as `region_classification` does, twice, for the labelled regions that have a mask."""

    protocol = (
        "Labelled objects that have a mask. The class names are ranked by likelihood, once from the mask and once "
        "from its box. top1_gain is the paired difference."
    )

    def set_up(self) -> None:
        if Style.LABEL not in self.source.styles or not self.source.class_names:
            raise NotApplicable("the data has no class labels")

    def settings(self) -> object:
        return self.source.class_names

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        objects = [_masked_objects(record) for record in records]
        from_masks = self._name(subject, scene, [ImageRegions(one.boxes, draw_masks(one.masks)) for one in objects])
        from_boxes = self._name(subject, scene, [one.boxes for one in objects])

        predictions: list[Prediction | None] = []
        for one, mask_names, box_names in zip(objects, from_masks, from_boxes, strict=True):
            prediction = {"boxes": one.boxes.tolist(), "truth": one.texts, "mask": mask_names, "box": box_names}
            predictions.append(prediction if one.texts else None)
        return predictions

    def _name(self, subject: Subject, scene: Scene, regions: Boxes) -> list[list[str]]:
        names = self.source.class_names
        by_image = subject.predictor.log_likelihood(scene, regions, names, Style.LABEL)
        return [[names[best] for best in scores.argmax(axis=1)] for scores in by_image]

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        def count_right(shown: str) -> np.ndarray:
            return np.array([np.equal(prediction[shown], prediction["truth"]).sum() for prediction in predictions])

        mask = count_right("mask")
        box = count_right("box")
        objects = [len(prediction["truth"]) for prediction in predictions]
        estimates = mean_estimates({"top1_mask": mask, "top1_box": box, "top1_gain": mask - box}, objects)
        return Scores(estimates, list(map(_example, predictions, mask / objects)))


def _masked_objects(record: Record) -> Record:
    has_mask = np.array([mask is not None for mask in record.mask_of_each], bool)
    return record.where(has_mask & (record.styles == Style.LABEL))


def _example(prediction: Prediction, quality: float) -> Example:
    objects = zip(prediction["boxes"], prediction["mask"], prediction["box"], prediction["truth"], strict=True)
    marked = [Marked(box, [f"{by_mask} (box: {by_box}; truth: {truth})"]) for box, by_mask, by_box, truth in objects]
    return Example(prediction["index"], quality, marked)
