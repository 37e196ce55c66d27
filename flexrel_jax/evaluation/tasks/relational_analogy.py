"""Tests whether the nearest pair of other things shows the same relation, as "riding" a horse and a wave do."""

import collections
import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from PIL import Image

from flexrel_jax.evaluation.metrics.bootstrap import Estimates, mean_estimates
from flexrel_jax.evaluation.metrics.retrieval import unit
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import EvaluationTask, Example, NotApplicable, Prediction, Scores, image_numbers
from flexrel_jax.evaluation.tasks.relational_retrieval import metric_name
from flexrel_jax.evaluation.tasks.retrieval_baselines import OURS
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.flickr import FlickrEntities, RelatedPair
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pictures.drawing import Marked
from flexrel_jax.pretrained.dinov2 import Dino
from flexrel_jax.pretrained.siglip.image_embedder import Siglip

_METRIC = "same_relation"
_CHANCE = "chance"
_EMBEDDERS = (OURS, "siglip", "dinov2")

Vectors = Float[np.ndarray, "pairs size"]


class Analogies:
    """Holds the related pairs of some images, and knows which may answer which.

    A pair's candidates are the pairs of other images that share no noun with it. One that has some is a query.
    """

    def __init__(self, pairs_by_image: Sequence[Sequence[RelatedPair]]) -> None:
        self.pairs = [pair for pairs in pairs_by_image for pair in pairs]
        self.images = image_numbers([len(pairs) for pairs in pairs_by_image])
        self._image_count = len(pairs_by_image)
        self._pairs_by_noun = _index(pair.nouns for pair in self.pairs)
        self._pairs_by_relation = _index(pair.relations for pair in self.pairs)
        self.queries = [index for index in range(len(self.pairs)) if self._candidates(index).any()]

    def nearest(self, vectors: Vectors) -> list[int]:
        """Finds each query's candidate of the highest cosine."""
        directions = unit(vectors)
        found = []
        for query in self.queries:
            cosines = np.where(self._candidates(query), directions @ directions[query], -np.inf)
            found.append(int(cosines.argmax()))
        return found

    def is_right(self, query: int, found: int) -> bool:
        return bool(self.pairs[query].relations & self.pairs[found].relations)

    def estimates(self, found_by_system: Mapping[str, Sequence[int]]) -> Estimates:
        """Scores each system's finds and chance, with our paired gain over each."""
        hits = {}
        for system, found in found_by_system.items():
            hits[system] = np.array(list(map(self.is_right, self.queries, found)), float)
        hits[_CHANCE] = np.array([self._chance(query) for query in self.queries])

        by_query = {metric_name(_METRIC, system): values for system, values in hits.items()}
        by_query |= {f"gain_over_{system}": hits[OURS] - values for system, values in hits.items() if system != OURS}
        sum_by_image = functools.partial(np.bincount, self.images[self.queries], minlength=self._image_count)
        return mean_estimates({name: sum_by_image(weights=values) for name, values in by_query.items()}, sum_by_image())

    def _candidates(self, query: int) -> Bool[np.ndarray, " pairs"]:
        shares_a_noun = self._any_of(self.pairs[query].nouns, self._pairs_by_noun)
        return (self.images != self.images[query]) & ~shares_a_noun

    def _chance(self, query: int) -> float:
        """Gives the probability that a random candidate is right."""
        shares_a_relation = self._any_of(self.pairs[query].relations, self._pairs_by_relation)
        return float(shares_a_relation[self._candidates(query)].mean())

    def _any_of(self, keys: Iterable[str], index: Mapping[str, Int[np.ndarray, " _"]]) -> Bool[np.ndarray, " pairs"]:
        has_a_key = np.zeros(len(self.pairs), bool)
        for key in keys:
            has_a_key[index[key]] = True
        return has_a_key


def _index(keys_by_pair: Iterable[Iterable[str]]) -> dict[str, Int[np.ndarray, " _"]]:
    """Lists, for each key, the pairs that have it."""
    pairs_by_key = collections.defaultdict(list)
    for pair, keys in enumerate(keys_by_pair):
        for key in keys:
            pairs_by_key[key].append(pair)
    return {key: np.array(pairs) for key, pairs in pairs_by_key.items()}


class RelationalAnalogy(EvaluationTask):
    """Compares the relational embedding of two things' union box with how its crop looks to SigLIP and DINOv2."""

    protocol = (
        "For the union box of each two things that a verb relates, the nearest such pair in another image that shares "
        "neither noun. It is right if the two pairs have a relation in common, such as 'jumping over'. 'Wearing' and "
        "bare prepositions are left out. SigLIP and DINOv2 see the crop. Intervals resample the queries' images."
    )

    def set_up(self) -> None:
        if not isinstance(self.source, FlickrEntities):
            raise NotApplicable("data.eval.kind must be flickr, with no data.distractors")
        self._pairs = self.source.pairs
        self._options = self.config.eval.retrieval

    @functools.cached_property
    def _siglip(self) -> Siglip:
        return Siglip(self._options.siglip)

    @functools.cached_property
    def _dino(self) -> Dino:
        return Dino(self._options.dinov2)

    def fetch_models(self) -> None:
        Siglip(self._options.siglip)
        Dino(self._options.dinov2)

    def settings(self) -> object:
        # The source's fingerprint covers these boxes only if its anonymous captions were asked for.
        boxes = [[pair.box for pair in pairs] for pairs in self._pairs.values()]
        return self._options.siglip, self._options.dinov2, boxes

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        boxes = [np.reshape([pair.box for pair in self._pairs[record.image_id]], (-1, 4)) for record in records]
        crops = []
        for record, image_boxes in zip(records, boxes, strict=True):
            crops += _crops(record, image_boxes)
        if not crops:
            return [None] * len(records)

        ends = np.cumsum([len(image_boxes) for image_boxes in boxes])[:-1]
        vectors = {
            OURS: subject.predictor.embed(scene, boxes),
            "siglip": np.split(self._siglip.embed(crops), ends),
            "dinov2": np.split(self._dino.tokens(crops)[:, 0], ends),  # the class token
        }
        predictions: list[Prediction | None] = []
        for row, image_boxes in enumerate(boxes):
            prediction = {system: by_image[row].astype(float).round(6).tolist() for system, by_image in vectors.items()}
            predictions.append(prediction if len(image_boxes) else None)
        return predictions

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        analogies = Analogies([self._pairs[prediction["image_id"]] for prediction in predictions])
        if not analogies.queries:
            raise NotApplicable("no two images have related pairs that share no noun")
        found = {}
        for system in _EMBEDDERS:
            found[system] = analogies.nearest(np.concatenate([prediction[system] for prediction in predictions]))
        estimates = analogies.estimates(found)
        positions = [predictions[image]["index"] for image in analogies.images]
        return Scores(estimates, _examples(analogies, found[OURS], positions), table=_table(estimates))


def _crops(record: Record, boxes: Float[np.ndarray, "boxes 4"]) -> list[Image.Image]:
    """Cuts out the whole pixels that each box touches."""
    if not len(boxes):
        return []
    image = open_image(record)
    crops = []
    for x0, y0, x1, y1 in box_ops.to_pixels(boxes, *image.size):
        crops.append(image.crop((int(x0), int(y0), int(np.ceil(x1)), int(np.ceil(y1)))))
    return crops


def _examples(analogies: Analogies, found: Sequence[int], positions: Sequence[int]) -> list[Example]:
    """Shows each query beside what was found for it. `positions` places each pair's image in the source."""
    examples = []
    for query, answer in zip(analogies.queries, found, strict=True):
        pair = analogies.pairs[query]
        regions = [Marked(pair.box, [_in_words(pair)])]
        lines = [f"Found: {_in_words(analogies.pairs[answer])}"]
        quality = float(analogies.is_right(query, answer))
        examples.append(Example(positions[query], quality, regions, lines, beside=positions[answer]))
    return examples


def _in_words(pair: RelatedPair) -> str:
    return f"{', '.join(sorted(pair.relations))} ({', '.join(sorted(pair.nouns))})"


def _table(estimates: Estimates) -> list[list[str]]:
    cells = {name: "{:.3f} ({:.3f} to {:.3f})".format(*estimate) for name, estimate in estimates.items()}
    rows = [["", _METRIC, "our paired gain"]]
    for system in (*_EMBEDDERS, _CHANCE):
        rows.append([system, cells[metric_name(_METRIC, system)], cells.get(f"gain_over_{system}", "")])
    return rows
