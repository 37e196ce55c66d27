"""METEOR, CIDEr and BLEU-4 of a set of captions, as COCO's caption evaluation computes them."""

import itertools
import logging
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from flexrel_jax.evaluation.metrics.bootstrap import RESAMPLES, Estimates, estimate, resamples
from flexrel_jax.evaluation.metrics.meteor import Pair, shared_meteor, summable
from flexrel_jax.evaluation.metrics.ptb_tokenizer import ptb_tokenize

logger = logging.getLogger(__name__)

_FEW_FOR_CIDER = 30  # captions


def caption_metrics(
    candidates: Sequence[str], references: Sequence[Sequence[str]], images: Sequence[int]
) -> tuple[Estimates, Float[np.ndarray, " captions"]]:
    """Gives the three scores, and each caption's METEOR. `images` numbers each caption's image, from 0."""
    meteor = shared_meteor()
    pairs = _tokenized_pairs(candidates, references)
    statistics = meteor.statistics(pairs)
    image_weights = np.array(list(resamples(max(images) + 1, RESAMPLES)))

    def sum_in_each_resample(by_caption: ArrayLike) -> np.ndarray:
        values = np.asarray(by_caption)
        by_image = np.zeros((max(images) + 1, *values.shape[1:]))
        np.add.at(by_image, np.asarray(images), values)
        return image_weights @ by_image

    scores = {
        "meteor": meteor.scores(sum_in_each_resample(summable(statistics))),
        "cider": sum_in_each_resample(_cider(pairs)) / sum_in_each_resample(np.ones(len(pairs))),
        "bleu4": _bleu4(sum_in_each_resample([_bleu_counts(pair) for pair in pairs])),
    }
    return {name: estimate(values) for name, values in scores.items()}, meteor.scores(statistics)


def _tokenized_pairs(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> list[Pair]:
    texts = [*candidates, *itertools.chain.from_iterable(references)]
    tokenized = dict(zip(texts, ptb_tokenize(texts), strict=True))
    pairs = []
    for candidate, its_references in zip(candidates, references, strict=True):
        pairs.append(Pair(tokenized[candidate], tuple(tokenized[text] for text in its_references)))
    return pairs


def _cider(pairs: Sequence[Pair]) -> Float[np.ndarray, " pairs"]:
    from pycocoevalcap.cider.cider import Cider

    if len(pairs) < _FEW_FOR_CIDER:
        logger.warning(
            "CIDEr needs many images, and has only %d to score. It weighs words by how rare they are among all the "
            "references, so one image always scores 0, and a few give a figure that compares with no other.",
            len(pairs),
        )
    if not any(any(pair.references) for pair in pairs):  # the library fails if no reference has a word
        return np.zeros(len(pairs))
    references = {number: list(pair.references) for number, pair in enumerate(pairs)}
    candidates = {number: [pair.candidate] for number, pair in enumerate(pairs)}
    _, by_pair = Cider().compute_score(references, candidates)
    return by_pair


def _bleu_counts(pair: Pair) -> list[int]:
    """Gives the ten counts whose sums over a corpus `_bleu4` takes."""
    from pycocoevalcap.bleu import bleu_scorer

    counts = bleu_scorer.cook_test(pair.candidate, bleu_scorer.cook_refs(pair.references), "closest")
    return [*counts["correct"], *counts["guess"], counts["testlen"], counts["reflen"]]


def _bleu4(counts: Float[np.ndarray, "corpora 10"]) -> Float[np.ndarray, " corpora"]:
    matched_ngrams, written_ngrams, lengths = np.split(counts, [4, 8], axis=1)
    written_length, reference_length = lengths.T
    precisions = (matched_ngrams + 1e-15) / (written_ngrams + 1e-9)
    brevity_penalty = np.exp(np.minimum(0, 1 - (reference_length + 1e-9) / (written_length + 1e-15)))
    return precisions.prod(axis=1) ** 0.25 * brevity_penalty
