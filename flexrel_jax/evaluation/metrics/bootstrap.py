"""95% intervals, by resampling images. Regions of one image are not independent, so they stay together."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

Weights = Float[np.ndarray, " images"]  # how many times each image counts

RESAMPLES = 200
_RESAMPLES_OF_A_MEAN = 1000  # a mean is cheap


class Estimate(NamedTuple):
    """A score with the ends of its 95% interval."""

    value: float
    low: float
    high: float


Estimates = dict[str, Estimate]


def resamples(images: int, count: int) -> Iterator[Weights]:
    """Yields the image weights of the data itself, and then those of `count` resamples."""
    yield np.ones(images)
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield np.bincount(rng.integers(images, size=images), minlength=images).astype(float)


def estimate(values: ArrayLike) -> Estimate:
    """Makes an estimate from a statistic's value in each of `resamples`. A NaN is left out of the interval."""
    array = np.asarray(values, float)
    low, high = np.nanpercentile(array, (2.5, 97.5))
    return Estimate(float(array[0]), float(low), float(high))


def bootstrap(statistic: Callable[[Weights], Mapping[str, float]], images: int, count: int = RESAMPLES) -> Estimates:
    """Estimates each metric that `statistic` gives, except those that are undefined on the data itself."""
    with np.errstate(invalid="ignore", divide="ignore"):
        samples = [statistic(weights) for weights in resamples(images, count)]
    estimates = {}
    for name, value in samples[0].items():
        if np.isfinite(value):
            estimates[name] = estimate([sample[name] for sample in samples])
    return estimates


def mean_estimates(sums: Mapping[str, ArrayLike], counts: ArrayLike | None = None) -> Estimates:
    """Estimates means over items, such as boxes or questions, that are grouped by image.

    Args:
        sums: For each metric, the sum over each image's items. NaN leaves an image out of that metric.
        counts: The number of items in each image. None means one.
    """
    table = np.array(list(sums.values()), float)  # metrics by images
    items = np.where(np.isfinite(table), 1.0 if counts is None else np.asarray(counts, float), 0.0)
    table = np.nan_to_num(table)

    def means(weights: Weights) -> dict[str, float]:
        return dict(zip(sums, (table @ weights) / (items @ weights), strict=True))

    return bootstrap(means, table.shape[1], _RESAMPLES_OF_A_MEAN)
