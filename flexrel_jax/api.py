"""The Python API: `flexrel_jax.load(MODEL)` and what it returns."""

import dataclasses
import functools
import hashlib
import itertools
import logging
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import cachetools
import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache
from jaxtyping import Float
from PIL import Image

from flexrel_jax.defaults import ATTRIBUTE_PREFIXES, DESCRIBE_LENGTHS, DETECTOR
from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.distributed.environment import avoid_cloud_look_ups
from flexrel_jax.inference.captions import Caption
from flexrel_jax.inference.inputs import ImageLike, as_boxes, as_image, is_many
from flexrel_jax.inference.predictor import Predictor
from flexrel_jax.inference.prompts import Prompt, Sampling
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import resize
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.files import cache_root
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.input_pipeline.tokenizer import canonical, count_words
from flexrel_jax.models.config import FLOAT32, ComputeConfig
from flexrel_jax.models.flexrel import Scene
from flexrel_jax.pretrained.owl.detector import Detector
from flexrel_jax.pretrained.text_embedder import TextEmbedder
from flexrel_jax.pretrained.text_models import load_text_embedder
from flexrel_jax.storage.any_model import read_model
from flexrel_jax.storage.saved_models import SavedModel

logger = logging.getLogger(__name__)

T = TypeVar("T")
Images = ImageLike | Sequence[ImageLike]

_SCENES_KEPT = 24
_SAME_OBJECT_IOU = 0.2  # for two boxes with the same longest caption
_MIN_SHARE_OF_BEST_PROPOSAL = 0.15


@dataclasses.dataclass(frozen=True)
class _Batch:
    scene: Scene
    pixel_boxes: list[Float[np.ndarray, "boxes 4"]]
    boxes: list[Float[np.ndarray, "boxes 4"]]


def load(model: str | os.PathLike[str]) -> "Model":
    """Loads a workdir's latest checkpoint, an exported folder, or an export on Hugging Face by its id."""
    avoid_cloud_look_ups()
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        compilation_cache.set_cache_dir(str(cache_root() / "compiled"))
        compilation_cache.reset_cache()
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    return Model(read_model(os.fspath(model)))


def _style(name: str) -> Style:
    if name.upper() not in Style.__members__:
        raise unknown_name("style", name, [style.name.lower() for style in Style])
    return Style[name.upper()]


def _listed(value: Any) -> list[Any]:
    return [value] if value is None or np.isscalar(value) else list(value)


class Model:
    """A trained model. Get one from `flexrel_jax.load`. Threads may share it.

    An image is a path, a PIL image or an array. `boxes` is one box `(x0, y0, x1, y1)` in pixels of the upright image,
    a mask, or a list of either; None is the whole image. Given a list of images, a method takes one `boxes` for
    each, and returns one result for each.
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved, self._predictor = saved, Predictor(saved, ComputeConfig())
        self._scenes: cachetools.LRUCache[bytes, Scene] = cachetools.LRUCache(
            _SCENES_KEPT, lambda s: 1 + len(s.features) // 4
        )
        self._detectors, self._lock = functools.lru_cache(1)(Detector), threading.RLock()
        self._warned = False

    @property
    def fingerprint(self) -> str:
        """The same for a checkpoint and its export, and different for any other model."""
        return self._saved.fingerprint

    def caption(
        self,
        images: Images,
        boxes: Any = None,
        *,
        length: int | Sequence[int] | None = None,
        prefix: str | Sequence[str] = "",
        attribute: str | Sequence[str] = (),
        exact: bool = False,
        style: str = "caption",
        top_p: float | None = None,
        seed: int = 0,
    ) -> Any:
        """A list of `Caption`: for each box, each prefix at each length.

        A length counts words, the prefix's too; None lets the model choose. `exact` makes it hold by construction.
        An `attribute` (colour, material, action, use, text) is a prefix from the paper, followed by one word unless
        a length is given. `style` is "caption", "label" or "anonymous". `top_p` samples in place of greedy decoding.
        """
        attributes = [name.replace("color", "colour") for name in _listed(attribute)]
        for name in set(attributes) - ATTRIBUTE_PREFIXES.keys():
            raise unknown_name("attribute", name, ATTRIBUTE_PREFIXES)
        lengths = _listed(length) or [None]
        if not all(own is None or isinstance(own, int | np.integer) for own in lengths):
            raise InputError(f"A length is a whole number of words, not {length!r}.")
        prefixes = [text for text in _listed(prefix) if text] or ([] if attributes else [""])
        prompts = [Prompt(own, text) for text in prefixes for own in lengths]
        for text, own in itertools.product([ATTRIBUTE_PREFIXES[name] for name in attributes], lengths):
            prompts.append(Prompt(count_words(canonical(text)) + 1 if own is None else own, text))
        padded = prompts + prompts[:1] * ((1 << (len(prompts) - 1).bit_length()) - len(prompts))  # fewer shapes
        settings = _style(style), None if top_p is None else Sampling(top_p, seed=seed), exact or bool(attributes)

        def run(batch: _Batch) -> Iterator[list[Caption]]:
            written = self._predictor.generate(batch.scene, batch.boxes, padded, *settings)
            for own, image in zip(batch.pixel_boxes, written, strict=True):
                yield [
                    Caption(tuple(box), c.length, c.text, math.exp(c.log_prob / max(c.tokens, 1)))
                    for box, captions in zip(own.tolist(), image, strict=True)
                    for c in captions[: len(prompts)]
                ]

        return self._map(run, images, boxes, lambda result: result)

    def score(self, images: Images, texts: str | Sequence[str], boxes: Any = None, *, style: str = "caption") -> Any:
        """Each text's log-likelihood, which compares across lengths: an array `[texts]`, or `[boxes, texts]`."""
        if not (listed := _listed(texts)):
            raise InputError("There is no text to score.")

        def run(batch: _Batch) -> list[np.ndarray]:
            scores = self._predictor.log_likelihood(batch.scene, batch.boxes, listed, _style(style))
            return [own[:, 0] for own in scores] if isinstance(texts, str) else scores

        return self._map_to_arrays(run, images, boxes)

    def embed(self, images: Images, boxes: Any = None) -> Any:
        """Relational embeddings of unit length: `[384]`, or `[boxes, 384]`. A dot product is a similarity."""
        self._warn_if_untrained()
        return self._map_to_arrays(lambda batch: self._predictor.embed(batch.scene, batch.boxes), images, boxes)

    def embed_appearance(self, images: Images, boxes: Any = None) -> Any:
        """Like `embed`, for how things look: the encoder's features, averaged under the box."""
        return self._map_to_arrays(lambda batch: self._predictor.appearance(batch.scene, batch.boxes), images, boxes)

    def embed_text(self, texts: str | Sequence[str]) -> Float[np.ndarray, "*texts size"]:
        """Anonymous captions, such as "{Subject} inside {Container}", in the space of `embed`."""
        vectors = self._text_embedder.embed(_listed(texts))
        return vectors[0] if isinstance(texts, str) else vectors

    def describe(
        self,
        images: Images,
        *,
        max_boxes: int = 8,
        length: int | Sequence[int] = DESCRIBE_LENGTHS,
        detector: str = DETECTOR,
    ) -> Any:
        """Finds boxes with OWL-ViT and captions each at each length: a list of `Caption`, without duplicates."""
        if is_many(images):
            return [self.describe(own, max_boxes=max_boxes, length=length, detector=detector) for own in images]  # type: ignore[union-attr]
        if max_boxes < 1:
            raise InputError(f"max_boxes must be 1 or more, not {max_boxes}.")
        image = as_image(images)  # type: ignore[arg-type]
        with self._lock:
            finder = self._detectors(detector)
            boxes, scores = finder.propose(finder.prepare(image), 2 * max_boxes)
        boxes = box_ops.to_pixels(boxes[scores >= _MIN_SHARE_OF_BEST_PROPOSAL * scores.max(initial=0)], *image.size)
        boxes = boxes[(box_ops.to_xywh(boxes)[:, 2:] > 1).all(axis=1)].round(1)
        kept: list[list[Caption]] = []
        for own in in_batches(self.caption(image, boxes, length=sorted(_listed(length))), len(_listed(length))):
            alike = np.reshape([other[0].box for other in kept if other[-1].caption == own[-1].caption], (-1, 4))
            if box_ops.iou(np.array([own[0].box]), alike).max(initial=0) < _SAME_OBJECT_IOU:
                kept.append(own)
        return [c for own in kept[:max_boxes] for c in {c.caption: c for c in own if c.caption}.values()]

    @functools.cached_property
    def _text_embedder(self) -> TextEmbedder:
        if not self._saved.facts.text_model:
            raise InputError("This model was trained without anonymous captions, so it cannot embed one.")
        return load_text_embedder(self._saved.facts.text_model, self._saved.config.embedding_size, FLOAT32)

    def _warn_if_untrained(self) -> None:
        if not self._saved.facts.text_model and not self._warned:
            self._warned = True
            logger.warning("Warning: this model was trained without anonymous captions, so its embeddings mean little.")

    def _map_to_arrays(self, run: Callable[[_Batch], list[np.ndarray]], images: Images, boxes: Any) -> Any:
        """One box gives no box axis, and results of one shape are stacked."""
        results = self._map(run, images, boxes, lambda array: array[0])
        return np.stack(results) if is_many(images) and len({own.shape for own in results}) == 1 else results

    def _map(self, run: Callable[[_Batch], Any], images: Any, boxes: Any, for_one_box: Callable[[Any], Any]) -> Any:
        if not is_many(images):
            return self._map(run, [images], [boxes], for_one_box)[0]
        if boxes is not None and len(boxes) != len(images):
            raise InputError(f"Give one entry of boxes for each of the {len(images)} images, not {len(boxes)}.")
        results, rows = [], 1 if len(images) == 1 else meshes.images_at_once(self._predictor.mesh)
        for batch in in_batches(zip(images, [None] * len(images) if boxes is None else boxes, strict=True), rows):
            opened = [as_image(image) for image, _ in batch]
            given = [as_boxes(own, image.size) for image, (_, own) in zip(opened, batch, strict=True)]
            inside = [box_ops.normalise(own, *image.size) for image, (own, _) in zip(opened, given, strict=True)]
            with self._lock:
                made = list(run(_Batch(self._scene(opened, rows), [own for own, _ in given], inside)))
            results += [for_one_box(own) if one else own for own, (_, one) in zip(made, given, strict=True)]
        return results

    def _scene(self, images: list[Image.Image], rows: int) -> Scene:
        """Recent images are kept encoded, so that a second box costs only its own tokens."""
        pixels = [resize(image, self._saved.config.input_size) for image in images]
        batch = np.stack(pixels + pixels[:1] * (rows - len(pixels)))
        if (scene := self._scenes.get(key := hashlib.sha256(batch.data).digest())) is None:
            scene = self._predictor.scene(batch)
            if len(scene.features) < 4 * _SCENES_KEPT:
                self._scenes[key] = scene
        return scene
