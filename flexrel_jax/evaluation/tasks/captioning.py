"""METEOR, CIDEr and BLEU-4 of captions of whole images, and of ground-truth boxes."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from flexrel_jax.evaluation.metrics.captions import caption_metrics
from flexrel_jax.evaluation.metrics.java_tools import missing_tools
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import Example, NotApplicable, Prediction, Scores, Task, json_id
from flexrel_jax.inference.prompts import Prompt
from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.models.flexrel import Scene
from flexrel_jax.pictures.drawing import Marked


class RegionCaptioning(Task):
    _whole_image = False
    _what = "Each distinct ground-truth box is captioned greedily at {length}, against that box's own captions."

    def set_up(self) -> None:
        self.require(Style.CAPTION, "captions")
        if problem := missing_tools():
            raise NotApplicable(problem)
        settings = self.config.eval
        self._length = (settings.image_caption_length if self._whole_image else settings.region_caption_length) or None
        length = f"{self._length} words" if self._length else "the length the model chooses"
        self.protocol = f"{self._what.format(length=length)} PTB tokens; METEOR 1.5, CIDEr-D and BLEU-4."

    def settings(self) -> object:
        return self._length

    def _references(self, record: Record) -> dict[tuple[float, ...], list[str]]:
        captions, by_box = record.of_style(Style.CAPTION), collections.defaultdict(list)
        for box, text in zip(map(tuple, captions.boxes.tolist()), captions.texts, strict=True):
            if (box == WHOLE_IMAGE) == self._whole_image:
                by_box[box].append(text)
        return by_box

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        references = [self._references(record) for record in records]
        boxes = [np.reshape(list(own), (-1, 4)) for own in references]
        captions = subject.predictor.generate(scene, boxes, [Prompt(self._length)])
        return [
            {"boxes": list(own), "references": list(own.values()), "captions": [box[0].text for box in image]}
            if own
            else None
            for own, image in zip(references, captions, strict=True)
        ]

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        captions, references = ([own for p in predictions for own in p[key]] for key in ("captions", "references"))
        images = [number for number, p in enumerate(predictions) for _ in p["captions"]]
        estimates, meteors = caption_metrics(captions, references, images)
        examples = []
        for p, quality in zip(predictions, np.bincount(images, meteors) / np.bincount(images), strict=True):
            regions = zip(p["boxes"], p["captions"], p["references"], strict=True)
            marked = [Marked(box, [text, f"(reference: {own[0]})"]) for box, text, own in regions]
            examples.append(Example(p["index"], quality, marked))
        return Scores(estimates, examples)


class ImageCaptioning(RegionCaptioning):
    _whole_image = True
    _what = "The whole-image box is captioned greedily at {length}."

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        results = [{"image_id": json_id(p["image_id"]), "caption": p["captions"][0]} for p in predictions]
        return dataclasses.replace(super().score(subject, predictions), files={"image_captioning.json": results})
