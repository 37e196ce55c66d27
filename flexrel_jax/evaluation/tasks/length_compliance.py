"""How often free decoding, with no forced stop, writes the number of words asked for."""

from collections.abc import Sequence

import numpy as np

from flexrel_jax.evaluation.metrics.bootstrap import mean_estimates
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import Example, Prediction, Scores, Task, image_rng, object_boxes
from flexrel_jax.inference.prompts import Prompt
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.tokenizer import count_words
from flexrel_jax.models.flexrel import Scene
from flexrel_jax.pictures.drawing import Marked

LENGTHS = range(1, 9)
_PAPER = (0.99, 0.96, 0.95, 0.96, 0.94, 0.97, 0.95, 0.95)


class LengthCompliance(Task):
    protocol = "One random object an image, captioned at lengths 1 to 8 by greedy decoding with no forced stop."
    published = {f"exact_{length}": f"FlexCap, COCO: {share}" for length, share in zip(LENGTHS, _PAPER, strict=True)}

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        boxes = [image_rng(record).permutation(object_boxes(record))[:1] for record in records]
        captions = subject.predictor.generate(scene, boxes, [Prompt(length) for length in LENGTHS])
        return [
            {"box": box[0].tolist(), "captions": [caption.text for caption in image[0]]} if image else None
            for box, image in zip(boxes, captions, strict=True)
        ]

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        exact = np.array([[count_words(text) for text in p["captions"]] for p in predictions]) == np.array(LENGTHS)
        by_length = {f"exact_{length}": own for length, own in zip(LENGTHS, exact.T, strict=True)}
        examples = [
            Example(p["index"], own.mean(), [Marked(p["box"], [f"{k}: {t}" for k, t in enumerate(p["captions"], 1)])])
            for p, own in zip(predictions, exact, strict=True)
        ]
        return Scores(mean_estimates({"exact": exact.mean(axis=1), **by_length}), examples)
