"""Runs a model on this process's devices, for any number of boxes an image, in a few fixed shapes."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.inference import decoding
from flexrel_jax.inference.prompts import Generation, Prompt, Sampling, encode_prompts, encode_texts, read_generation
from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.packing import count_down
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.models.box_token import overlap_weights
from flexrel_jax.models.config import ComputeConfig
from flexrel_jax.models.flexrel import Context, FlexRel, Scene, unit_length
from flexrel_jax.models.weights import variables
from flexrel_jax.storage.saved_models import SavedModel

Boxes = Sequence[Float[np.ndarray, "boxes 4"]]  # one array an image

_BOX_BUCKETS = (1, 4, 16, 64)
_MAX_SEQUENCES = 320  # for one image in one call


class Predictor:
    def __init__(self, saved: SavedModel, compute: ComputeConfig) -> None:
        self.mesh, self.tokenizer = meshes.local_mesh(), saved.tokenizer
        self.model = FlexRel(saved.config, meshes.compute_for(dataclasses.replace(compute, remat="none"), self.mesh))
        self._variables = jax.device_put(variables(saved.weights), meshes.replicated(self.mesh))
        kinds = saved.tokenizer.kinds
        self._kinds = decoding.TokenKinds(*(jnp.pad(kind, (0, saved.config.vocab_size - len(kind))) for kind in kinds))

    def scene(self, images: np.ndarray) -> Scene:
        """Encodes a batch of pixels, or takes cached features. Every later call reuses the result."""
        padded = np.pad(images, [(0, -len(images) % self.mesh.size)] + [(0, 0)] * (images.ndim - 1))
        return _scene(self.model, self._variables, jax.device_put(padded, meshes.by_batch(self.mesh)))

    def scene_of_features(self, features: np.ndarray) -> Scene:
        return self.scene(features)

    def generate(
        self,
        scene: Scene,
        boxes: Boxes,
        prompts: Sequence[Prompt],
        style: Style = Style.CAPTION,
        sampling: Sampling | None = None,
        exact: bool = False,
    ) -> list[list[list[Generation]]]:
        """Captions by image, box and prompt. `exact` makes each hold just the number of words asked for."""
        if not self.model.config.predicts_length and any(prompt.length is None for prompt in prompts):
            raise InputError("This model was trained with model.predicts_length=False, so it needs a length.")
        settings = None if sampling is None else (sampling.seed, sampling.top_p, sampling.temperature)
        arguments = (encode_prompts(prompts, style, self.tokenizer), self._kinds, settings)
        decoded = self._for_each_box(
            _decode_exactly if exact else _decode, scene, boxes, style, len(prompts), arguments
        )
        return [
            [[read_generation(ids, logs, self.tokenizer) for ids, logs in zip(*box, strict=True)] for box in image]
            for image in decoded
        ]

    def log_likelihood(
        self, scene: Scene, boxes: Boxes, texts: Sequence[str], style: Style
    ) -> list[Float[np.ndarray, "boxes texts"]]:
        """log p(K) + log p(text | K), which compares across lengths."""
        columns: list[int] = []
        parts: list[list[np.ndarray]] = [[] for _ in boxes]
        for indices, segments in encode_texts(texts, self.tokenizer, _MAX_SEQUENCES):
            columns += indices
            words_left = np.array(
                [count_down(segment, self.tokenizer.kinds.starts_word) for segment in segments.tolist()]
            )
            scores = self._for_each_box(_log_likelihood, scene, boxes, style, len(indices), (segments, words_left))
            for part, image in zip(parts, scores, strict=True):
                part.append(np.reshape(image, (-1, len(indices))))
        return [np.concatenate(part, axis=1)[:, np.argsort(columns)] for part in parts]

    def embed(self, scene: Scene, boxes: Boxes) -> list[Float[np.ndarray, "boxes size"]]:
        embeddings = self._for_each_box(_embed, scene, boxes, Style.ANONYMOUS, 1, ())
        return [np.reshape(image, (-1, self.model.config.embedding_size)) for image in embeddings]

    def appearance(self, scene: Scene, boxes: Boxes) -> list[Float[np.ndarray, "boxes features"]]:
        features, grid = np.asarray(scene.features, np.float32), self.model.config.grid
        return [np.asarray(_pool(own_boxes, own, grid)) for own_boxes, own in zip(boxes, features, strict=False)]

    def _for_each_box(
        self,
        function: Callable[..., Any],
        scene: Scene,
        boxes: Boxes,
        style: Style,
        variants: int,
        arguments: tuple[Any, ...],
    ) -> list[list[Any]]:
        """Cuts each image's boxes into runs of one size, so that a crowded image does not pad the others."""
        buckets = [size for size in _BOX_BUCKETS if size == 1 or size * variants <= _MAX_SEQUENCES]
        typical = np.median([len(image) for image in boxes if len(image)] or [1])
        size = next((size for size in buckets if 2 * size >= typical and (size > 1 or typical == 1)), buckets[-1])
        runs = [
            (image, own[start : start + size]) for image, own in enumerate(boxes) for start in range(0, len(own), size)
        ]

        results: list[list[Any]] = [[] for _ in boxes]
        rows = len(scene.features)
        for first in range(0, len(runs), rows):
            batch = runs[first : first + rows]
            images, padded = np.zeros(rows, np.int32), np.full((rows, size, 4), WHOLE_IMAGE, np.float32)
            for row, (image, run) in enumerate(batch):
                images[row], padded[row, : len(run)] = image, run
            placed = jax.device_put((images, padded), meshes.by_batch(self.mesh))
            outputs = jax.device_get(_run(function, self.model, self._variables, scene, *placed, int(style), arguments))
            leaves, structure = jax.tree.flatten(outputs)
            by_box = [leaf.reshape(rows, size, variants, *leaf.shape[2:]) for leaf in leaves]
            for row, (image, run) in enumerate(batch):
                results[image] += [
                    jax.tree.unflatten(structure, [leaf[row, box] for leaf in by_box]) for box in range(len(run))
                ]
        return results


@functools.partial(jax.jit, static_argnums=0)
def _scene(model: FlexRel, weights: Any, images: Array) -> Any:
    return model.apply(weights, images, method=FlexRel.scene)


@functools.partial(jax.jit, static_argnums=2)
def _pool(boxes: Float[Array, "boxes 4"], features: Float[Array, "patches features"], grid: int) -> Array:
    return unit_length(overlap_weights(boxes, grid) @ features)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(
    function: Callable[..., Any],
    model: FlexRel,
    weights: Any,
    scene: Scene,
    images: Int[Array, " rows"],
    boxes: Float[Array, "rows boxes 4"],
    style: Int[Array, ""],
    arguments: tuple[Any, ...],
) -> Any:
    bound = model.bind(weights)
    picked = Scene(scene.features[images], jax.tree.map(lambda x: x[:, images], scene.prefix))
    return function(bound, bound.context(picked, boxes, jnp.full(boxes.shape[:2], style)), boxes, *arguments)


def _decode(
    model: FlexRel,
    context: Context,
    boxes: Float[Array, "rows boxes 4"],
    prompts: decoding.Prompts,
    kinds: decoding.TokenKinds,
    settings: tuple[Array, Array, Array] | None,
    exact: bool = False,
) -> decoding.Decoded:
    sampler = None
    if settings is not None:
        seed, top_p, temperature = settings

        def keys_of(box: Float[Array, " 4"]) -> Array:
            key = functools.reduce(jax.random.fold_in, list(box.view(jnp.uint32)), jax.random.key(seed))
            return jax.random.split(key, len(prompts.forced))

        sampler = decoding.Sampler(jax.vmap(keys_of)(boxes.reshape(-1, 4)), top_p, temperature)
    return decoding.decode(model, context, prompts, kinds, sampler, exact)


_decode_exactly = functools.partial(_decode, exact=True)


def _log_likelihood(model: FlexRel, context: Context, boxes: Array, *texts: Int[Array, "texts tokens"]) -> Array:
    return decoding.log_likelihood(model, context, *texts)


def _embed(model: FlexRel, context: Context, boxes: Array) -> Array:
    return decoding.embed(model, context)
