"""FlexCap's "localize, then describe" against "describe, then localize": how many ground-truth regions each finds."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from flexrel_jax.curation.phrases import PhraseFilter, WordLists
from flexrel_jax.evaluation.metrics.bootstrap import Estimates, mean_estimates
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import Example, Prediction, Scores, Task
from flexrel_jax.inference.prompts import Prompt
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.support.files import as_path, read_json_as
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.models.flexrel import Scene
from flexrel_jax.pictures.drawing import Marked
from flexrel_jax.pictures.figures import new_figure
from flexrel_jax.pretrained.text_embedder import TextEmbedder
from flexrel_jax.pretrained.text_models import load_text_embedder

_OURS, _BASELINE = _METHODS = ("localize_then_describe", "describe_then_localize")
_LENGTHS, _WHOLE_IMAGE_LENGTHS = (1, 2, 4, 6), (8, 10, 12, 14)
_IOUS = np.arange(1, 10) / 10
_IOU, _SIMILARITY = 4, 0.5  # the headline's thresholds: _IOUS[4] is 0.5
_SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's, in square pixels
_BOXES_A_NAME, _MIN_SCORE = 4, 0.05


def best_similarity(
    truth: Record, boxes: np.ndarray, texts: Sequence[str], embedder: TextEmbedder
) -> Float[np.ndarray, "regions ious"]:
    """For each region and IoU threshold, the most similar text among the boxes that overlap it enough; else -1."""
    if not len(boxes):
        return np.full((len(truth.boxes), len(_IOUS)), -1.0)
    vectors = embedder.embed([*truth.texts, *texts])
    similarity, overlap = vectors[: len(truth.texts)] @ vectors[len(truth.texts) :].T, box_ops.iou(truth.boxes, boxes)
    return np.where(overlap[..., None] >= _IOUS, similarity[..., None], -1).max(axis=1)


def _objects(record: Record) -> Record:
    return record.where((record.styles != Style.ANONYMOUS) & (record.boxes != box_ops.WHOLE_IMAGE).any(axis=1))


class OpenEndedDetection(Task):
    slow = True

    def set_up(self) -> None:
        settings = self.config.eval
        self._names: dict[str, list[str]] | None = None
        if settings.object_names:
            layout = 'the layout {"IMAGE_ID": ["name", ...]}'
            self._names = read_json_as(as_path(settings.object_names), dict[str, list[str]], layout)
        self.protocol = (
            f"The top {settings.proposals} boxes of {settings.detector}, captioned at lengths {_LENGTHS}. A region "
            f"is found by a box of IoU {_IOUS[_IOU]} or more whose text has a cosine of {_SIMILARITY} or more with its "
            f"own, by {self.config.relational.text_model}. The baseline asks the detector for the names in "
            f"{settings.object_names or 'our whole-image captions'}."
        )

    def settings(self) -> object:
        return self.config.eval.proposals, self.config.eval.detector, self._names

    def _object_names(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[list[str]]:
        if self._names is not None:
            return [self._names.get(record.image_id, []) for record in records]
        whole, phrases = [np.array([box_ops.WHOLE_IMAGE])] * len(records), PhraseFilter(WordLists.read(), strict=True)
        captions = subject.predictor.generate(scene, whole, [Prompt(length) for length in _WHOLE_IMAGE_LENGTHS])
        return [phrases.phrases([caption.text for caption in image[0]]) for image in captions]

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        detector, images = subject.detector, [open_image(record) for record in records]
        prepared, names = [detector.prepare(image) for image in images], self._object_names(subject, scene, records)
        boxes = [detector.propose(image, self.config.eval.proposals).boxes for image in prepared]
        captions = subject.predictor.generate(scene, boxes, [Prompt(length) for length in _LENGTHS])
        predictions: list[Prediction | None] = []
        for i, found in enumerate(detector.find(prepared, names, _BOXES_A_NAME)):
            ours = [(box, c.text) for box, own in zip(boxes[i].tolist(), captions[i], strict=True) for c in own]
            named = zip(names[i], found, strict=True)
            baseline = [(box, name) for name, own in named for box in own.boxes[own.scores > _MIN_SCORE].tolist()]
            entry = {"size": images[i].size, _OURS: ours, _BASELINE: baseline}
            predictions.append(entry if _objects(records[i]).texts else None)
        return predictions

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        embedder = load_text_embedder(self.config.relational.text_model, self.config.model.embedding_size, FLOAT32)
        truths = [_objects(self.source[p["index"]]) for p in predictions]
        pairs = list(zip(truths, predictions, strict=True))
        areas = np.concatenate([box_ops.area(truth.boxes) * np.prod(p["size"]) for truth, p in pairs])
        images = np.repeat(np.arange(len(truths)), [len(truth.texts) for truth in truths])
        sizes = {"": areas >= 0} | {f"_{name}": (low <= areas) & (areas < high) for name, (low, high) in _SIZES.items()}

        best: dict[str, np.ndarray] = {}
        estimates: Estimates = {}
        for method in _METHODS:
            found = [(t, np.array([b for b, _ in p[method]]), [text for _, text in p[method]]) for t, p in pairs]
            best[method] = np.concatenate([best_similarity(*own, embedder) for own in found])
            hit, suffix = best[method][:, _IOU] >= _SIMILARITY, "" if method == _OURS else f"_{method}"
            for size, chosen in sizes.items():
                sums = {f"recall{size}{suffix}": np.bincount(images, hit & chosen)}
                estimates |= mean_estimates(sums, np.bincount(images, chosen))

        recalls, examples = np.bincount(images, best[_OURS][:, _IOU] >= _SIMILARITY) / np.bincount(images), []
        for p, recall in zip(predictions, recalls, strict=True):
            by_box = itertools.groupby(p[_OURS], key=lambda entry: entry[0])
            marked = [Marked(box, [" / ".join(text for _, text in own)]) for box, own in by_box]
            examples.append(Example(p["index"], recall, marked))
        return Scores(estimates, examples, figures={"open_ended_detection.png": _plot(best, sizes)})


def _plot(best: dict[str, Float[np.ndarray, "regions ious"]], sizes: dict[str, np.ndarray]) -> Figure:
    figure, similarities = new_figure(10, 3.4), np.linspace(0.1, 0.95, 18)
    by_iou, by_text, by_size = figure.subplots(1, 3, sharey=True)
    for number, (method, own) in enumerate(best.items()):
        by_iou.plot(_IOUS, (own >= _SIMILARITY).mean(axis=0), label=method.replace("_then_", ", then "))
        by_text.plot(similarities, (own[:, _IOU, None] >= similarities).mean(axis=0))
        found = [
            (own[sizes[f"_{size}"], _IOU] >= _SIMILARITY).sum() / max(sizes[f"_{size}"].sum(), 1) for size in _SIZES
        ]
        by_size.bar(np.arange(len(_SIZES)) + 0.4 * number - 0.2, found, 0.4)
    by_iou.set(xlabel=f"IoU, at text similarity {_SIMILARITY}", ylabel="recall", ylim=(0, 1))
    by_text.set(xlabel=f"text similarity, at IoU {_IOUS[_IOU]}")
    by_size.set_xticks(range(len(_SIZES)), [f"{size}\n{sizes[f'_{size}'].sum():,} regions" for size in _SIZES])
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
