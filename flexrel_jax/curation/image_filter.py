"""Keeps the images that carry a relational pattern: by a VLM's word, or by a classifier trained on examples."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Float
from sklearn import linear_model, metrics, model_selection

from flexrel_jax.input_pipeline.formats.image_lists import readable_images
from flexrel_jax.input_pipeline.formats.images import read_upright
from flexrel_jax.input_pipeline.formats.spreadsheets import write_csv
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import write_atomically, write_json
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.llm.client import LanguageModel, Messages, user_message
from flexrel_jax.pretrained.siglip.image_embedder import Siglip

PROMPT = (
    "Does this image show a relation, arrangement or change that other things could show too, such as stages of "
    "growth, one thing inside another, or objects arranged into a shape? Answer yes or no."
)
_FOLDS = 5
_IMAGES_AT_ONCE = 32


def parse_verdict(reply: str) -> float:
    if not (word := re.match(r"\W*(?:answer\W+)?(yes|no)\b", reply.lower())):
        raise ValueError("neither yes nor no")
    return float(word[1] == "yes")


def ask_model(llm: LanguageModel, paths: Sequence[str], prompt: str, skips: SkipReport) -> dict[str, float]:
    def messages(path: str) -> Messages:
        return [user_message(prompt, [read_upright(path)])]

    replies = llm.ask_all(((path, functools.partial(messages, path)) for path in paths), parse_verdict, 8, skips)
    verdicts = zip(progress(replies, "Filtering", "images", len(paths)), paths, strict=True)
    return {path: verdict for verdict, path in verdicts if verdict is not None}


class Classifier:
    """Logistic regression on SigLIP's embedding, with the two classes weighted equally."""

    def __init__(self, siglip: Siglip, positive: Sequence[str], negative: Sequence[str], skips: SkipReport) -> None:
        if both := set(positive) & set(negative):
            raise InputError(f"{min(both)}: is both a positive and a negative example.")
        self._siglip, self._skips = siglip, skips
        examples = [
            [vector for _, own in self._embed(paths, "Reading examples") for vector in own]
            for paths in (negative, positive)
        ]
        if min(map(len, examples)) < _FOLDS:
            raise InputError(f"The classifier needs at least {_FOLDS} readable positive and {_FOLDS} negative images.")
        self._features, self._labels = np.concatenate(examples), np.repeat([0, 1], list(map(len, examples)))
        self._model = linear_model.LogisticRegression(C=30, class_weight="balanced", max_iter=1000)
        self._model.fit(self._features, self._labels)

    def _embed(self, paths: Sequence[str], doing: str) -> Iterator[tuple[list[str], Float[np.ndarray, "images size"]]]:
        for batch in in_batches(readable_images(paths, self._skips, doing), _IMAGES_AT_ONCE):
            yield [path for path, _ in batch], self._siglip.embed([image for _, image in batch])

    def held_out(self, threshold: float) -> dict[str, float]:
        """Each example is judged by a classifier that was trained on the other folds."""
        folds = model_selection.StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
        chances = model_selection.cross_val_predict(
            self._model, self._features, self._labels, cv=folds, method="predict_proba"
        )
        kept = chances[:, 1] > threshold
        return {
            "precision": metrics.precision_score(self._labels, kept, zero_division=0),
            "recall": metrics.recall_score(self._labels, kept),
        }

    def scores(self, paths: Sequence[str]) -> dict[str, float]:
        return {
            path: score
            for names, vectors in self._embed(paths, "Filtering")
            for path, score in zip(names, self._model.predict_proba(vectors)[:, 1].tolist(), strict=True)
        }


def write_outcome(
    scores: dict[str, float], threshold: float, about: dict[str, Any], skips: SkipReport, output: epath.Path
) -> list[str]:
    """Returns the images kept."""
    kept = [path for path, score in scores.items() if score > threshold]
    write_atomically(output / "kept.txt", "".join(f"{path}\n" for path in kept).encode(errors="surrogateescape"))
    write_csv(output / "scores.csv", [{"image": path, "score": round(score, 4)} for path, score in scores.items()])
    write_json(output / "report.json", {"judged": len(scores), "kept": len(kept), **about, "skipped": skips.as_dict()})
    return kept
