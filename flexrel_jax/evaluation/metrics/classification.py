"""Accuracy and mean average precision of class scores."""

import numpy as np
from jaxtyping import Bool, Float, Int


def average_precision(scores: Float[np.ndarray, " items"], positive: Bool[np.ndarray, " items"]) -> float:
    """The mean, over the positives, of the precision among all items that score at least as much."""
    ranked, hits = np.sort(scores), np.sort(scores[positive])
    return float(np.mean((len(hits) - np.searchsorted(hits, hits)) / (len(ranked) - np.searchsorted(ranked, hits))))


def classification_metrics(
    scores: Float[np.ndarray, "boxes classes"], labels: Int[np.ndarray, " boxes"]
) -> dict[str, float]:
    """Class means cover the classes that occur."""
    correct, present = scores.argmax(axis=1) == labels, np.unique(labels)
    return {
        "top1": float(correct.mean()),
        "mean_class": float(np.mean([correct[labels == label].mean() for label in present])),
        "map": float(np.mean([average_precision(scores[:, label], labels == label) for label in present])),
    }
