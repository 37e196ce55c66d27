"""Accuracy and mean average precision of class scores."""

import numpy as np
from jaxtyping import Float, Int

from flexrel_jax.evaluation.metrics.bootstrap import Estimates, Weights, bootstrap


def classification_metrics(
    scores: Float[np.ndarray, "boxes classes"], labels: Int[np.ndarray, " boxes"], images: Int[np.ndarray, " boxes"]
) -> Estimates:
    """Class means cover the classes that occur. A positive's precision counts all boxes that score at least as much."""
    correct, rankings = scores.argmax(axis=1) == labels, []
    for label in np.unique(labels):
        order = np.argsort(-scores[:, label], kind="stable")
        ranked, positive = -scores[order, label], labels[order] == label
        rankings.append((order, positive, np.searchsorted(ranked, ranked[positive], side="right") - 1))

    def statistic(image_weights: Weights) -> dict[str, float]:
        weights, accuracies, precisions = image_weights[images], [], []
        for order, positive, last_tied in rankings:
            ranked = weights[order]
            if ranked[positive].any():
                precision = np.cumsum(ranked * positive)[last_tied] / np.maximum(np.cumsum(ranked)[last_tied], 1)
                precisions.append(np.average(precision, weights=ranked[positive]))
                accuracies.append(np.average(correct[order][positive], weights=ranked[positive]))
        top1 = np.average(correct, weights=weights)
        return {"top1": float(top1), "mean_class": float(np.mean(accuracies)), "map": float(np.mean(precisions))}

    return bootstrap(statistic, images.max() + 1)
