"""95% intervals, by resampling images. Regions of one image are not independent, so they stay together."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

Weights = Float[np.ndarray, " images"]  # how many times each image counts


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


Estimates = dict[str, Estimate]


def resamples(images: int, count: int) -> Iterator[Weights]:
    """The data itself, then `count` resamples."""
    yield np.ones(images)
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield np.bincount(rng.integers(images, size=images), minlength=images).astype(float)


def estimate(values: ArrayLike) -> Estimate:
    """From a statistic of each of `resamples`. One that is undefined in a resample is left out of the interval."""
    array = np.asarray(values, float)
    return Estimate(float(array[0]), *map(float, np.nanpercentile(array, (2.5, 97.5))))


def bootstrap(statistic: Callable[[Weights], Mapping[str, float]], images: int, count: int = 200) -> Estimates:
    with np.errstate(invalid="ignore", divide="ignore"):
        samples = [statistic(weights) for weights in resamples(images, count)]
    defined = [name for name, value in samples[0].items() if np.isfinite(value)]
    return {name: estimate([sample[name] for sample in samples]) for name in defined}


def mean_estimates(sums: Mapping[str, ArrayLike], counts: ArrayLike | None = None) -> Estimates:
    """Means over items, from each image's sum and its number of items: one, unless given. NaN leaves an image out."""
    table = np.array(list(sums.values()), float)
    items = np.isfinite(table) * (1.0 if counts is None else np.asarray(counts))
    table = np.nan_to_num(table)
    return bootstrap(lambda w: dict(zip(sums, table @ w / (items @ w), strict=True)), table.shape[1], 1000)
