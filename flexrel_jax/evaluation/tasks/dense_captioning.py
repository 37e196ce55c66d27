"""Dense-captioning mAP, on ground-truth boxes, on OWL's proposals or on boxes from a file."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from flexrel_jax.evaluation.metrics import densecap
from flexrel_jax.evaluation.scoring import box_frames, prediction_files
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import (
    EvaluationTask,
    Example,
    NotApplicable,
    Prediction,
    Scores,
)
from flexrel_jax.inference.prompts import Generation, Prompt
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.ids import json_id
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.support.files import as_path, read_bytes
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pictures.drawing import Marked
from flexrel_jax.pretrained.owl.detector import Detector

_BUILT_IN_BOXES = {
    "merged": "the merged ground-truth boxes",
    "ground_truth": "every ground-truth box, unmerged",
    "proposals": "OWL's proposals",
}
_CONFIDENCES = {
    "mean": lambda caption: caption.log_prob / max(caption.tokens, 1),
    "sum": lambda caption: caption.log_prob,
    "joint": lambda caption: caption.log_prob + caption.length_log_prob,
}


class _Candidates(NamedTuple):
    """The boxes to caption in one image."""

    image_size: tuple[int, int]
    boxes: Float[np.ndarray, "boxes 4"]  # in pixels
    log_scores: Float[np.ndarray, " boxes"]  # the detector's; 0 for ground-truth boxes


class DenseCaptioning(EvaluationTask):
    """Captions a set of boxes in each image, and scores boxes and captions together."""

    published = {
        "map": "FlexCap, Visual Genome test: 0.469 on ground-truth boxes, 0.162 on GRiT's. GRiT: 0.155",
    }

    def set_up(self) -> None:
        self.require(Style.CAPTION, "captions")
        options = self.config.eval.dense_captioning
        self._options = options
        self._from_file: dict[str, densecap.Detections] = {}
        self._file_hash = ""
        if options.boxes not in _BUILT_IN_BOXES:
            self._read_box_file()

        boxes = _BUILT_IN_BOXES.get(options.boxes, f"the boxes of {options.boxes}")
        lengths = f"the most confident of lengths {options.lengths}" if options.lengths else "the model's own length"
        self.protocol = (
            f"DenseCap's mAP as in Scenic, on {boxes}, "
            f"with {lengths} and the '{options.confidence}' log-likelihood as confidence."
        )

    def _read_box_file(self) -> None:
        path = as_path(self._options.boxes)
        self._from_file = prediction_files.read_detections(path, with_captions=False)
        self._file_hash = hashlib.sha256(read_bytes(path)).hexdigest()
        if not self.config.data.eval.max_images:  # a part of the data would lack most of the file's images
            known = {record.image_id for record in self.source}
            prediction_files.require_known(path, "image", self._from_file, known)

    def fetch_models(self) -> None:
        if self._options.boxes == "proposals":
            Detector(self.config.eval.detector)

    def settings(self) -> object:
        options = self._options
        boxes = self._file_hash or options.boxes
        return boxes, options.frame, options.lengths, self.config.eval.proposals, self.config.eval.detector

    def _candidates(self, subject: Subject, record: Record) -> _Candidates:
        image = open_image(record)
        if self._options.boxes == "proposals":
            proposals = subject.detector.propose(subject.detector.prepare(image), self.config.eval.proposals)
            return _Candidates(image.size, box_ops.to_pixels(proposals.boxes, *image.size), _log(proposals.scores))
        if self._file_hash:
            listed = self._from_file.get(record.image_id, prediction_files.NOTHING)
            boxes = box_frames.to_pixels(listed.boxes, image.size, self._options.frame)
            return _Candidates(image.size, boxes, _log(listed.scores))
        if self._options.boxes == "merged":
            boxes = _merged_truth(record, image.size, SkipReport()).boxes  # `score` counts the skips
        else:
            boxes = _truth_boxes(record, image.size)
        return _Candidates(image.size, boxes, np.zeros(len(boxes)))

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        candidates = [self._candidates(subject, record) for record in records]
        boxes = [_as_fractions(image.boxes, image.image_size) for image in candidates]
        prompts = [Prompt(length) for length in self._options.lengths] or [Prompt(None)]
        captions = subject.predictor.generate(scene, boxes, prompts)

        predictions: list[Prediction | None] = []
        for record, image, image_captions in zip(records, candidates, captions, strict=True):
            prediction = {
                "size": image.image_size,
                "boxes": image.boxes.tolist(),
                "box_scores": image.log_scores.tolist(),
                "captions": image_captions,
            }
            predictions.append(prediction if Style.CAPTION in record.styles else None)
        return predictions

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        truth = [
            _merged_truth(self.source[prediction["index"]], prediction["size"], self.skips)
            for prediction in predictions
        ]
        if all(len(groups.boxes) <= 1 for groups in truth):
            raise NotApplicable("no image has more than one captioned box")
        found = [self._detections(prediction) for prediction in predictions]
        if self._file_hash:
            box_frames.warn_of_wrong_frame(
                box_frames.Placed(detections.boxes, groups.boxes, prediction["size"])
                for detections, groups, prediction in zip(found, truth, predictions, strict=True)
            )

        result = densecap.dense_captioning_metrics(truth, found)
        examples = list(map(_example, predictions, found, result.image_quality))
        entries = []
        for prediction, detections in zip(predictions, found, strict=True):
            entries += _file_entries(prediction["image_id"], detections)
        return Scores(result.estimates, examples, files={"dense_captioning.json": entries})

    def _detections(self, prediction: Prediction) -> densecap.Detections:
        """Gives each box its most confident caption, and adds that confidence to the detector's."""
        confidence = _CONFIDENCES[self._options.confidence]
        best = []
        for box_captions in prediction["captions"]:
            generations = [Generation(*fields) for fields in box_captions]  # JSON turns them into lists
            best.append(max(generations, key=confidence))
        scores = np.array(prediction["box_scores"]) + [confidence(caption) for caption in best]
        boxes = np.reshape(prediction["boxes"], (-1, 4))
        return densecap.Detections(boxes, [caption.text for caption in best], scores)


def _log(scores: Float[np.ndarray, " boxes"]) -> Float[np.ndarray, " boxes"]:
    return np.log(np.maximum(scores, 1e-9))


def _as_fractions(pixel_boxes: Float[np.ndarray, "boxes 4"], size: tuple[int, int]) -> Float[np.ndarray, "boxes 4"]:
    return box_ops.clip(box_ops.normalise(pixel_boxes, *size))


def _truth_boxes(record: Record, size: tuple[int, int]) -> Float[np.ndarray, "boxes 4"]:
    """Gives the captioned boxes in pixels. Rounding undoes float32, for IoUs of 0.7 exactly."""
    return box_ops.to_pixels(record.of_style(Style.CAPTION).boxes, *size).round(3)


def _merged_truth(record: Record, size: tuple[int, int], skips: SkipReport) -> densecap.Groups:
    return densecap.merge(record.image_id, _truth_boxes(record, size), record.of_style(Style.CAPTION).texts, skips)


def _example(prediction: Prediction, detections: densecap.Detections, quality: float) -> Example:
    boxes = _as_fractions(detections.boxes, prediction["size"])
    visible = box_ops.has_area(boxes)
    best_first = np.argsort(-detections.scores)
    marked = [Marked(boxes[index], [detections.captions[index]]) for index in best_first if visible[index]]
    return Example(prediction["index"], quality, marked)


def _file_entries(image_id: str, detections: densecap.Detections) -> list[dict[str, Any]]:
    """Gives an image's detections in the layout that `flexrel score densecap` reads."""
    boxes = box_ops.to_xywh(detections.boxes).tolist()
    return [
        {"image_id": json_id(image_id), "bbox": box, "caption": caption, "score": score}
        for box, caption, score in zip(boxes, detections.captions, detections.scores, strict=True)
    ]
