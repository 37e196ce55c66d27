"""Finds the boxes of phrases, or of any object, with OWL-ViT on all of this process's devices."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import cachetools
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8
from PIL import Image

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import resize
from flexrel_jax.models.config import ComputeConfig
from flexrel_jax.pretrained.image_batches import batch_size_for, replicated_variables
from flexrel_jax.pretrained.owl.conversion import load_owl
from flexrel_jax.pretrained.owl.module import Candidates

# OWL-ViT has no objectness head. There, a box's best score for any of these takes its place.
GENERIC_QUERIES = (
    *("object", "thing", "person", "face", "hand", "animal", "bird", "plant", "tree", "flower", "food", "fruit"),
    *("drink", "vehicle", "car", "wheel", "building", "window", "door", "furniture", "chair", "table", "clothing"),
    *("shoe", "hat", "bag", "sign", "text", "tool", "toy", "device", "appliance", "container", "dish", "lamp"),
    *("sports equipment", "sky", "ground", "water", "wall"),
)

_CACHED_PHRASES = 50_000  # 100 MB
_QUERIES_AT_ONCE = 128
_CANDIDATES_PER_BOX = 8  # neighbouring patches predict nearly the same box, so most candidates are duplicates
_DUPLICATE_IOU = 0.5


class Prepared(NamedTuple):
    """An image as the detector reads it."""

    pixels: UInt8[np.ndarray, "size size 3"]
    extent: tuple[float, float]  # the share of the square's width and height that the image covers


class Found(NamedTuple):
    """The boxes found for one query, best first, as fractions of the image."""

    boxes: Float[np.ndarray, "boxes 4"]
    scores: Float[np.ndarray, " boxes"]


@functools.partial(jax.jit, static_argnames="count")
def _best_patches(
    candidates: Candidates,
    usable: Bool[Array, "batch patches"],
    queries: Float[Array, "batch queries size"],
    count: int,
) -> tuple[Float[Array, "batch queries count"], Int[Array, "batch queries count"]]:
    """Gives the scores and the indices of the `count` usable patches that match each query best."""
    logits = candidates.logits(queries).swapaxes(1, 2)
    best_logits, patches = jax.lax.top_k(jnp.where(usable[:, None], logits, -np.inf), count)
    return jax.nn.sigmoid(best_logits), patches


def _distinct(boxes: Float[np.ndarray, "boxes 4"], scores: Float[np.ndarray, " boxes"], most: int) -> Found:
    """Keeps up to `most` of the best boxes, without empty ones or near copies of a better one."""
    usable = np.flatnonzero(box_ops.has_area(boxes))
    keep = usable[box_ops.suppress_duplicates(boxes[usable], scores[usable], _DUPLICATE_IOU, most)]
    return Found(boxes[keep], scores[keep])


class Detector:
    """Runs a published OWL-ViT or OWLv2 model. Give its methods images that `prepare` has made."""

    def __init__(self, name: str, compute: ComputeConfig | None = None) -> None:
        self._mesh = meshes.local_mesh()
        owl = load_owl(name, meshes.compute_for(compute or ComputeConfig(remat="none"), self._mesh))
        self.batch_size = batch_size_for(owl.module.size, owl.image_size, owl.module.patch)
        self._text = owl.text
        self._image_size = owl.image_size
        self._pads_to_square = owl.pads_to_square
        self._embedding_size = owl.module.embedding_size
        self._variables = replicated_variables(owl.weights)
        self._apply = jax.jit(owl.module.apply)
        self._phrase_cache: cachetools.LRUCache[str, np.ndarray] = cachetools.LRUCache(_CACHED_PHRASES)

    def prepare(self, image: Image.Image) -> Prepared:
        """Fits an image to the model's square input: OWL-ViT squashes it, and OWLv2 pads it."""
        size = self._image_size
        if not self._pads_to_square:
            return Prepared(resize(image, size), extent=(1.0, 1.0))
        width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
        pixels = np.zeros((size, size, 3), np.uint8)
        pixels[:height, :width] = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
        return Prepared(pixels, extent=(width / size, height / size))

    def takes(self, phrase: str) -> bool:
        """Says whether the whole phrase fits the text tower. A cut one would give its box to words never read."""
        return phrase in self._phrase_cache or len(self._text.split(phrase)) <= self._text.lengths[-1]

    def find(self, images: Sequence[Prepared], phrases: Sequence[Sequence[str]], most: int = 1) -> list[list[Found]]:
        """Finds up to `most` different boxes for each phrase. `phrases` and the result hold one list per image."""
        vectors = self._embed(set().union(*phrases))
        queries = []
        for image_phrases in phrases:
            queries.append([vectors[phrase] for phrase in image_phrases])
        found = []
        for start in range(0, len(images), self.batch_size):
            batch = slice(start, start + self.batch_size)
            found += self._match(images[batch], queries[batch], most)
        return found

    def propose(self, image: Prepared, most: int) -> Found:
        """Finds up to `most` different boxes that are likeliest to hold an object. 0 is no limit."""
        candidates, boxes = self._candidates([image], rows=self._mesh.size)
        logits = candidates.objectness
        if logits is None:
            vectors = self._embed(set(GENERIC_QUERIES))
            queries = np.array([vectors[query] for query in GENERIC_QUERIES])
            logits = candidates.logits(jnp.tile(queries, (self._mesh.size, 1, 1))).max(axis=-1)
        return _distinct(boxes[0], np.asarray(jax.nn.sigmoid(logits[0])), most)

    def score_boxes(
        self, image: Prepared, phrases: Sequence[str], boxes: Float[np.ndarray, "boxes 4"]
    ) -> Float[np.ndarray, "boxes phrases"]:
        """Scores given boxes, each by the best of the detector's own that matches it, or else by the nearest."""
        candidates, own_boxes = self._candidates([image], rows=self._mesh.size)
        vectors = self._embed(set(phrases))
        queries = np.array([vectors[phrase] for phrase in phrases])
        logits = np.asarray(candidates.logits(jnp.tile(queries, (self._mesh.size, 1, 1))), np.float32)[0]
        overlaps = box_ops.iou(boxes, own_boxes[0])
        matches = overlaps >= np.minimum(_DUPLICATE_IOU, overlaps.max(axis=1, keepdims=True))
        return np.where(matches[..., None], logits, -np.inf).max(axis=1)

    def _embed(self, phrases: set[str]) -> dict[str, np.ndarray]:
        """Gives each phrase's vector, and runs the text tower only on those that are not cached."""
        vectors = {phrase: self._phrase_cache[phrase] for phrase in phrases if phrase in self._phrase_cache}
        new = sorted(phrases - vectors.keys())
        for phrase, vector in zip(new, self._text.embed(new), strict=True):
            vectors[phrase] = vector.copy()  # a view would keep its whole batch in memory
        self._phrase_cache.update(vectors)
        return vectors

    def _candidates(
        self, images: Sequence[Prepared], rows: int
    ) -> tuple[Candidates, list[Float[np.ndarray, "patches 4"]]]:
        """Runs the image tower on one batch, and also gives each patch's box as fractions of its image.

        Copies of the first image fill the batch's `rows`, and both results include them.
        """
        filled = [*images] + [images[0]] * (rows - len(images))
        pixels = np.stack([image.pixels for image in filled])
        candidates = self._apply(self._variables, jax.device_put(pixels, meshes.by_batch(self._mesh)))
        boxes = []
        for image, boxes_in_square in zip(filled, np.asarray(candidates.boxes), strict=True):
            boxes.append(box_ops.clip(boxes_in_square / np.tile(image.extent, 2)))
        return candidates, boxes

    def _match(self, images: Sequence[Prepared], queries: list[list[np.ndarray]], most: int) -> list[list[Found]]:
        """Finds the boxes for one batch of images, each with its own query vectors."""
        candidates, boxes = self._candidates(images, self.batch_size)
        wanted = 1 if most == 1 else most * _CANDIDATES_PER_BOX
        count = min(wanted, len(boxes[0]))
        # A box that lies wholly in OWLv2's padding must not take a phrase's place.
        usable = np.stack([box_ops.has_area(image_boxes) for image_boxes in boxes])
        found: list[list[Found]] = [[] for _ in images]
        for start in range(0, max(map(len, queries)), _QUERIES_AT_ONCE):
            chunks = [image_queries[start : start + _QUERIES_AT_ONCE] for image_queries in queries]
            scores, patches = jax.device_get(_best_patches(candidates, usable, self._padded(chunks), count))
            for row, chunk in enumerate(chunks):
                for query in range(len(chunk)):
                    best_boxes = boxes[row][patches[row, query]]
                    found[row].append(_distinct(best_boxes, scores[row, query], most))
        return found

    def _padded(self, queries: list[list[np.ndarray]]) -> Float[np.ndarray, "batch queries size"]:
        padded = np.zeros((self.batch_size, _QUERIES_AT_ONCE, self._embedding_size), np.float32)
        for row, image_queries in enumerate(queries):
            padded[row, : len(image_queries)] = np.reshape(image_queries, (-1, self._embedding_size))
        return padded
