"""How often free decoding, with no forced stop, writes the number of words asked for."""

from collections.abc import Sequence

import numpy as np

from flexrel_jax.evaluation.task import Prediction, Task, image_rng
from flexrel_jax.inference.predictor import Predictor
from flexrel_jax.inference.prompts import Prompt
from flexrel_jax.models.flexrel import Scene
from input_pipeline.records import Record, Style
from input_pipeline.tokenizer import count_words

LENGTHS = range(1, 9)


def object_boxes(record: Record) -> np.ndarray:
    """The labelled boxes, or all of them if the image has no labels."""
    labelled = record.of_style(Style.LABEL).boxes
    return np.unique(labelled if len(labelled) else record.boxes, axis=0)


class LengthCompliance(Task):
    """One random object an image, as in FlexCap."""

    def predict(self, predictor: Predictor, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        boxes = [image_rng(record).permutation(object_boxes(record))[:1] for record in records]
        captions = predictor.generate(scene, boxes, [Prompt(length) for length in LENGTHS])
        return [
            {"box": box[0].tolist(), "captions": [caption.text for caption in image[0]]} if image else None
            for box, image in zip(boxes, captions, strict=True)
        ]

    def score(self, predictions: Sequence[Prediction]) -> dict[str, float]:
        exact = np.array([[count_words(text) for text in p["captions"]] for p in predictions]) == np.array(LENGTHS)
        by_length = {f"exact_{length}": float(share) for length, share in zip(LENGTHS, exact.mean(axis=0), strict=True)}
        return {"exact": float(exact.mean()), **by_length}
