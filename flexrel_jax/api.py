"""The Python API: `flexrel_jax.load(MODEL)` and what it returns."""

import functools
import logging
import math
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypedDict, Unpack, overload

import flax.linen as nn
import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float
from PIL import Image

from flexrel_jax.defaults import DESCRIBE_LENGTHS, DETECTOR, MODEL
from flexrel_jax.distributed.environment import avoid_cloud_look_ups
from flexrel_jax.inference import differentiable
from flexrel_jax.inference.captions import Caption
from flexrel_jax.inference.compilation_cache import keep_compiled_programs
from flexrel_jax.inference.describing import distinct_descriptions, propose_boxes
from flexrel_jax.inference.inputs import ImageLike, as_boxes, as_image, is_many
from flexrel_jax.inference.predictor import Boxes, Predictor
from flexrel_jax.inference.prompts import Generation, Sampling, caption_prompts, next_power_of_two
from flexrel_jax.inference.scene_cache import SceneCache
from flexrel_jax.inference.zoom import close_up
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.models.config import FLOAT32, ComputeConfig
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pretrained.owl.detector import Detector
from flexrel_jax.pretrained.text_embedder import TextEmbedder
from flexrel_jax.pretrained.text_models import load_text_embedder
from flexrel_jax.storage.any_model import read_model
from flexrel_jax.storage.saved_models import SavedModel

logger = logging.getLogger(__name__)

ImageList = list[Any] | tuple[Any, ...]
Lengths = int | Sequence[int]
Texts = str | Sequence[str]
ArrayPerImage = np.ndarray | list[np.ndarray]  # a list only if the images' results differ in shape
_Predict = Callable[[Scene, Boxes], Sequence[Any]]


class _CaptionOptions(TypedDict, total=False):
    length: Lengths | None
    prefix: Texts
    attribute: Texts
    exact: bool
    style: str
    top_p: float | None
    seed: int
    zoom: bool


class _DescribeOptions(TypedDict, total=False):
    max_boxes: int
    length: Lengths
    detector: str


class _Answer(NamedTuple):
    """The result for one image."""

    by_box: Any
    pixel_boxes: Float[np.ndarray, "boxes 4"]
    single_box: bool  # whether the caller gave one box, and not a list of them


def load(model: str | os.PathLike[str] = MODEL) -> "Model":
    """Loads a workdir's latest checkpoint, an exported folder, or an export on Hugging Face by its id.

    With no argument it loads the shipped model, whose backbone (513 MB) is downloaded on first use.
    """
    avoid_cloud_look_ups()
    keep_compiled_programs()
    return Model(read_model(os.fspath(model)))


class Model:
    """A trained model. Get one from `flexrel_jax.load`. Threads may share it.

    An image is a path, a PIL image or an array. `boxes` is one box `(x0, y0, x1, y1)` in pixels of the upright image,
    a mask, or a list of either; None is the whole image. Given a list of images, a method takes one `boxes` for
    each, and returns one result for each.
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self._predictor = Predictor(saved, ComputeConfig())
        self._scenes = SceneCache(self._predictor)
        self._detectors = functools.lru_cache(1)(Detector)
        self._lock = threading.RLock()
        self._warned = False

    @property
    def fingerprint(self) -> str:
        """A short hash that is the same for a checkpoint and its export, and different for any other model."""
        return self._saved.fingerprint

    @property
    def module(self) -> nn.Module:
        """The Flax module. `module.bind({"params": model.params})` gives one whose methods can be called."""
        return self._predictor.model

    @property
    def params(self) -> dict[str, Any]:
        """The module's parameters, as nested dicts of JAX arrays. Changing the dicts does not change this model."""
        return jax.tree.map(lambda array: array, self._predictor.variables["params"])

    @overload
    def caption(self, images: ImageLike, boxes: Any = None, **options: Unpack[_CaptionOptions]) -> list[Caption]: ...
    @overload
    def caption(
        self, images: ImageList, boxes: Any = None, **options: Unpack[_CaptionOptions]
    ) -> list[list[Caption]]: ...
    def caption(
        self,
        images: ImageLike | ImageList,
        boxes: Any = None,
        *,
        length: Lengths | None = None,
        prefix: Texts = "",
        attribute: Texts = (),
        exact: bool = False,
        style: str = "caption",
        top_p: float | None = None,
        seed: int = 0,
        zoom: bool = False,
    ) -> list[Caption] | list[list[Caption]]:
        """Captions each box with each prefix at each length.

        Args:
            images: One image, or a list of them.
            boxes: The parts of the image to caption.
            length: The number of words, the prefix's included. None lets the model choose.
            prefix: How the caption starts.
            attribute: The name of one of the paper's prefixes, such as "colour" or "material". It is followed by one
                word, unless a length is given.
            exact: Whether to forbid any other number of words.
            style: "caption", "label" or "anonymous".
            top_p: Samples from this much of the probability. None takes the likeliest token.
            seed: Decides the samples.
            zoom: Whether to encode each small box again, with some context. Each costs as much as another image.
        """
        lengths = _listed(length) or [None]
        if not all(words is None or isinstance(words, int | np.integer) for words in lengths):
            raise InputError(f"A length is a whole number of words, not {length!r}.")
        attributes = _listed(attribute)
        prompts = caption_prompts(lengths, [text for text in _listed(prefix) if text], attributes)
        padding = prompts[:1] * (next_power_of_two(len(prompts)) - len(prompts))  # so that fewer shapes compile
        generate = functools.partial(
            self._predictor.generate,
            prompts=prompts + padding,
            style=_style(style),
            sampling=None if top_p is None else Sampling(top_p, seed=seed),
            exact=exact or bool(attributes),
        )

        by_image = []
        for answer in self._run(generate, images, boxes, zoom):
            captions = []
            for box, generations in zip(answer.pixel_boxes.tolist(), answer.by_box, strict=True):
                captions += [_caption(box, generation) for generation in generations[: len(prompts)]]
            by_image.append(captions)
        return by_image if is_many(images) else by_image[0]

    @overload
    def describe(self, images: ImageLike, **options: Unpack[_DescribeOptions]) -> list[Caption]: ...
    @overload
    def describe(self, images: ImageList, **options: Unpack[_DescribeOptions]) -> list[list[Caption]]: ...
    def describe(
        self,
        images: Any,
        *,
        max_boxes: int = 8,
        length: Lengths = DESCRIBE_LENGTHS,
        detector: str = DETECTOR,
    ) -> list[Caption] | list[list[Caption]]:
        """Finds boxes with OWL-ViT and captions each at each length, leaving out duplicates."""
        if max_boxes < 1:
            raise InputError(f"max_boxes must be 1 or more, not {max_boxes}.")
        lengths = sorted(_listed(length))

        def describe_one(given: ImageLike) -> list[Caption]:
            image = as_image(given)
            with self._lock:
                boxes = propose_boxes(self._detectors(detector), image, 2 * max_boxes)
            by_box = list(in_batches(self.caption(image, boxes, length=lengths), len(lengths)))
            return distinct_descriptions(by_box, max_boxes)

        return list(map(describe_one, images)) if is_many(images) else describe_one(images)

    @overload
    def score(
        self, images: ImageLike, texts: Texts, boxes: Any = None, *, style: str = ..., zoom: bool = ...
    ) -> np.ndarray: ...
    @overload
    def score(
        self, images: ImageList, texts: Texts, boxes: Any = None, *, style: str = ..., zoom: bool = ...
    ) -> ArrayPerImage: ...
    def score(
        self,
        images: ImageLike | ImageList,
        texts: Texts,
        boxes: Any = None,
        *,
        style: str = "caption",
        zoom: bool = False,
    ) -> ArrayPerImage:
        """Each text's log-likelihood, which compares across lengths: an array `[texts]`, or `[boxes, texts]`."""
        listed = _listed(texts)
        if not listed:
            raise InputError("There is no text to score.")

        def score(scene: Scene, boxes: Boxes) -> list[np.ndarray]:
            by_image = self._predictor.log_likelihood(scene, boxes, listed, _style(style))
            return [scores[:, 0] for scores in by_image] if isinstance(texts, str) else by_image

        return self._run_to_arrays(score, images, boxes, zoom)

    @overload
    def embed(self, images: ImageLike, boxes: Any = None, *, zoom: bool = ...) -> np.ndarray: ...
    @overload
    def embed(self, images: ImageList, boxes: Any = None, *, zoom: bool = ...) -> ArrayPerImage: ...
    def embed(self, images: ImageLike | ImageList, boxes: Any = None, *, zoom: bool = False) -> ArrayPerImage:
        """Relational embeddings of unit length: `[384]`, or `[boxes, 384]`. A dot product is a similarity."""
        self._warn_if_untrained()
        return self._run_to_arrays(self._predictor.embed, images, boxes, zoom)

    @overload
    def embed_appearance(self, images: ImageLike, boxes: Any = None) -> np.ndarray: ...
    @overload
    def embed_appearance(self, images: ImageList, boxes: Any = None) -> ArrayPerImage: ...
    def embed_appearance(self, images: ImageLike | ImageList, boxes: Any = None) -> ArrayPerImage:
        """Like `embed`, for how things look: the encoder's features, averaged under the box."""
        return self._run_to_arrays(self._predictor.appearance, images, boxes)

    def embed_text(self, texts: Texts) -> Float[np.ndarray, "*texts size"]:
        """Embeds anonymous captions, such as "{Subject} inside {Container}", in the space of `embed`."""
        vectors = self._text_embedder.embed(_listed(texts))
        return vectors[0] if isinstance(texts, str) else vectors

    def embed_pixels(
        self, params: dict[str, Any], pixels: ArrayLike, boxes: ArrayLike | None = None
    ) -> Float[Array, "images boxes size"]:
        """Relational embeddings as a pure function, which can be jitted and differentiated.

        Args:
            params: `model.params`. It is an argument so that `jax.jit` does not compile the weights in as constants.
            pixels: Images `[images, height, width, 3]` of any one size: floats from 0 to 1, or uint8.
            boxes: Corners `[images, boxes, 4]`, in pixels. None gives each image one box, the whole of it.
        """
        self._warn_if_untrained()
        return differentiable.embed_pixels(self._predictor.model, self._saved.tokenizer.special, params, pixels, boxes)

    @functools.cached_property
    def _text_embedder(self) -> TextEmbedder:
        if not self._saved.facts.text_model:
            raise InputError("This model was trained without anonymous captions, so it cannot embed one.")
        return load_text_embedder(self._saved.facts.text_model, self._saved.config.embedding_size, FLOAT32)

    def _warn_if_untrained(self) -> None:
        if not self._saved.facts.text_model and not self._warned:
            self._warned = True
            logger.warning("Warning: this model was trained without anonymous captions, so its embeddings mean little.")

    def _run_to_arrays(self, predict: _Predict, images: Any, boxes: Any, zoom: bool = False) -> ArrayPerImage:
        """Like `_run`, for arrays. One box gives no box axis, and images' results of one shape are stacked."""
        answers = self._run(predict, images, boxes, zoom)
        arrays = [answer.by_box[0] if answer.single_box else answer.by_box for answer in answers]
        if not is_many(images):
            return arrays[0]
        return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else arrays

    def _run(self, predict: _Predict, images: Any, boxes: Any, zoom: bool) -> list[_Answer]:
        """Opens and encodes the caller's images a batch at a time, and gives their boxes to `predict`."""
        if not is_many(images):
            return self._run(predict, [images], [boxes], zoom)
        if boxes is None:
            boxes = [None] * len(images)
        if len(boxes) != len(images):
            raise InputError(f"Give one entry of boxes for each of the {len(images)} images, not {len(boxes)}.")

        batch_size = 1 if len(images) == 1 else self._predictor.sizes.images()
        answers = []
        for batch in in_batches(zip(images, boxes, strict=True), batch_size):
            opened = []
            checked_boxes = []
            fractions = []
            for given_image, given_boxes in batch:
                image = as_image(given_image)
                pixel_boxes, single_box = as_boxes(given_boxes, image.size)
                opened.append(image)
                checked_boxes.append((pixel_boxes, single_box))
                fractions.append(box_ops.normalise(pixel_boxes, *image.size))
            with self._lock:
                by_image = predict(self._scenes.scene(opened, batch_size), fractions)
            for image, by_box, (pixel_boxes, single_box) in zip(opened, by_image, checked_boxes, strict=True):
                answer = _Answer(by_box, pixel_boxes, single_box)
                answers.append(self._zoom_in(predict, image, answer) if zoom else answer)
        return answers

    def _zoom_in(self, predict: _Predict, image: Image.Image, answer: _Answer) -> _Answer:
        """Replaces the result of each small box by its result in a closer view."""
        by_box = answer.by_box.copy()
        for number, pixel_box in enumerate(answer.pixel_boxes):
            if view := close_up(image, pixel_box):
                with self._lock:
                    ((result,),) = predict(self._scenes.scene([view.image], batch_size=1), [view.boxes])
                by_box[number] = result
        return answer._replace(by_box=by_box)


def _caption(box: Sequence[float], generation: Generation) -> Caption:
    score = math.exp(generation.log_prob / max(generation.tokens, 1))
    return Caption(tuple(box), generation.length, generation.text, score)


def _style(name: str) -> Style:
    if name.upper() not in Style.__members__:
        raise unknown_name("style", name, [style.name.lower() for style in Style])
    return Style[name.upper()]


def _listed(value: Any) -> list[Any]:
    """One value or several, as a list."""
    return [value] if value is None or np.isscalar(value) else list(value)
