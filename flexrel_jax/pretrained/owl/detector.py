"""Finds the boxes of phrases, or of any object, with OWL-ViT on all of this process's devices."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import cachetools
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8
from PIL import Image

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import resize
from flexrel_jax.models.config import ComputeConfig
from flexrel_jax.models.weights import variables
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
_CANDIDATES_A_BOX = 8
_DUPLICATE_IOU = 0.5


class Prepared(NamedTuple):
    pixels: UInt8[np.ndarray, "size size 3"]
    extent: tuple[float, float]  # the share of the square's width and height that the image covers


class Found(NamedTuple):
    """Best first."""

    boxes: Float[np.ndarray, "boxes 4"]
    scores: Float[np.ndarray, " boxes"]


@functools.partial(jax.jit, static_argnums=3)
def _best(
    candidates: Candidates,
    usable: Bool[Array, "batch patches"],
    queries: Float[Array, "batch queries size"],
    count: int,
) -> tuple[Array, Array]:
    logits = jax.numpy.where(usable[:, None], candidates.logits(queries).swapaxes(1, 2), -np.inf)
    logits, patches = jax.lax.top_k(logits, count)
    return jax.nn.sigmoid(logits), patches


def _distinct(boxes: Float[np.ndarray, "boxes 4"], scores: Float[np.ndarray, " boxes"], most: int) -> Found:
    usable = np.flatnonzero(box_ops.has_area(boxes))
    keep = usable[box_ops.suppress_duplicates(boxes[usable], scores[usable], _DUPLICATE_IOU, most)]
    return Found(boxes[keep], scores[keep])


class Detector:
    def __init__(self, name: str, compute: ComputeConfig | None = None) -> None:
        self._mesh = meshes.local_mesh()
        owl = load_owl(name, meshes.compute_for(compute or ComputeConfig(remat="none"), self._mesh))
        self._text, self._image_size, self._pads = owl.text, owl.image_size, owl.pads_to_square
        self._variables = jax.device_put(variables(owl.weights), meshes.replicated(self._mesh))
        self._apply, self._embedding_size = jax.jit(owl.module.apply), owl.module.embedding_size
        self._phrases: cachetools.LRUCache[str, np.ndarray] = cachetools.LRUCache(_CACHED_PHRASES)
        self.batch_size = meshes.images_at_once(self._mesh)

    def prepare(self, image: Image.Image) -> Prepared:
        if not self._pads:
            return Prepared(resize(image, self._image_size), (1.0, 1.0))
        size, longest = self._image_size, max(image.size)
        width, height = (max(1, round(side * size / longest)) for side in image.size)
        pixels = np.zeros((size, size, 3), np.uint8)
        pixels[:height, :width] = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
        return Prepared(pixels, (width / size, height / size))

    def takes(self, phrase: str) -> bool:
        """Whether the whole phrase fits the text tower. A cut one would give its box to words never read."""
        return phrase in self._phrases or len(self._text.split(phrase)) <= self._text.lengths[-1]

    def find(self, images: Sequence[Prepared], phrases: Sequence[Sequence[str]], most: int = 1) -> list[list[Found]]:
        """By image and phrase, up to `most` different boxes."""
        vectors, found = self._embed({phrase for own in phrases for phrase in own}), []
        for start in range(0, len(images), self.batch_size):
            batch = slice(start, start + self.batch_size)
            found += self._match(images[batch], [[vectors[phrase] for phrase in own] for own in phrases[batch]], most)
        return found

    def propose(self, image: Prepared, most: int) -> Found:
        """The different boxes that are likeliest to hold an object."""
        candidates, (boxes,) = self._candidates([image])
        logits = candidates.objectness
        if logits is None:
            vectors = self._embed(set(GENERIC_QUERIES))
            queries = np.array([[vectors[query] for query in GENERIC_QUERIES]] * self.batch_size)
            logits = candidates.logits(jax.numpy.asarray(queries)).max(axis=-1)
        return _distinct(boxes, np.asarray(jax.nn.sigmoid(logits[0])), most)

    def _embed(self, phrases: set[str]) -> dict[str, np.ndarray]:
        vectors = {phrase: self._phrases[phrase] for phrase in phrases if phrase in self._phrases}
        new = sorted(phrases - vectors.keys())
        vectors |= {phrase: vector.copy() for phrase, vector in zip(new, self._text.embed(new), strict=True)}
        self._phrases.update(vectors)
        return vectors

    def _candidates(self, images: Sequence[Prepared]) -> tuple[Candidates, list[Float[np.ndarray, "patches 4"]]]:
        pixels = np.stack([image.pixels for image in images] + [images[0].pixels] * (self.batch_size - len(images)))
        candidates = self._apply(self._variables, jax.device_put(pixels, meshes.by_batch(self._mesh)))
        in_square = np.asarray(candidates.boxes)
        return candidates, [box_ops.clip(own / (i.extent * 2)) for i, own in zip(images, in_square, strict=False)]

    def _match(self, images: Sequence[Prepared], vectors: list[list[np.ndarray]], most: int) -> list[list[Found]]:
        candidates, boxes = self._candidates(images)
        count = min(len(boxes[0]), 1 if most == 1 else most * _CANDIDATES_A_BOX)
        # A box that lies wholly in OWLv2's padding must not take a phrase's place.
        usable = np.stack([box_ops.has_area(own) for own in boxes + boxes[:1] * (self.batch_size - len(images))])
        found: list[list[Found]] = [[] for _ in images]
        for start in range(0, max(map(len, vectors)), _QUERIES_AT_ONCE):
            chunks = [own[start : start + _QUERIES_AT_ONCE] for own in vectors]
            queries = np.zeros((self.batch_size, _QUERIES_AT_ONCE, self._embedding_size), np.float32)
            for row, chunk in enumerate(chunks):
                queries[row, : len(chunk)] = np.reshape(chunk, (-1, self._embedding_size))
            scores, patches = jax.device_get(_best(candidates, usable, queries, count))
            for row, chunk in enumerate(chunks):
                found[row] += [_distinct(boxes[row][patches[row, q]], scores[row, q], most) for q in range(len(chunk))]
        return found
