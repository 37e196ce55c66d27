"""Dense-captioning mAP (Johnson et al., DenseCap), as Scenic's port computes it. docs/evaluation.md has the steps."""

import string
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from flexrel_jax.evaluation.metrics.bootstrap import Estimates, Weights, bootstrap
from flexrel_jax.evaluation.metrics.meteor import Pair, sentence_meteor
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
    """One image's predictions."""

    boxes: Float[np.ndarray, "detections 4"]
    captions: Sequence[str]
    scores: Float[np.ndarray, " detections"]


class DenseScores(NamedTuple):
    estimates: Estimates  # map and map_detection
    by_threshold: dict[str, float]
    image_quality: Float[np.ndarray, " images"]  # the mean METEOR over an image's groups, 0 for those missed


class _Matches(NamedTuple):
    """Which group each of an image's detections takes."""

    groups: Int[np.ndarray, " detections"]
    ious: Float[np.ndarray, " detections"]  # 0 where a more confident detection has taken the group


class _Ranked(NamedTuple):
    """The detections of all images, most confident first."""

    images: Int[np.ndarray, " detections"]
    ious: Float[np.ndarray, " detections"]
    meteors: Float[np.ndarray, " detections"]


def clean(text: str) -> str:
    """Lower-cases a caption and deletes its ASCII punctuation."""
    return " ".join(text.lower().translate(_NO_PUNCTUATION).split())


def _usable_regions(
    image_id: str, boxes: Float[np.ndarray, "regions 4"], texts: Sequence[str], skips: SkipReport
) -> Bool[np.ndarray, " regions"]:
    usable = np.zeros(len(texts), bool)
    for index, (has_area, text) in enumerate(zip(box_ops.has_area(boxes), texts, strict=True)):
        region = f"image {image_id}, region {index}"
        if not (has_area and text):
            skips.add("ground-truth region with no text or no area", region)
        elif len(text.split()) > _MAX_REFERENCE_WORDS:
            skips.add(f"ground-truth region over {_MAX_REFERENCE_WORDS} words", region)
        else:
            usable[index] = True
    return usable


def merge(image_id: str, boxes: Float[np.ndarray, "regions 4"], texts: Sequence[str], skips: SkipReport) -> Groups:
    """Groups an image's overlapping regions: the box with the most neighbours takes them, until none is left."""
    texts = [clean(text) for text in texts]
    remaining = _usable_regions(image_id, boxes, texts, skips)
    neighbours = (box_ops.iou(boxes, boxes) >= _MERGE_IOU) & remaining & remaining[:, None]
    mean_boxes = []
    references = []
    while remaining.any():
        centre = neighbours.sum(axis=1).argmax()
        members = np.flatnonzero(neighbours[centre])
        mean_boxes.append(boxes[members].mean(axis=0))
        references.append(tuple(texts[index] for index in members))
        neighbours[members] = False
        neighbours[:, members] = False
        remaining[members] = False
    return Groups(np.reshape(mean_boxes, (-1, 4)), references)


def _match(groups: Groups, detections: Detections) -> _Matches:
    """Lets each detection, most confident first, take the group that it overlaps most."""
    ious = np.zeros(len(detections.boxes))
    if not (len(groups.boxes) and len(detections.boxes)):
        return _Matches(np.zeros(len(ious), int), ious)
    overlaps = box_ops.iou(detections.boxes, groups.boxes)
    nearest_group = overlaps.argmax(axis=1)
    nearest_iou = overlaps.max(axis=1)

    order = np.argsort(-detections.scores, kind="stable")
    order = order[nearest_iou[order] > 0]
    _, first_claims = np.unique(nearest_group[order], return_index=True)
    winners = order[first_claims]
    ious[winners] = nearest_iou[winners]
    return _Matches(nearest_group, ious)


def _rank(truth: Sequence[Groups], found: Sequence[Detections], text_scores: TextScores) -> _Ranked:
    """Matches every image, and scores the captions of the detections that pass the lowest IoU threshold."""
    pairs = []
    ious_by_image = []
    for groups, detections in progress(zip(truth, found, strict=True), "Matching", "images", len(truth)):
        matches = _match(groups, detections)
        ious_by_image.append(matches.ious)
        for index in np.flatnonzero(matches.ious >= IOU_THRESHOLDS[0]).tolist():
            pairs.append(Pair(clean(detections.captions[index]), groups.references[matches.groups[index]]))
    ious = np.concatenate(ious_by_image)
    meteors = np.zeros(len(ious))
    meteors[ious >= IOU_THRESHOLDS[0]] = text_scores(pairs)

    images = np.repeat(np.arange(len(found)), [len(detections.scores) for detections in found])
    order = np.argsort(-np.concatenate([detections.scores for detections in found]), kind="stable")
    return _Ranked(images[order], ious[order], meteors[order])


def _ranks_of_hits(ranked: _Ranked) -> dict[str, Int[np.ndarray, " hits"]]:
    """Gives the true detections at each pair of thresholds, and then at each IoU threshold alone."""
    hits = {}
    for iou in IOU_THRESHOLDS:
        for meteor in METEOR_THRESHOLDS:
            hits[f"iou{iou}_meteor{meteor:.2f}"] = np.flatnonzero((ranked.ious >= iou) & (ranked.meteors > meteor))
    for iou in IOU_THRESHOLDS:
        hits[f"detection_iou{iou}"] = np.flatnonzero(ranked.ious >= iou)
    return hits


def _average_precision(
    seen: Float[np.ndarray, " hits"], hit_weights: Float[np.ndarray, " hits"], groups: float
) -> float:
    """Averages the best precision at or past each of 100 recalls.

    `seen` counts the detections up to each hit. Precision peaks only at hits, so the misses need no visit.
    """
    hits = np.cumsum(hit_weights)
    precisions = hits / np.maximum(seen, 1)
    best_from_here = np.maximum.accumulate(precisions[::-1])[::-1]
    best_from_here = np.append(best_from_here, 0)  # for the recalls that are never reached
    return float(best_from_here[np.searchsorted(hits / groups, _RECALLS)].mean())


def dense_captioning_metrics(
    truth: Sequence[Groups],
    found: Sequence[Detections],
    text_scores: TextScores = sentence_meteor,
) -> DenseScores:
    """Scores detections against merged ground truth. The two sequences go image by image."""
    ranked = _rank(truth, found, text_scores)
    hits = _ranks_of_hits(ranked)
    group_counts = np.array([len(groups.boxes) for groups in truth])

    def by_threshold(image_weights: Weights) -> dict[str, float]:
        weights = image_weights[ranked.images]
        seen = np.cumsum(weights)
        groups = image_weights @ group_counts
        return {name: _average_precision(seen[ranks], weights[ranks], groups) for name, ranks in hits.items()}

    def means(image_weights: Weights) -> dict[str, float]:
        precisions = np.array(list(by_threshold(image_weights).values()))
        with_text, boxes_only = np.split(precisions, [-len(IOU_THRESHOLDS)])
        return {"map": with_text.mean(), "map_detection": boxes_only.mean()}

    quality = np.bincount(ranked.images, ranked.meteors, len(truth)) / np.maximum(group_counts, 1)
    return DenseScores(bootstrap(means, len(truth)), by_threshold(np.ones(len(truth))), quality)
