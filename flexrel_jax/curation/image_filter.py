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
from flexrel_jax.llm.replies import without_preamble
from flexrel_jax.pretrained.siglip.image_embedder import Siglip

PROMPT = (
    "Does this image show a relation, arrangement or change that other things could show too, such as stages of "
    "growth, one thing inside another, or objects arranged into a shape? Answer yes or no."
)
_FOLDS = 5
_IMAGES_AT_ONCE = 32
_REPLY_TOKENS = 8
_VERDICT = re.compile(r"\W*(?:(?:the )?answer(?: is)?\W+)?(yes|no)\b(?! problem| doubt)")


def parse_verdict(reply: str) -> float:
    """Reads a reply's yes as 1 and its no as 0."""
    verdict = _VERDICT.match(reply.lower()) or _VERDICT.match(without_preamble(reply).lower())
    if not verdict:
        raise ValueError("neither yes nor no")
    return float(verdict[1] == "yes")


def ask_model(llm: LanguageModel, paths: Sequence[str], prompt: str, skips: SkipReport) -> dict[str, float]:
    """Scores each image by a VLM's yes or no. An image with no usable reply is counted in `skips`, and left out."""

    def messages(path: str) -> Messages:
        return [user_message(prompt, [read_upright(path)])]

    requests = ((path, functools.partial(messages, path)) for path in paths)
    replies = llm.ask_all(requests, parse_verdict, _REPLY_TOKENS, skips, start_suffices=True)
    verdicts = progress(replies, "Filtering", "images", len(paths))
    return {path: verdict for verdict, path in zip(verdicts, paths, strict=True) if verdict is not None}


class Classifier:
    """Learns which images to keep, by logistic regression on SigLIP's embedding with both classes weighted equally."""

    def __init__(self, siglip: Siglip, positive: Sequence[str], negative: Sequence[str], skips: SkipReport) -> None:
        if both := set(positive) & set(negative):
            raise InputError(f"{min(both)}: is both a positive and a negative example.")
        self._siglip = siglip
        self._skips = skips
        negatives = self._embed_examples(negative)
        positives = self._embed_examples(positive)
        if min(len(negatives), len(positives)) < _FOLDS:
            raise InputError(f"The classifier needs at least {_FOLDS} readable positive and {_FOLDS} negative images.")
        self._features = np.array(negatives + positives)
        self._labels = np.repeat([0, 1], [len(negatives), len(positives)])
        self._model = linear_model.LogisticRegression(C=30, class_weight="balanced", max_iter=1000)
        self._model.fit(self._features, self._labels)

    def held_out(self, threshold: float) -> dict[str, float]:
        """Measures precision and recall. Each example is judged by a classifier that was trained on the other folds."""
        folds = model_selection.StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
        probabilities = model_selection.cross_val_predict(
            self._model, self._features, self._labels, cv=folds, method="predict_proba"
        )
        kept = probabilities[:, 1] > threshold
        return {
            "precision": metrics.precision_score(self._labels, kept, zero_division=0),
            "recall": metrics.recall_score(self._labels, kept),
        }

    def scores(self, paths: Sequence[str]) -> dict[str, float]:
        """Gives each readable image's probability of being one to keep."""
        scores: dict[str, float] = {}
        for readable, vectors in self._embed(paths, "Filtering"):
            probabilities = self._model.predict_proba(vectors)[:, 1]
            scores.update(zip(readable, probabilities.tolist(), strict=True))
        return scores

    def _embed(self, paths: Sequence[str], doing: str) -> Iterator[tuple[list[str], Float[np.ndarray, "images size"]]]:
        """Yields the readable paths and their embeddings, a batch at a time."""
        for batch in in_batches(readable_images(paths, self._skips, doing), _IMAGES_AT_ONCE):
            yield [path for path, _ in batch], self._siglip.embed([image for _, image in batch])

    def _embed_examples(self, paths: Sequence[str]) -> list[Float[np.ndarray, " size"]]:
        examples: list[np.ndarray] = []
        for _, vectors in self._embed(paths, "Reading examples"):
            examples.extend(vectors)
        return examples


def write_outcome(
    scores: dict[str, float], threshold: float, about: dict[str, Any], skips: SkipReport, output: epath.Path
) -> list[str]:
    """Writes kept.txt, scores.csv and report.json into `output`, and returns the images kept."""
    kept = [path for path, score in scores.items() if score > threshold]
    write_atomically(output / "kept.txt", "".join(f"{path}\n" for path in kept).encode(errors="surrogateescape"))
    write_csv(output / "scores.csv", [{"image": path, "score": round(score, 4)} for path, score in scores.items()])
    write_json(output / "report.json", {"judged": len(scores), "kept": len(kept), **about, "skipped": skips.as_dict()})
    return kept
