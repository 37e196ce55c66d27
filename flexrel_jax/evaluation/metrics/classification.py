"""Accuracy and mean average precision of class scores."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from flexrel_jax.evaluation.metrics.bootstrap import Estimates, Weights, bootstrap


class _Ranking(NamedTuple):
    """All boxes, ranked by their score for one class."""

    order: Int[np.ndarray, " boxes"]
    is_positive: Bool[np.ndarray, " boxes"]  # by rank
    last_tied: Int[np.ndarray, " positives"]  # for each positive, the last rank that has its score


def _rank(scores: Float[np.ndarray, " boxes"], in_class: Bool[np.ndarray, " boxes"]) -> _Ranking:
    order = np.argsort(-scores, kind="stable")
    ascending = -scores[order]
    is_positive = in_class[order]
    last_tied = np.searchsorted(ascending, ascending[is_positive], side="right") - 1
    return _Ranking(order, is_positive, last_tied)


def _precision_at_positives(ranking: _Ranking, weights: Float[np.ndarray, " boxes"]) -> Float[np.ndarray, " positives"]:
    ranked_weights = weights[ranking.order]
    positives_so_far = np.cumsum(ranked_weights * ranking.is_positive)[ranking.last_tied]
    boxes_so_far = np.cumsum(ranked_weights)[ranking.last_tied]
    return positives_so_far / np.maximum(boxes_so_far, 1)


def classification_metrics(
    scores: Float[np.ndarray, "boxes classes"], labels: Int[np.ndarray, " boxes"], images: Int[np.ndarray, " boxes"]
) -> Estimates:
    """Estimates `top1`, `mean_class` and `map`. `images` numbers each box's image, from 0.

    Class means cover the classes that occur. A positive's precision counts all boxes that score at least as much.
    """
    correct = scores.argmax(axis=1) == labels
    rankings = [_rank(scores[:, label], labels == label) for label in np.unique(labels)]

    def statistic(image_weights: Weights) -> dict[str, float]:
        weights = image_weights[images]
        accuracies = []
        average_precisions = []
        for ranking in rankings:
            positives = ranking.order[ranking.is_positive]
            if weights[positives].any():
                precisions = _precision_at_positives(ranking, weights)
                average_precisions.append(np.average(precisions, weights=weights[positives]))
                accuracies.append(np.average(correct[positives], weights=weights[positives]))
        return {
            "top1": float(np.average(correct, weights=weights)),
            "mean_class": float(np.mean(accuracies)),
            "map": float(np.mean(average_precisions)),
        }

    return bootstrap(statistic, images.max() + 1)
