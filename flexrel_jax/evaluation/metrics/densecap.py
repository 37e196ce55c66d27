"""Dense-captioning mAP (Johnson et al., DenseCap), as Scenic's port computes it. docs/evaluation.md has the steps."""

import string
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from flexrel_jax.evaluation.metrics.bootstrap import Estimates, Weights, bootstrap
from flexrel_jax.evaluation.metrics.java_tools import Pair, sentence_meteor
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

TextScores = Callable[[Sequence[Pair]], Float[np.ndarray, " pairs"]]

IOU_THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7)
METEOR_THRESHOLDS = (0, 0.05, 0.1, 0.15, 0.2, 0.25)
_MERGE_IOU = 0.7
_MAX_REFERENCE_WORDS = 15
_RECALLS = np.arange(100) * 0.01
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class Groups(NamedTuple):
    """One image's merged ground truth."""

    boxes: Float[np.ndarray, "groups 4"]
    references: list[tuple[str, ...]]


class Detections(NamedTuple):
    boxes: Float[np.ndarray, "detections 4"]
    captions: Sequence[str]
    scores: Float[np.ndarray, " detections"]


class DenseScores(NamedTuple):
    estimates: Estimates  # map and map_detection
    by_threshold: dict[str, float]
    image_quality: Float[np.ndarray, " images"]  # the mean METEOR over an image's groups, 0 for those missed


def clean(text: str) -> str:
    return " ".join(text.lower().translate(_NO_PUNCTUATION).split())


def merge(image_id: str, boxes: Float[np.ndarray, "regions 4"], texts: Sequence[str], skips: SkipReport) -> Groups:
    texts, remaining = [clean(text) for text in texts], box_ops.has_area(boxes)
    for index, text in enumerate(texts):
        if not (remaining[index] and 0 < len(text.split()) <= _MAX_REFERENCE_WORDS):
            cause = f"over {_MAX_REFERENCE_WORDS} words" if remaining[index] and text else "with no text or no area"
            skips.add(f"ground-truth region {cause}", f"image {image_id}, region {index}")
            remaining[index] = False
    near = (box_ops.iou(boxes, boxes) >= _MERGE_IOU) & remaining & remaining[:, None]
    means, references = [], []
    while remaining.any():
        members = np.flatnonzero(near[near.sum(axis=1).argmax()])
        means.append(boxes[members].mean(axis=0))
        references.append(tuple(texts[index] for index in members))
        near[members], near[:, members], remaining[members] = False, False, False
    return Groups(np.reshape(means, (-1, 4)), references)


def _match(groups: Groups, found: Detections) -> tuple[Int[np.ndarray, " found"], Float[np.ndarray, " found"]]:
    """Each detection's group, and their IoU: 0 where a more confident detection has taken the group."""
    if not (len(groups.boxes) and len(found.boxes)):
        return np.zeros(len(found.boxes), int), np.zeros(len(found.boxes))
    overlaps = box_ops.iou(found.boxes, groups.boxes)
    best, best_iou, ious = overlaps.argmax(axis=1), overlaps.max(axis=1), np.zeros(len(overlaps))
    order = np.argsort(-found.scores, kind="stable")
    order = order[best_iou[order] > 0]
    first = order[np.unique(best[order], return_index=True)[1]]
    ious[first] = best_iou[first]
    return best, ious


def _average_precision(
    seen: Float[np.ndarray, " hits"], hit_weights: Float[np.ndarray, " hits"], groups: float
) -> float:
    """`seen` counts the detections up to each hit. Precision peaks only at hits, so the misses need no visit."""
    hits = np.cumsum(hit_weights)
    best_from_here = np.append(np.maximum.accumulate((hits / np.maximum(seen, 1))[::-1])[::-1], 0)
    return float(best_from_here[np.searchsorted(hits / groups, _RECALLS)].mean())


def dense_captioning_metrics(
    truth: Sequence[Groups],
    found: Sequence[Detections],
    text_scores: TextScores = sentence_meteor,
) -> DenseScores:
    """The two sequences go image by image."""
    pairs: list[Pair] = []
    overlaps = []
    for groups, own in progress(zip(truth, found, strict=True), "Matching", "images", len(truth)):
        best, own_ious = _match(groups, own)
        overlaps.append(own_ious)
        matched = np.flatnonzero(own_ious >= IOU_THRESHOLDS[0]).tolist()
        pairs += [(clean(own.captions[index]), groups.references[best[index]]) for index in matched]
    ious = np.concatenate(overlaps)
    meteors = np.zeros(len(ious))
    meteors[ious >= IOU_THRESHOLDS[0]] = text_scores(pairs)

    order = np.argsort(-np.concatenate([own.scores for own in found]), kind="stable")
    images = np.repeat(np.arange(len(found)), [len(own.scores) for own in found])[order]
    ious, meteors, group_counts = ious[order], meteors[order], np.array([len(groups.boxes) for groups in truth])
    tests = {f"iou{t}_meteor{m:.2f}": (ious >= t) & (meteors > m) for t in IOU_THRESHOLDS for m in METEOR_THRESHOLDS}
    tests |= {f"detection_iou{t}": ious >= t for t in IOU_THRESHOLDS}
    hits = {name: np.flatnonzero(passed) for name, passed in tests.items()}

    def precisions(image_weights: Weights) -> dict[str, float]:
        weights = image_weights[images]
        seen, groups = np.cumsum(weights), image_weights @ group_counts
        return {name: _average_precision(seen[at], weights[at], groups) for name, at in hits.items()}

    def means(image_weights: Weights) -> dict[str, float]:
        with_text, without = np.split(np.array(list(precisions(image_weights).values())), [-len(IOU_THRESHOLDS)])
        return {"map": with_text.mean(), "map_detection": without.mean()}

    quality = np.bincount(images, meteors, len(truth)) / np.maximum(group_counts, 1)
    return DenseScores(bootstrap(means, len(truth)), precisions(np.ones(len(truth))), quality)
