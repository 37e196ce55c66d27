"""FlexCap's "localize, then describe" against "describe, then localize": how many ground-truth regions each finds."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from matplotlib.figure import Figure

from flexrel_jax.curation.phrases import PhraseFilter, WordLists
from flexrel_jax.evaluation.metrics.bootstrap import Estimates, mean_estimates
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import (
    EvaluationTask,
    Example,
    Prediction,
    Scores,
    image_numbers,
    whole_image_boxes,
)
from flexrel_jax.inference.prompts import Generation, Prompt
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.support.files import as_path, read_json_as
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pictures.drawing import Marked
from flexrel_jax.pictures.figures import new_figure
from flexrel_jax.pretrained.owl.detector import Detector, Found
from flexrel_jax.pretrained.text_embedder import TextEmbedder
from flexrel_jax.pretrained.text_models import load_text_embedder

Detection = tuple[list[float], str]  # a box and its text
Similarities = Float[np.ndarray, "regions ious"]
RegionMask = Bool[np.ndarray, " regions"]

_OURS = "localize_then_describe"
_BASELINE = "describe_then_localize"
_LENGTHS = (1, 2, 4, 6)
_WHOLE_IMAGE_LENGTHS = (8, 10, 12, 14)
_IOUS = np.arange(1, 10) / 10
# The thresholds of the reported recall.
_IOU_COLUMN = 4  # _IOUS[4] is 0.5
_SIMILARITY = 0.5
_SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's, in square pixels
# What the baseline keeps of the detector's boxes.
_BOXES_PER_NAME = 4
_MIN_SCORE = 0.05


def best_similarity(truth: Record, boxes: np.ndarray, texts: Sequence[str], embedder: TextEmbedder) -> Similarities:
    """Gives, for each region and IoU threshold, the best text similarity of a box that overlaps it enough, or -1."""
    if not len(boxes):
        return np.full((len(truth.boxes), len(_IOUS)), -1.0)
    vectors = embedder.embed([*truth.texts, *texts])
    truth_vectors, found_vectors = np.split(vectors, [len(truth.texts)])
    similarity = truth_vectors @ found_vectors.T
    overlaps_enough = box_ops.iou(truth.boxes, boxes)[..., None] >= _IOUS
    return np.where(overlaps_enough, similarity[..., None], -1).max(axis=1)


class OpenEndedDetection(EvaluationTask):
    """Finds and names objects in both orders, and measures each order's recall."""

    slow = True

    def set_up(self) -> None:
        options = self.config.eval
        self._names: dict[str, list[str]] | None = None
        if options.object_names:
            layout = 'the layout {"IMAGE_ID": ["name", ...]}'
            self._names = read_json_as(as_path(options.object_names), dict[str, list[str]], layout)
        self.protocol = (
            f"The top {options.proposals} boxes of {options.detector}, captioned at lengths {_LENGTHS}. A region is "
            f"found by a box of IoU {_IOUS[_IOU_COLUMN]} or more whose text has a cosine of {_SIMILARITY} or more with "
            f"its own, by {self.config.relational.text_model}. The baseline asks the detector for the names in "
            f"{options.object_names or 'our whole-image captions'}."
        )

    def fetch_models(self) -> None:
        Detector(self.config.eval.detector)
        load_text_embedder(self.config.relational.text_model, self.config.model.embedding_size, FLOAT32)

    def settings(self) -> object:
        return self.config.eval.proposals, self.config.eval.detector, self._names

    def _object_names(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[list[str]]:
        """Gives the names that the baseline looks for in each image."""
        if self._names is not None:
            return [self._names.get(record.image_id, []) for record in records]
        phrase_filter = PhraseFilter(WordLists.read(), strict=True)
        prompts = [Prompt(length) for length in _WHOLE_IMAGE_LENGTHS]
        names = []
        for (captions,) in subject.predictor.generate(scene, whole_image_boxes(records), prompts):
            names.append(phrase_filter.phrases([caption.text for caption in captions]))
        return names

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        detector = subject.detector
        images = [open_image(record) for record in records]
        prepared = [detector.prepare(image) for image in images]
        proposals = [detector.propose(image, self.config.eval.proposals).boxes for image in prepared]
        captions = subject.predictor.generate(scene, proposals, [Prompt(length) for length in _LENGTHS])
        names = self._object_names(subject, scene, records)
        found_by_name = detector.find(prepared, names, _BOXES_PER_NAME)

        predictions: list[Prediction | None] = []
        for row, record in enumerate(records):
            prediction = {
                "size": images[row].size,
                _OURS: _captioned_boxes(proposals[row], captions[row]),
                _BASELINE: _named_boxes(names[row], found_by_name[row]),
            }
            predictions.append(prediction if _objects(record).texts else None)
        return predictions

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        embedder = load_text_embedder(self.config.relational.text_model, self.config.model.embedding_size, FLOAT32)
        truths = [_objects(self.source[prediction["index"]]) for prediction in predictions]
        images = image_numbers([len(truth.texts) for truth in truths])
        sizes = _regions_by_size(truths, predictions)
        best = {method: _similarities(truths, predictions, method, embedder) for method in (_OURS, _BASELINE)}

        estimates = _recalls(best[_OURS], images, sizes, suffix="")
        estimates |= _recalls(best[_BASELINE], images, sizes, suffix=f"_{_BASELINE}")
        image_recalls = np.bincount(images, _is_found(best[_OURS])) / np.bincount(images)
        examples = list(map(_example, predictions, image_recalls))
        return Scores(estimates, examples, figures={"open_ended_detection.png": _plot(best, sizes)})


def _objects(record: Record) -> Record:
    """Keeps the regions to be found: those that name something smaller than the whole image."""
    is_part = (record.boxes != box_ops.WHOLE_IMAGE).any(axis=1)
    return record.where((record.styles != Style.ANONYMOUS) & is_part)


def _captioned_boxes(boxes: Float[np.ndarray, "boxes 4"], captions: Sequence[Sequence[Generation]]) -> list[Detection]:
    detections = []
    for box, box_captions in zip(boxes.tolist(), captions, strict=True):
        detections += [(box, caption.text) for caption in box_captions]
    return detections


def _named_boxes(names: Sequence[str], found_by_name: Sequence[Found]) -> list[Detection]:
    detections = []
    for name, found in zip(names, found_by_name, strict=True):
        confident = found.boxes[found.scores > _MIN_SCORE]
        detections += [(box, name) for box in confident.tolist()]
    return detections


def _regions_by_size(truths: Sequence[Record], predictions: Sequence[Prediction]) -> dict[str, RegionMask]:
    areas_by_image = []
    for truth, prediction in zip(truths, predictions, strict=True):
        areas_by_image.append(box_ops.area(truth.boxes) * np.prod(prediction["size"]))
    areas = np.concatenate(areas_by_image)
    return {size: (low <= areas) & (areas < high) for size, (low, high) in _SIZES.items()}


def _similarities(
    truths: Sequence[Record], predictions: Sequence[Prediction], method: str, embedder: TextEmbedder
) -> Similarities:
    by_image = []
    for truth, prediction in zip(truths, predictions, strict=True):
        boxes = np.array([box for box, _ in prediction[method]])
        texts = [text for _, text in prediction[method]]
        by_image.append(best_similarity(truth, boxes, texts, embedder))
    return np.concatenate(by_image)


def _is_found(best: Similarities) -> RegionMask:
    return best[:, _IOU_COLUMN] >= _SIMILARITY


def _recalls(
    best: Similarities, images: Int[np.ndarray, " regions"], sizes: dict[str, RegionMask], suffix: str
) -> Estimates:
    """Estimates the recall of all regions, and of those of each size."""
    found = _is_found(best)
    subsets = {"recall": np.ones(len(found), bool)}
    subsets |= {f"recall_{size}": regions for size, regions in sizes.items()}
    estimates: Estimates = {}
    for name, regions in subsets.items():
        found_by_image = np.bincount(images, found & regions)
        estimates |= mean_estimates({name + suffix: found_by_image}, counts=np.bincount(images, regions))
    return estimates


def _example(prediction: Prediction, recall: float) -> Example:
    marked = []
    for box, detections in itertools.groupby(prediction[_OURS], key=lambda detection: detection[0]):
        marked.append(Marked(box, [" / ".join(text for _, text in detections)]))
    return Example(prediction["index"], recall, marked)


def _plot(best_by_method: dict[str, Similarities], sizes: dict[str, RegionMask]) -> Figure:
    """Draws each method's recall against the IoU threshold, the similarity threshold and the regions' size."""
    figure = new_figure(10, 3.4)
    by_iou, by_text, by_size = figure.subplots(1, 3, sharey=True)
    similarities = np.linspace(0.1, 0.95, 18)
    for number, (method, best) in enumerate(best_by_method.items()):
        by_iou.plot(_IOUS, (best >= _SIMILARITY).mean(axis=0), label=method.replace("_then_", ", then "))
        by_text.plot(similarities, (best[:, _IOU_COLUMN, None] >= similarities).mean(axis=0))
        recalls = [_is_found(best)[regions].sum() / max(regions.sum(), 1) for regions in sizes.values()]
        by_size.bar(np.arange(len(sizes)) + 0.4 * number - 0.2, recalls, 0.4)
    by_iou.set(xlabel=f"IoU, at text similarity {_SIMILARITY}", ylabel="recall", ylim=(0, 1))
    by_text.set(xlabel=f"text similarity, at IoU {_IOUS[_IOU_COLUMN]}")
    by_size.set_xticks(range(len(sizes)), [f"{size}\n{regions.sum():,} regions" for size, regions in sizes.items()])
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
