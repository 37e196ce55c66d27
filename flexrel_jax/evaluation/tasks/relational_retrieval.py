"""Retrieves each query's nearest other image, with the relational head and with baselines, and scores the results."""

import collections
import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from flexrel_jax.evaluation.metrics.bootstrap import Estimates, mean_estimates
from flexrel_jax.evaluation.metrics.retrieval import Retrieved, retrieve, unit
from flexrel_jax.evaluation.scoring import preference_study
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import (
    EvaluationTask,
    Example,
    NotApplicable,
    Prediction,
    Scores,
)
from flexrel_jax.evaluation.tasks.retrieval_baselines import OURS, Baselines, Embeddings, whole_image_captions
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.support.errors import unknown_name
from flexrel_jax.input_pipeline.support.files import as_path
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.llm.client import LanguageModel, Messages, user_message
from flexrel_jax.llm.replies import without_preamble
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pretrained.text_embedder import TextEmbedder
from flexrel_jax.pretrained.text_models import load_text_embedder

_METRICS = ("caption_similarity", "recall_at_1", "map", "judge")
_JUDGE_PROMPT = (
    "How far do these two images share the same underlying logic, such as the same relation, arrangement or change? "
    "Disregard what the things are and how they look: two images that only look alike, or only show the same kind "
    "of thing, must score very low. Reply with one number from 0 (not at all) to 10 (fully)."
)
_JUDGE_TOKENS = 16
_JUDGED_SIDE = 2048  # pixels. relsim's judge sees images at full size, and its server shrinks any larger than this
_MENTION_OF_THE_SCALE = re.compile(r"(/|out of)\s*10\b|\b0\s*(to|-)\s*10\b")  # "/10", "out of 10", "0 to 10"
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_SCORE_ALONE = re.compile(rf"^[*# ]*(?:score|rating)?[*: ]*({_NUMBER.pattern})[*. ]*$", re.IGNORECASE | re.MULTILINE)

ByQuery = Float[np.ndarray, " queries"]


def parse_judgement(reply: str) -> float:
    """Reads the score in a judge's reply. Raises ValueError if the reply has none, or several."""
    text = _MENTION_OF_THE_SCALE.sub("", without_preamble(reply))
    numbers = _SCORE_ALONE.findall(text) or _NUMBER.findall(text)
    if len(set(numbers)) != 1 or not 0 <= float(numbers[0]) <= 10:
        raise ValueError("not one number from 0 to 10")
    return float(numbers[0])


def metric_name(metric: str, system: str) -> str:
    """Names a system's metric in the results: ours plainly, and a baseline's with its name."""
    return metric if system == OURS else f"{metric}_{system}"


class RelationalRetrieval(EvaluationTask):
    """Measures whether an image's nearest neighbour shows the same relation.

    An "item" is an image's place among the predictions, and a "position" is its place in the source.
    """

    published = {"judge": "relsim, on its own test set, by GPT-4o: 6.77; tuned CLIP 6.02; CLIP 5.91; DINO 5.14"}

    def set_up(self) -> None:
        self.require(Style.ANONYMOUS, "anonymous captions")
        options = self.config.eval.retrieval
        self._options = options
        self._baselines = Baselines(self.config, self.skips)
        self._judge = LanguageModel(self.config.eval.llm) if options.judge else None
        rivals = [*options.baselines, *(as_path(name).stem for name in options.embedding_files)]
        if options.study_against and options.study_against not in rivals:
            raise unknown_name("baseline in eval.retrieval.study_against", options.study_against, rivals)
        self.protocol = (
            "Each query's nearest other image. caption_similarity is the cosine of their anonymous captions by "
            f"{self.config.relational.text_model}, among images that have one. Recall and mAP count images that share "
            "a caption, among all images and distractors."
        )
        if options.judge:
            self.protocol += f" judge is {self.config.eval.llm.model}'s 0 to 10."

    def fetch_models(self) -> None:
        load_text_embedder(self.config.relational.text_model, self.config.model.embedding_size, FLOAT32)
        self._baselines.fetch_models()

    def settings(self) -> object:
        options = self._options
        return options.baselines, options.siglip, options.dinov2, self.config.eval.image_caption_length

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        by_record = self._baselines.predict(subject, scene, records)
        return [
            {"captions": whole_image_captions(record), **by_system}
            for record, by_system in zip(records, by_record, strict=True)
        ]

    def _text_embedder(self, subject: Subject) -> TextEmbedder:
        return load_text_embedder(self.config.relational.text_model, subject.saved.config.embedding_size, FLOAT32)

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        captions = [prediction["captions"] for prediction in predictions]
        ids = [prediction["image_id"] for prediction in predictions]
        positions = np.array([prediction["index"] for prediction in predictions])
        captioned = np.array([bool(image_captions) for image_captions in captions])
        queries = self._choose_queries(ids, np.flatnonzero(captioned))
        relevant = _items_sharing_a_caption(captions, queries)

        embedder = self._text_embedder(subject)
        caption_vectors = _embed_captions(captions, embedder)
        found = {}
        for system, embeddings in self._baselines.embeddings(subject, predictions, embedder).items():
            found[system] = retrieve(embeddings, ids, queries, relevant, captioned)

        values = _values_by_query(found, queries, caption_vectors, self._judgements(positions, queries, found))
        estimates = mean_estimates(values)
        return Scores(
            estimates,
            _examples(predictions, queries, found[OURS], values["caption_similarity"]),
            files=self._study_files(positions, queries, found),
            table=_table(estimates, list(found)) if len(found) > 1 else [],
        )

    def _choose_queries(self, ids: Sequence[str], candidates: Int[np.ndarray, " items"]) -> Int[np.ndarray, " queries"]:
        """Picks `eval.retrieval.queries` of the captioned items, the same ones on every run."""
        if len({ids[item] for item in candidates}) < 2:
            raise NotApplicable("it needs two images with whole-image anonymous captions")
        shuffled = np.random.default_rng(0).permutation(candidates)
        return np.sort(shuffled[: self._options.queries or None])

    def _judgements(
        self, positions: Int[np.ndarray, " items"], queries: Int[np.ndarray, " queries"], found: Mapping[str, Retrieved]
    ) -> dict[str, ByQuery]:
        """Gives the judge's score of each system's results, or NaN. A pair that two systems found is judged once."""
        pairs = {}
        for system, retrieved in found.items():
            pairs[system] = list(zip(positions[queries].tolist(), positions[retrieved.top].tolist(), strict=True))
        scores = self._ask_judge(sorted(set().union(*pairs.values())))
        judgements = {}
        for system, system_pairs in pairs.items():
            judgements[system] = np.array([scores.get(pair, np.nan) for pair in system_pairs])
        return judgements

    def _ask_judge(self, pairs: Sequence[tuple[int, int]]) -> dict[tuple[int, int], float]:
        """Scores pairs of positions. A pair that gets no score is counted as skipped, and left out."""
        if not self._judge:
            return {}

        def messages(pair: tuple[int, int]) -> Messages:
            images = [open_image(self.source[position]) for position in pair]
            return [user_message(_JUDGE_PROMPT, images, _JUDGED_SIDE)]

        requests = ((f"judging images {pair}", functools.partial(messages, pair)) for pair in pairs)
        replies = self._judge.ask_all(requests, parse_judgement, _JUDGE_TOKENS, self.skips)
        scores = progress(replies, "Judging", "pairs", len(pairs))
        return {pair: score for score, pair in zip(scores, pairs, strict=True) if score is not None}

    def _study_files(
        self, positions: Int[np.ndarray, " items"], queries: Int[np.ndarray, " queries"], found: Mapping[str, Retrieved]
    ) -> dict[str, Any]:
        rival = self._options.study_against
        if not rival:
            return {}
        items = np.stack([queries, found[OURS].top, found[rival].top], axis=1)
        trials = [preference_study.Trial(*row) for row in positions[items].tolist()]
        return preference_study.study_files(self.source, trials, rival)


def _items_sharing_a_caption(captions: Sequence[Sequence[str]], queries: Int[np.ndarray, " queries"]) -> list[set[int]]:
    """Gives each query's relevant items. Case and spacing do not tell captions apart."""

    def normalised(text: str) -> str:
        return " ".join(text.lower().split())

    items_by_caption = collections.defaultdict(set)
    for item, image_captions in enumerate(captions):
        for text in image_captions:
            items_by_caption[normalised(text)].add(item)

    relevant = []
    for query in queries:
        groups = [items_by_caption[normalised(text)] for text in captions[query]]
        relevant.append(set().union(*groups))
    return relevant


def _embed_captions(captions: Sequence[Sequence[str]], embedder: TextEmbedder) -> Embeddings:
    """Gives one unit vector for each image: the direction of its captions' sum, or zeros if it has none."""
    vectors = embedder.embed(list(itertools.chain.from_iterable(captions)))
    ends = np.cumsum([len(image_captions) for image_captions in captions])
    return unit(np.array([image_vectors.sum(axis=0) for image_vectors in np.split(vectors, ends[:-1])]))


def _values_by_query(
    found: Mapping[str, Retrieved],
    queries: Int[np.ndarray, " queries"],
    caption_vectors: Embeddings,
    judgements: Mapping[str, ByQuery],
) -> dict[str, ByQuery]:
    """Gives every system's metrics for each query. `found` must list our system first."""
    values = {}
    for system, retrieved in found.items():
        similarity = (caption_vectors[queries] * caption_vectors[retrieved.top_captioned]).sum(axis=1)
        values[metric_name("caption_similarity", system)] = similarity
        values[metric_name("recall_at_1", system)] = retrieved.hit
        values[metric_name("map", system)] = retrieved.average_precision
        values[metric_name("judge", system)] = judgements[system]
        if system != OURS:
            values[f"gain_over_{system}"] = values["caption_similarity"] - similarity
    return values


def _examples(
    predictions: Sequence[Prediction], queries: Int[np.ndarray, " queries"], retrieved: Retrieved, qualities: ByQuery
) -> list[Example]:
    examples = []
    for query_item, found_item, quality in zip(queries, retrieved.top_captioned, qualities, strict=True):
        query = predictions[query_item]
        found = predictions[found_item]
        lines = [query["captions"][0], f"Found: {found['captions'][0]}"]
        examples.append(Example(query["index"], quality, lines=lines, beside=found["index"]))
    return examples


def _table(estimates: Estimates, systems: Sequence[str]) -> list[list[str]]:
    """Lays the estimates out with a row for each system, under a header row."""
    metrics = [metric for metric in _METRICS if metric in estimates]
    cells = {name: "{:.3f} ({:.3f} to {:.3f})".format(*estimate) for name, estimate in estimates.items()}
    rows = [["", *metrics, "our paired gain in caption_similarity"]]
    for system in systems:
        names = [metric_name(metric, system) for metric in metrics] + [f"gain_over_{system}"]
        rows.append([system, *(cells.get(name, "") for name in names)])
    return rows
