"""METEOR, CIDEr and BLEU-4 of a set of captions, as COCO's caption evaluation computes them."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from flexrel_jax.evaluation.metrics import java_tools
from flexrel_jax.evaluation.metrics.bootstrap import Estimates, estimate, resamples

_RESAMPLES = 200


def _bleu_counts(pair: java_tools.Pair) -> list[int]:
    from pycocoevalcap.bleu import bleu_scorer

    counts = bleu_scorer.cook_test(pair[0], bleu_scorer.cook_refs(pair[1]), "closest")
    return [*counts["correct"], *counts["guess"], counts["testlen"], counts["reflen"]]


def _bleu4(counts: Float[np.ndarray, "corpora 10"]) -> Float[np.ndarray, " corpora"]:
    precisions = (counts[:, :4] + 1e-15) / (counts[:, 4:8] + 1e-9)
    brevity = np.exp(np.minimum(0, 1 - (counts[:, 9] + 1e-9) / (counts[:, 8] + 1e-15)))
    return precisions.prod(axis=1) ** 0.25 * brevity


def caption_metrics(
    candidates: Sequence[str], references: Sequence[Sequence[str]], images: Sequence[int]
) -> tuple[Estimates, Float[np.ndarray, " captions"]]:
    """The scores, and each caption's own METEOR. `images` numbers each caption's image, from 0."""
    meteor = java_tools.meteor()
    from pycocoevalcap.cider.cider import Cider

    words = iter(java_tools.ptb_tokenize([*candidates, *(text for own in references for text in own)]))
    candidates = [next(words) for _ in candidates]
    pairs = [(text, tuple(next(words) for _ in own)) for text, own in zip(candidates, references, strict=True)]
    statistics = meteor.statistics(pairs)
    if not any(any(own) for _, own in pairs):
        cider = np.zeros(len(pairs))
    else:
        by_number = dict(enumerate(list(own) for _, own in pairs)), dict(enumerate([text] for text in candidates))
        cider = Cider().compute_score(*by_number)[1]

    columns = np.column_stack(
        [np.ones(len(pairs)), cider, list(map(_bleu_counts, pairs)), java_tools.summable(statistics)]
    )
    by_image = np.zeros((max(images) + 1, columns.shape[1]))
    np.add.at(by_image, np.asarray(images), columns)
    sums = np.array([weights @ by_image for weights in resamples(len(by_image), _RESAMPLES)])
    scores = {"meteor": meteor.scores(sums[:, 12:]), "cider": sums[:, 1] / sums[:, 0], "bleu4": _bleu4(sums[:, 2:12])}
    return {name: estimate(values) for name, values in scores.items()}, meteor.scores(statistics)
