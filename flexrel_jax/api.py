"""The Python API: `flexrel_jax.load(MODEL)` and what it returns."""

import functools
import logging
import os
from collections.abc import Iterator
from typing import Any, TypedDict, Unpack, overload

import flax.linen as nn
import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from flexrel_jax.defaults import DESCRIBE_LENGTHS, DETECTOR, MODEL
from flexrel_jax.distributed.environment import avoid_cloud_look_ups
from flexrel_jax.inference import differentiable
from flexrel_jax.inference.caption_request import (
    CaptionOptions,
    CaptionRequest,
    Lengths,
    Texts,
    as_caption,
    as_style,
    listed,
)
from flexrel_jax.inference.captions import Caption
from flexrel_jax.inference.compilation_cache import keep_compiled_programs
from flexrel_jax.inference.datasets import Dataset, image_batches, open_for_boxes
from flexrel_jax.inference.describing import distinct_descriptions
from flexrel_jax.inference.inputs import ImageLike, as_image, is_many
from flexrel_jax.inference.predictor import Boxes, Predictor
from flexrel_jax.inference.proposals import Proposals
from flexrel_jax.inference.region_inputs import as_points, as_regions
from flexrel_jax.inference.regions import PixelRegion
from flexrel_jax.inference.runner import Predict, Runner, for_each_image
from flexrel_jax.inference.search_index import mix
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.models.config import FLOAT32, ComputeConfig
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pretrained.text_embedder import TextEmbedder
from flexrel_jax.pretrained.text_models import load_text_embedder
from flexrel_jax.storage.any_model import read_model
from flexrel_jax.storage.saved_models import SavedModel

logger = logging.getLogger(__name__)

ImageList = list[Any] | tuple[Any, ...]
ArrayPerImage = np.ndarray | list[np.ndarray]  # a list only if the images' results differ in shape


class _CaptionOptions(CaptionOptions, total=False):
    points: Any
    detector: str


class _DescribeOptions(TypedDict, total=False):
    max_boxes: int
    length: Lengths
    detector: str


def load(model: str | os.PathLike[str] = MODEL, step: int | str | None = None) -> "Model":
    """Loads a workdir's checkpoint, an exported folder, or an export on Hugging Face by its id.

    With no argument it loads the shipped model, whose backbone (513 MB) is downloaded on first use.
    `step` chooses a workdir's checkpoint by its number or as "best". The default is the latest.
    """
    avoid_cloud_look_ups()
    keep_compiled_programs()
    return Model(read_model(os.fspath(model), step))


class Model:
    """A trained model. Get one from `flexrel_jax.load`. Threads may share it.

    An image is a path, a PIL image or an array. `boxes` is one region or a list of them, and None is the whole image.
    A region is a box `(x0, y0, x1, y1)` in pixels of the upright image, a mask of the image's size, a polygon or
    COCO's run-length code. Given a list of images, a method takes one `boxes` for each, and returns one result for
    each.
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self._predictor = Predictor(saved, ComputeConfig())
        self._runner = Runner(self._predictor)
        self._proposals = Proposals()
        self._warned = False

    @property
    def fingerprint(self) -> str:
        """A short hash that is the same for a checkpoint and its export, and different for any other model."""
        return self._saved.fingerprint

    @property
    def batch_size(self) -> int:
        """How many images it encodes at once. A list of this many keeps every device busy."""
        return self._predictor.sizes.images()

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
        samples: int = 1,
        temperature: float | None = None,
        beams: int = 1,
        points: Any = None,
        detector: str = DETECTOR,
    ) -> list[Caption] | list[list[Caption]]:
        """Captions each region with each prefix at each length.

        Args:
            images: One image, or a list of them.
            boxes: The parts of the image to caption.
            length: The number of words, the prefix's included. None lets the model choose.
            prefix: How the caption starts.
            attribute: The name of one of the paper's prefixes, such as "colour" or "material". It is followed by one
                word, unless a length is given.
            exact: Whether to forbid any other number of words.
            style: "caption", "label" or "anonymous".
            top_p: Samples from this much of the probability, which is 0.9 if only `samples` or `temperature` is given.
                With none of the three, the likeliest token is taken.
            seed: Decides the samples.
            zoom: Whether to encode each small box again, with some context. Each costs as much as another image.
            samples: How many captions to draw for each prefix and length. With `beams`, how many of the best to give.
            temperature: Above 1 the draws vary more, and below it less.
            beams: Above 1, beam search keeps this many captions as it writes.
            points: `(x, y)` in pixels, or a list of them. Each picks a likely box around it, which its captions
                give. They come after those of `boxes`.
            detector: The OWL-ViT that finds the boxes for `points`.
        """
        request = CaptionRequest(length, prefix, attribute, exact, style, top_p, seed, samples, temperature, beams)
        if points is not None:
            boxes = self._with_boxes_at(points, images, boxes, detector)
        by_image = []
        for answer in self._runner.run(functools.partial(request.write, self._predictor), images, boxes, zoom):
            captions = []
            for region, generations in zip(answer.regions, answer.by_box, strict=True):
                captions += [as_caption(region.box, generation) for generation in generations]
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
        lengths = sorted(listed(length))

        def describe_one(given: ImageLike) -> list[Caption]:
            image = as_image(given)
            boxes = self._proposals.best(detector, image, 2 * max_boxes)
            by_box = list(in_batches(self.caption(image, boxes, length=lengths), len(lengths)))
            return distinct_descriptions(by_box, max_boxes)

        return list(map(describe_one, images)) if is_many(images) else describe_one(images)

    def find(
        self, image: ImageLike, text: str, boxes: Any = None, *, zoom: bool = False, detector: str = DETECTOR
    ) -> list[Caption]:
        """Ranks regions by how well a phrase fits them, best first. With no `boxes`, OWL-ViT proposes some.

        Each result has the phrase as its caption, and the score that the phrase would have if it were written there.
        """
        if is_many(image) or not isinstance(text, str):
            raise InputError("find takes one image and one phrase.")
        image = as_image(image)
        if boxes is None:
            boxes = self._proposals.for_phrase(detector, image, text)
        (answer,) = self._runner.run(functools.partial(self._predictor.fit, text=text), image, boxes, zoom)
        found = [as_caption(region.box, fit) for region, fit in zip(answer.regions, answer.by_box, strict=True)]
        return sorted(found, key=lambda caption: -caption.score)

    def caption_dataset(
        self, dataset: Dataset, *, skips: SkipReport | None = None, **options: Unpack[CaptionOptions]
    ) -> Iterator[tuple[Record, list[Caption]]]:
        """Captions each image's own boxes and masks, and yields its record and captions as it goes.

        Args:
            dataset: A path, a `SourceConfig` or a `Source`. Its boxes need have no text.
            skips: Counts the boxes and images that cannot be used. Without it, they are logged at the end.
            **options: Those of `caption`.
        """
        report = SkipReport() if skips is None else skips
        source = open_for_boxes(dataset, report)
        for batch in image_batches(source, range(len(source)), self.batch_size, report):
            captions = self.caption([one.image for one in batch], [one.regions for one in batch], **options)
            yield from zip([one.record for one in batch], captions, strict=True)
        if skips is None:
            report.log()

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
        all_texts = listed(texts)
        if not all_texts:
            raise InputError("There is no text to score.")

        def score(scene: Scene, boxes: Boxes) -> list[np.ndarray]:
            by_image = self._predictor.log_likelihood(scene, boxes, all_texts, as_style(style))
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
        """Like `embed`, for how things look: the encoder's features, averaged under the region."""
        return self._run_to_arrays(self._predictor.appearance, images, boxes)

    def similarity(
        self,
        a: ImageLike | ImageList,
        b: ImageLike | ImageList,
        box_a: Any = None,
        box_b: Any = None,
        *,
        appearance: float = 0.0,
    ) -> float | Float[np.ndarray, " pairs"]:
        """How far two images, or a region of each, share a logic: from -1 to 1. Two lists give one value for each pair.

        `appearance`, from -1 to 1, says how much looks count. Below 0 it prefers a different look.
        """
        if not -1 <= appearance <= 1:
            raise InputError(f"appearance is from -1 to 1, not {appearance}.")
        if is_many(a) != is_many(b) or (is_many(a) and len(a) != len(b)):  # type: ignore[arg-type]
            raise InputError("similarity takes two images, or two lists of images of one length.")
        self._warn_if_untrained()
        logic_a, look_a = self._logic_and_look(a, box_a)
        logic_b, look_b = self._logic_and_look(b, box_b)
        scores = mix((logic_a * logic_b).sum(-1), (look_a * look_b).sum(-1), appearance)
        return scores if is_many(a) else float(scores[0])

    def embed_text(self, texts: Texts) -> Float[np.ndarray, "*texts size"]:
        """Embeds anonymous captions, such as "{Subject} inside {Container}", in the space of `embed`."""
        vectors = self._text_embedder.embed(listed(texts))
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

    def _run_to_arrays(self, predict: Predict, images: Any, boxes: Any, zoom: bool = False) -> ArrayPerImage:
        """Runs a prediction of arrays. One box gives no box axis, and images' results of one shape are stacked."""
        answers = self._runner.run(predict, images, boxes, zoom)
        arrays = [answer.by_box[0] if answer.single_box else answer.by_box for answer in answers]
        if not is_many(images):
            return arrays[0]
        return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else arrays

    def _logic_and_look(self, images: Any, boxes: Any) -> tuple[np.ndarray, np.ndarray]:
        """Both embeddings of one region in each image, from one pass of the encoder."""

        def embed_both(scene: Scene, boxes: Boxes) -> list[tuple[np.ndarray, np.ndarray]]:
            return list(zip(self._predictor.embed(scene, boxes), self._predictor.appearance(scene, boxes), strict=True))

        answers = self._runner.run(embed_both, images, boxes)
        if any(len(answer.regions) != 1 for answer in answers):
            raise InputError("similarity compares one region of each image. For several, use embed.")
        logic = np.reshape([answer.by_box[0] for answer in answers], (-1, self._saved.config.embedding_size))
        look = np.reshape([answer.by_box[1] for answer in answers], (-1, self._saved.config.encoder.size.width))
        return logic, look

    def _with_boxes_at(self, points: Any, images: Any, boxes: Any, detector: str) -> Any:
        """Adds the box that each point picks to the caller's `boxes`."""
        if is_many(images):
            entries = zip(
                for_each_image(images, points, "points"), images, for_each_image(images, boxes, "boxes"), strict=True
            )
            return [self._with_boxes_at(*entry, detector) for entry in entries]
        if points is None:
            return boxes
        image = as_image(images)
        regions = [] if boxes is None else as_regions(boxes, image.size)[0]
        for point in as_points(points, image.size):
            regions.append(PixelRegion(self._proposals.at(detector, image, point)))
        return regions
