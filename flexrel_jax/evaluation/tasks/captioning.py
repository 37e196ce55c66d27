"""METEOR, CIDEr and BLEU-4 of captions of whole images, and of ground-truth boxes."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from flexrel_jax.evaluation.metrics.captions import caption_metrics
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import (
    EvaluationTask,
    Example,
    Prediction,
    Scores,
    image_numbers,
)
from flexrel_jax.inference.prompts import Prompt
from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.ids import json_id
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pictures.drawing import Marked


class RegionCaptioning(EvaluationTask):
    """Captions each ground-truth box that is not the whole image, and compares with that box's references."""

    _whole_image = False
    _protocol = "Each distinct ground-truth box is captioned greedily at {length}, against that box's own captions."

    def set_up(self) -> None:
        self.require(Style.CAPTION, "captions")
        options = self.config.eval
        words = options.image_caption_length if self._whole_image else options.region_caption_length
        self._length = words or None
        length = f"{words} words" if words else "the length the model chooses"
        self.protocol = f"{self._protocol.format(length=length)} PTB tokens; METEOR 1.5, CIDEr-D and BLEU-4."

    def settings(self) -> object:
        return self._length

    def _references_by_box(self, record: Record) -> dict[tuple[float, ...], list[str]]:
        captions = record.of_style(Style.CAPTION)
        by_box = collections.defaultdict(list)
        for box, text in zip(map(tuple, captions.boxes.tolist()), captions.texts, strict=True):
            is_whole_image = box == WHOLE_IMAGE
            if is_whole_image == self._whole_image:
                by_box[box].append(text)
        return by_box

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        references = [self._references_by_box(record) for record in records]
        boxes = [np.reshape(list(by_box), (-1, 4)) for by_box in references]
        captions = subject.predictor.generate(scene, boxes, [Prompt(self._length)])

        predictions: list[Prediction | None] = []
        for by_box, image_captions in zip(references, captions, strict=True):
            texts = [box_captions[0].text for box_captions in image_captions]
            prediction = {"boxes": list(by_box), "references": list(by_box.values()), "captions": texts}
            predictions.append(prediction if by_box else None)
        return predictions

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        captions = []
        references = []
        for prediction in predictions:
            captions += prediction["captions"]
            references += prediction["references"]
        images = image_numbers([len(prediction["captions"]) for prediction in predictions])
        estimates, meteors = caption_metrics(captions, references, images.tolist())
        mean_meteors = np.bincount(images, meteors) / np.bincount(images)
        return Scores(estimates, list(map(_example, predictions, mean_meteors)))


class ImageCaptioning(RegionCaptioning):
    """Captions the whole image, and also writes the captions in COCO's results layout."""

    _whole_image = True
    _protocol = "The whole-image box is captioned greedily at {length}."

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        results = [
            {"image_id": json_id(prediction["image_id"]), "caption": prediction["captions"][0]}
            for prediction in predictions
        ]
        return dataclasses.replace(super().score(subject, predictions), files={"image_captioning.json": results})


def _example(prediction: Prediction, quality: float) -> Example:
    regions = zip(prediction["boxes"], prediction["captions"], prediction["references"], strict=True)
    marked = [Marked(box, [caption, f"(reference: {references[0]})"]) for box, caption, references in regions]
    return Example(prediction["index"], quality, marked)
