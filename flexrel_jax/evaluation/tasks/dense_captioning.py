"""Dense-captioning mAP, on ground-truth boxes, on OWL's proposals or on boxes from a file."""

import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from flexrel_jax.evaluation.metrics import densecap
from flexrel_jax.evaluation.metrics.java_tools import missing_tools
from flexrel_jax.evaluation.scoring import prediction_files
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import Example, NotApplicable, Prediction, Scores, Task, json_id
from flexrel_jax.inference.prompts import Generation, Prompt
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.support.files import as_path, read_bytes
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.models.flexrel import Scene
from flexrel_jax.pictures.drawing import Marked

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


def _truth(record: Record, size: tuple[int, int], skips: SkipReport) -> tuple[densecap.Groups, np.ndarray]:
    """The merged groups and the unmerged boxes, in pixels. Rounding undoes float32, for IoUs of 0.7 exactly."""
    regions = record.of_style(Style.CAPTION)
    boxes = box_ops.to_pixels(regions.boxes, *size).round(3)
    return densecap.merge(record.image_id, boxes, regions.texts, skips), boxes


class DenseCaptioning(Task):
    published = {
        "map": "FlexCap, Visual Genome test: 0.469 on ground-truth boxes, 0.162 on GRiT's. GRiT: 0.155",
    }

    def set_up(self) -> None:
        self.require(Style.CAPTION, "captions")
        if problem := missing_tools():
            raise NotApplicable(problem)
        self._options = options = self.config.eval.dense_captioning
        self._from_file: dict[str, densecap.Detections] = {}
        self._file_hash = ""
        if options.boxes not in _BUILT_IN_BOXES:
            path = as_path(options.boxes)
            self._from_file = prediction_files.read_detections(path, with_captions=False)
            self._file_hash = hashlib.sha256(read_bytes(path)).hexdigest()
            if not self.config.data.eval.max_images:
                known = {record.image_id for record in self.source}
                prediction_files.require_known(path, "image", self._from_file, known)
        lengths = f"the most confident of lengths {options.lengths}" if options.lengths else "the model's own length"
        self.protocol = (
            f"DenseCap's mAP as in Scenic, on {_BUILT_IN_BOXES.get(options.boxes, f'the boxes of {options.boxes}')}, "
            f"with {lengths} and the '{options.confidence}' log-likelihood as confidence."
        )

    def settings(self) -> object:
        options = self._options
        boxes = self._file_hash or options.boxes
        return boxes, options.frame, options.lengths, self.config.eval.proposals, self.config.eval.detector

    def _boxes(
        self, subject: Subject, record: Record
    ) -> tuple[tuple[int, int], np.ndarray, Float[np.ndarray, " boxes"]]:
        """The image's size, the boxes to caption in pixels, and their detector's log-scores."""
        image = open_image(record)
        if self._options.boxes == "proposals":
            boxes, scores = subject.detector.propose(subject.detector.prepare(image), self.config.eval.proposals)
            return image.size, box_ops.to_pixels(boxes, *image.size), np.log(np.maximum(scores, 1e-9))
        if self._file_hash:
            boxes, _, scores = self._from_file.get(record.image_id, prediction_files.NOTHING)
            boxes = prediction_files.to_pixels(boxes, image.size, self._options.frame)
            return image.size, boxes, np.log(np.maximum(scores, 1e-9))
        groups, unmerged = _truth(record, image.size, SkipReport())
        boxes = groups.boxes if self._options.boxes == "merged" else unmerged
        return image.size, boxes, np.zeros(len(boxes))

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        chosen = [self._boxes(subject, record) for record in records]
        boxes = [box_ops.clip(box_ops.normalise(own, *size)) for size, own, _ in chosen]
        captions = subject.predictor.generate(scene, boxes, [Prompt(k) for k in self._options.lengths or (None,)])
        return [
            {"size": size, "boxes": own.tolist(), "box_scores": scores.tolist(), "captions": image}
            if Style.CAPTION in record.styles
            else None
            for record, (size, own, scores), image in zip(records, chosen, captions, strict=True)
        ]

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        confidence, truth, found = _CONFIDENCES[self._options.confidence], [], []
        for p in predictions:
            truth.append(_truth(self.source[p["index"]], p["size"], self.skips)[0])
            best = [max((Generation(*caption) for caption in box), key=confidence) for box in p["captions"]]
            scores = np.array(p["box_scores"]) + [confidence(caption) for caption in best]
            found.append(densecap.Detections(np.reshape(p["boxes"], (-1, 4)), [c.text for c in best], scores))
        if all(len(groups.boxes) <= 1 for groups in truth):
            raise NotApplicable("no image has more than one captioned box")
        if self._file_hash:
            images = zip(found, truth, predictions, strict=True)
            prediction_files.warn_of_wrong_frame(
                prediction_files.Placed(f.boxes, t.boxes, p["size"]) for f, t, p in images
            )

        result, examples, entries = densecap.dense_captioning_metrics(truth, found), [], []
        for p, own, quality in zip(predictions, found, result.image_quality, strict=True):
            shown = box_ops.clip(box_ops.normalise(own.boxes, *p["size"]))
            marked = [
                Marked(shown[i], [own.captions[i]]) for i in np.argsort(-own.scores) if box_ops.has_area(shown)[i]
            ]
            examples.append(Example(p["index"], quality, marked))
            for box, text, score in zip(box_ops.to_xywh(own.boxes).tolist(), *own[1:], strict=True):
                entries.append({"image_id": json_id(p["image_id"]), "bbox": box, "caption": text, "score": score})
        return Scores(result.estimates, examples, files={"dense_captioning.json": entries})
