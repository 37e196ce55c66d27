"""Runs a model on this process's devices, for any number of boxes per image, in a few fixed shapes."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, UInt8

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.inference import programs
from flexrel_jax.inference.call_sizes import CallSizes, Work
from flexrel_jax.inference.prompts import Generation, Prompt, Sampling, encode_prompts, encode_texts, read_generation
from flexrel_jax.inference.regions import ImageRegions
from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.masks import whole_box
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.rows import QUERY_TOKENS, Regions
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.models.backbone import build_model
from flexrel_jax.models.config import ComputeConfig
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.models.weights import variables
from flexrel_jax.storage.saved_models import SavedModel

logger = logging.getLogger(__name__)

Boxes = Sequence[Float[np.ndarray, "boxes 4"] | ImageRegions]  # one entry for each image
Result = TypeVar("Result")


class _Row(NamedTuple):
    image: int
    regions: ImageRegions


class Predictor:
    """A model on its devices. Call `scene` once for a batch of images, and then any other method for their boxes."""

    def __init__(self, saved: SavedModel, compute: ComputeConfig) -> None:
        self.mesh = meshes.local_mesh()
        self.tokenizer = saved.tokenizer
        self.model = build_model(
            saved.config, meshes.compute_for(dataclasses.replace(compute, remat="none"), self.mesh)
        )
        self.sizes = CallSizes(self.model, self.mesh)
        self.variables = jax.device_put(variables(saved.weights), meshes.replicated(self.mesh))
        unused_ids = saved.config.vocab_size - saved.tokenizer.size
        self._kinds = jax.tree.map(lambda kind: jnp.pad(kind, (0, unused_ids)), saved.tokenizer.kinds)
        self._warned_of_masks = False

    def scene(self, pixels: UInt8[np.ndarray, "images size size 3"]) -> Scene:
        """Encodes a batch of images."""
        return self._call(programs.scene_of_pixels, self._on_devices(pixels))

    def scene_of_features(self, features: Float[np.ndarray, "images patches features"]) -> Scene:
        """Like `scene`, for images whose encoder features were cached."""
        return self._call(programs.scene_of_features, self._on_devices(features))

    def generate(
        self,
        scene: Scene,
        boxes: Boxes,
        prompts: Sequence[Prompt],
        style: Style = Style.CAPTION,
        sampling: Sampling | None = None,
        exact: bool = False,
        beams: int = 1,
    ) -> list[list[list[Generation]]]:
        """Writes every prompt for every box.

        Args:
            scene: The encoded images.
            boxes: Each image's boxes, as fractions.
            prompts: The length and prefix of each caption that a box gets.
            style: The kind of text to write.
            sampling: How to draw tokens. None takes the likeliest.
            exact: Whether to forbid any other number of words than was asked for.
            beams: Above 1, beam search gives this many texts for each prompt, from the likeliest down.

        Returns:
            The texts by image, box and prompt.
        """
        if not self.model.config.predicts_length and any(prompt.length is None for prompt in prompts):
            raise InputError("This model was trained with model.predicts_length=False, so it needs a length.")
        encoded = encode_prompts(prompts, style, self.tokenizer)
        program = functools.partial(
            programs.generate,
            prompts=encoded,
            kinds=self._kinds,
            special=self.tokenizer.special,
            draws=None if sampling is None else programs.Draws(sampling.seed, sampling.top_p, sampling.temperature),
            exact=exact,
            beams=beams,
        )

        def read(decoded: Any) -> list[Generation]:
            sequences = zip(decoded.tokens, decoded.log_probs, strict=True)
            return [read_generation(tokens, log_probs, self.tokenizer) for tokens, log_probs in sequences]

        work = Work(len(prompts) * beams, self.sizes.memory.writing(steps=encoded.forced.shape[1]))
        by_image = self._run_in_buckets(program, scene, boxes, style, work)
        return [list(map(read, by_box)) for by_box in by_image]

    def log_likelihood(
        self, scene: Scene, boxes: Boxes, texts: Sequence[str], style: Style, given_length: bool = False
    ) -> list[Float[np.ndarray, "boxes texts"]]:
        """Scores every text for every box as log p(K) + log p(text | K), which compares across lengths.

        With `given_length` the first term is left out, which compares better across boxes.
        """
        scores = [np.zeros((len(image_boxes), len(texts)), np.float32) for image_boxes in boxes]
        for indices, segments in encode_texts(texts, self.tokenizer, self.sizes.texts):
            program = functools.partial(
                programs.log_likelihood,
                segments=segments,
                kinds=self._kinds,
                special=self.tokenizer.special,
                given_length=given_length,
            )
            work = Work(len(indices), self.sizes.memory.reading(tokens=segments.shape[1]))
            by_image = self._run_in_buckets(program, scene, boxes, style, work)
            for image_scores, by_box in zip(scores, by_image, strict=True):
                image_scores[:, indices] = np.reshape(by_box, (-1, len(indices)))
        return scores

    def fit(self, scene: Scene, boxes: Boxes, text: str) -> list[list[Generation]]:
        """How well a phrase fits every box, as if the decoder had written it there when asked for that many words."""
        encoded = self.tokenizer.encode(text)
        by_image = self.log_likelihood(scene, boxes, [text], Style.CAPTION, given_length=True)
        phrase = Generation(text, encoded.words, log_prob=0, length_log_prob=0, tokens=len(encoded.tokens) + 1)
        return [[phrase._replace(log_prob=float(score)) for (score,) in scores] for scores in by_image]

    def embed(self, scene: Scene, boxes: Boxes) -> list[Float[np.ndarray, "boxes size"]]:
        """The relational embedding of every box."""
        program = functools.partial(programs.embed, special=self.tokenizer.special)
        work = Work(1, self.sizes.memory.reading(QUERY_TOKENS))
        by_image = self._run_in_buckets(program, scene, boxes, Style.ANONYMOUS, work)
        return [np.reshape(by_box, (-1, self.model.config.embedding_size)) for by_box in by_image]

    def appearance(self, scene: Scene, boxes: Boxes) -> list[Float[np.ndarray, "boxes features"]]:
        """The encoder's features averaged under every region, at unit length."""
        features = np.asarray(scene.features, np.float32)
        pooled = []
        for image, regions in enumerate(map(_as_regions, boxes)):
            unstyled: Any = Regions(regions.boxes, styles=None, masks=regions.masks)
            pooled.append(np.asarray(programs.pool_features(unstyled, features[image], self.model.config.grid)))
        return pooled

    def _call(self, program: Callable[..., Result], *inputs: Any) -> Result:
        with meshes.tracing_for(self.mesh):
            return program(self.model, self.variables, *inputs)

    def _on_devices(self, images: np.ndarray) -> jax.Array:
        """Splits images over the devices, after adding blank ones until they divide evenly."""
        padding = [(0, -len(images) % self.mesh.size)] + [(0, 0)] * (images.ndim - 1)
        return jax.device_put(np.pad(images, padding), meshes.by_batch(self.mesh))

    def _as_the_model_reads(self, regions: ImageRegions) -> ImageRegions:
        if regions.masks is None or self.model.config.reads_masks:
            return regions
        if not self._warned_of_masks:
            self._warned_of_masks = True
            logger.warning("Warning: this model (box_token=linear) cannot use a mask, so it gets the box around it.")
        return ImageRegions(regions.boxes)

    def _run_in_buckets(
        self, program: Callable[..., Result], scene: Scene, boxes: Boxes, style: Style, work: Work
    ) -> list[list[Result]]:
        """Runs a program on every box, in batches of one shape.

        Each image's boxes are cut into rows of one size, so that a crowded image does not pad the others.

        Returns:
            The program's result by image and box, as NumPy arrays with a leading axis of that box's sequences.
        """
        typical_boxes = np.median([len(image_boxes) for image_boxes in boxes if len(image_boxes)] or [1])
        rows_per_call, size = self.sizes.shape(work, len(scene.features), float(typical_boxes))
        rows = []
        for image, given in enumerate(boxes):
            regions = self._as_the_model_reads(_as_regions(given))
            rows += [_Row(image, regions[start : start + size]) for start in range(0, len(regions), size)]

        results: list[list[Result]] = [[] for _ in boxes]
        for called in in_batches(rows, rows_per_call):
            batch = jax.device_put(_box_batch(called, rows_per_call, size, style), meshes.by_batch(self.mesh))
            outputs = jax.device_get(self._call(program, scene, batch))
            arrays, structure = jax.tree.flatten(outputs)
            arrays = [array.reshape(rows_per_call, size, work.sequences, *array.shape[2:]) for array in arrays]
            for number, row in enumerate(called):
                for box in range(len(row.regions)):
                    results[row.image].append(jax.tree.unflatten(structure, [array[number, box] for array in arrays]))
        return results


def _as_regions(boxes: Float[np.ndarray, "boxes 4"] | ImageRegions) -> ImageRegions:
    return boxes if isinstance(boxes, ImageRegions) else ImageRegions(boxes)


def _box_batch(rows: Sequence[_Row], row_count: int, size: int, style: Style) -> programs.BoxBatch:
    """Pads rows to a fixed shape, with whole-image boxes in the first image."""
    images: Any = np.zeros(row_count, np.int32)
    boxes: Any = np.full((row_count, size, 4), WHOLE_IMAGE, np.float32)
    styles: Any = np.full((row_count, size), style, np.int32)
    has_masks = any(row.regions.masks is not None for row in rows)
    masks: Any = np.tile(whole_box(), (row_count, size, 1, 1)) if has_masks else None
    for number, row in enumerate(rows):
        images[number] = row.image
        boxes[number, : len(row.regions)] = row.regions.boxes
        if row.regions.masks is not None:
            masks[number, : len(row.regions)] = row.regions.masks
    return programs.BoxBatch(images, Regions(boxes, styles, masks))
