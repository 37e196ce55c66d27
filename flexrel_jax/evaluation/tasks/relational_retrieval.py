"""Retrieves each query's nearest other image, with the relational head and with baselines, and scores the results."""

import collections
import functools
import re
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

from flexrel_jax.evaluation.metrics.bootstrap import Estimates, mean_estimates
from flexrel_jax.evaluation.metrics.retrieval import Retrieved, retrieve, unit
from flexrel_jax.evaluation.scoring import preference_study
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import Example, NotApplicable, Prediction, Scores, Task
from flexrel_jax.evaluation.tasks.retrieval_baselines import OURS, Baselines, whole_image_captions
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.support.errors import unknown_name
from flexrel_jax.input_pipeline.support.files import as_path
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.llm.client import LanguageModel, Messages, user_message
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.models.flexrel import Scene
from flexrel_jax.pretrained.text_embedder import TextEmbedder
from flexrel_jax.pretrained.text_models import load_text_embedder

_METRICS = ("caption_similarity", "recall_at_1", "map", "judge")
_JUDGE_PROMPT = (
    "How far do these two images share the same underlying logic, such as the same relation, arrangement or change? "
    "Disregard what the things are and how they look. Reply with one number from 0 (not at all) to 10 (fully)."
)


def parse_judgement(reply: str) -> float:
    numbers = re.findall(r"-?\d+(?:\.\d+)?", re.sub(r"(/|out of)\s*10\b|\b0\s*(to|-)\s*10\b", "", reply))
    if len(set(numbers)) != 1 or not 0 <= float(numbers[0]) <= 10:
        raise ValueError("not one number from 0 to 10")
    return float(numbers[0])


def _named(metric: str, system: str) -> str:
    return metric if system == OURS else f"{metric}_{system}"


def _table(estimates: Estimates, systems: Sequence[str]) -> list[list[str]]:
    metrics = [metric for metric in _METRICS if metric in estimates]
    cells = {name: "{:.3f} ({:.3f} to {:.3f})".format(*estimate) for name, estimate in estimates.items()}
    gains = [f"gain_over_{system}" for system in systems]
    rows = [
        [s, *(cells.get(_named(m, s), "") for m in metrics), cells.get(g, "")]
        for s, g in zip(systems, gains, strict=True)
    ]
    return [["", *metrics, "our paired gain in caption_similarity"], *rows]


class RelationalRetrieval(Task):
    published = {"judge": "relsim, on its own test set: 6.77; tuned CLIP 6.02; CLIP 5.91; DINO 5.14"}

    def set_up(self) -> None:
        self.require(Style.ANONYMOUS, "anonymous captions")
        self._options = options = self.config.eval.retrieval
        self._baselines = Baselines(self.config, self.skips)
        self._judge = LanguageModel(self.config.eval.llm) if options.judge else None
        rivals = [*options.baselines, *(as_path(name).stem for name in options.embedding_files)]
        if options.study_against and options.study_against not in rivals:
            raise unknown_name("baseline in eval.retrieval.study_against", options.study_against, rivals)
        self.protocol = (
            "Each query's nearest other image. caption_similarity is the cosine of their anonymous captions by "
            f"{self.config.relational.text_model}, among images that have one. Recall and mAP count images that share "
            "a caption, among all images and distractors."
        ) + f" judge is {self.config.eval.llm.model}'s 0 to 10." * options.judge

    def settings(self) -> object:
        return (
            self._options.baselines,
            self._options.siglip,
            self._options.dinov2,
            self.config.eval.image_caption_length,
        )

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        made = self._baselines.predict(subject, scene, records)
        return [{"captions": whole_image_captions(record), **own} for record, own in zip(records, made, strict=True)]

    def _text_embedder(self, subject: Subject) -> TextEmbedder:
        return load_text_embedder(self.config.relational.text_model, subject.saved.config.embedding_size, FLOAT32)

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        captions, ids = [p["captions"] for p in predictions], [p["image_id"] for p in predictions]
        captioned = np.array([bool(own) for own in captions])
        if len({ids[i] for i in np.flatnonzero(captioned)}) < 2:
            raise NotApplicable("it needs two images with whole-image anonymous captions")
        queries = np.sort(
            np.random.default_rng(0).permutation(np.flatnonzero(captioned))[: self._options.queries or None]
        )
        embedder, groups = self._text_embedder(subject), collections.defaultdict(set)
        vectors = embedder.embed([text for own in captions for text in own])
        texts = unit(np.array([own.sum(axis=0) for own in np.split(vectors, np.cumsum(list(map(len, captions)))[:-1])]))
        keys = [{" ".join(text.lower().split()) for text in own} for own in captions]
        for item, own in enumerate(keys):
            for key in own:
                groups[key].add(item)
        relevant = [set().union(*(groups[key] for key in keys[query])) for query in queries]

        systems = self._baselines.embeddings(subject, predictions, embedder)
        found = {name: retrieve(own, ids, queries, relevant, captioned) for name, own in systems.items()}
        positions = np.array([p["index"] for p in predictions])
        judged = self._judgements(positions, queries, found)
        values: dict[str, np.ndarray] = {}
        for name, got in found.items():
            similarity = (texts[queries] * texts[got.top_captioned]).sum(axis=1)
            by_metric = zip(_METRICS, (similarity, got.hit, got.average_precision, judged[name]), strict=True)
            values |= {_named(metric, name): by_query for metric, by_query in by_metric}
            if name != OURS:
                values[f"gain_over_{name}"] = values["caption_similarity"] - similarity

        examples = [
            Example(
                positions[query],
                quality,
                lines=[captions[query][0], f"Found: {captions[top][0]}"],
                beside=positions[top],
            )
            for query, top, quality in zip(
                queries, found[OURS].top_captioned, values["caption_similarity"], strict=True
            )
        ]
        files = {}
        if rival := self._options.study_against:
            trials = positions[np.stack([queries, found[OURS].top, found[rival].top], axis=1)]
            files = preference_study.study_files(self.source, trials.tolist(), rival)
        estimates = mean_estimates(values)
        return Scores(estimates, examples, files=files, table=_table(estimates, list(found)) if len(found) > 1 else [])

    def _judgements(
        self, positions: Int[np.ndarray, " items"], queries: Int[np.ndarray, " queries"], found: Mapping[str, Retrieved]
    ) -> dict[str, Float[np.ndarray, " queries"]]:
        """NaN where the judge gave no score, which is counted. A pair that two systems found is judged once."""
        pairs = {
            name: list(zip(positions[queries].tolist(), positions[own.top].tolist(), strict=True))
            for name, own in found.items()
        }
        distinct, scores = sorted({pair for own in pairs.values() for pair in own}), {}

        def messages(pair: tuple[int, int]) -> Messages:
            return [user_message(_JUDGE_PROMPT, [open_image(self.source[position]) for position in pair])]

        if self._judge:
            requests = ((f"judging images {pair}", functools.partial(messages, pair)) for pair in distinct)
            replies = progress(
                self._judge.ask_all(requests, parse_judgement, 16, self.skips), "Judging", "pairs", len(distinct)
            )
            scores = {pair: score for score, pair in zip(replies, distinct, strict=True) if score is not None}
        return {name: np.array([scores.get(pair, np.nan) for pair in own]) for name, own in pairs.items()}


class RelationalPreference(RelationalRetrieval):
    """On drawn triplets: a query, a look-alike in another relation, and a different look in the same relation."""

    published = {}

    def set_up(self) -> None:
        if (self.config.data.eval.kind, self.config.data.eval.split) != ("scenes", "triplets"):
            raise NotApplicable("it needs data.eval.kind=scenes and data.eval.split=triplets")
        super().set_up()
        self.protocol = (
            "How often the same relation is nearer than the same look, on shape-colour pairs never trained on."
        )

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        if not (whole := predictions[: len(predictions) // 3 * 3]):
            raise NotApplicable("it needs three images")
        margins = {}
        for name, own in self._baselines.embeddings(subject, whole, self._text_embedder(subject)).items():
            query, look_alike, analogue = own[0::3], own[1::3], own[2::3]
            margins[_named("prefers_relation", name)] = (query * (analogue - look_alike)).sum(axis=1)
        examples = [
            Example(
                3 * i,
                margin,
                lines=[f"Beside its {'analogue' if margin > 0 else 'look-alike'}"],
                beside=3 * i + 1 + int(margin > 0),
            )
            for i, margin in enumerate(margins["prefers_relation"])
        ]
        return Scores(mean_estimates({name: own > 0 for name, own in margins.items()}), examples)
