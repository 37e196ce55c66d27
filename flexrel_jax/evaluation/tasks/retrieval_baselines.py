"""The embeddings that the relational head is compared with."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from flexrel_jax.config.schema import Config
from flexrel_jax.evaluation.metrics.retrieval import unit
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import NotApplicable, Prediction
from flexrel_jax.inference.prompts import Prompt
from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, open_image
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, read_json_as
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.models.flexrel import INITIAL_TEMPERATURE, Scene, unit_length
from flexrel_jax.pretrained.arrays import read_npz
from flexrel_jax.pretrained.dinov2 import Dino
from flexrel_jax.pretrained.siglip.image_embedder import Siglip
from flexrel_jax.pretrained.text_embedder import TextEmbedder
from flexrel_jax.training.losses import relational_loss

OURS = "flexrel"
Embeddings = Float[np.ndarray, "images size"]

_TUNING_IMAGES, _TUNING_STEPS, _TUNING_BATCH = 20_000, 600, 64


def whole_image_captions(record: Record) -> list[str]:
    return list(record.where((record.styles == Style.ANONYMOUS) & (record.boxes == WHOLE_IMAGE).all(axis=1)).texts)


def read_embedding_file(name: str) -> dict[str, np.ndarray]:
    """By image id, from an `.npz` of `ids` and `embeddings`, or a JSON object."""
    path = as_path(name)
    if path.suffix != ".npz":
        vectors = {
            k: np.array(v) for k, v in read_json_as(path, dict[str, list[float]], "the layout {id: [...]}").items()
        }
    elif {"ids", "embeddings"} <= (arrays := read_npz(path)).keys() and len(arrays["ids"]) == len(arrays["embeddings"]):
        vectors = dict(zip(arrays["ids"].astype(str), arrays["embeddings"].astype(np.float32), strict=True))
    else:
        raise InputError(f"{path}: needs the arrays 'ids' and 'embeddings', with one row an image in each.")
    if len({v.shape for v in vectors.values()}) != 1 or not all(
        v.ndim == 1 and np.isfinite(v).all() for v in vectors.values()
    ):
        raise InputError(f"{path}: the embeddings must be finite vectors of one size.")
    return vectors


def tune_projection(images: Embeddings, texts: Embeddings, text_ids: np.ndarray) -> Float[np.ndarray, "size text"]:
    """A linear map from image embeddings to their texts', trained with the relational loss."""
    optimizer = optax.adamw(optax.cosine_decay_schedule(1e-3, _TUNING_STEPS), weight_decay=0.1)
    rng, size = np.random.default_rng(0), min(_TUNING_BATCH, len(images))
    weights = jnp.float32(rng.normal(0, 0.01, (images.shape[1], texts.shape[1]))), jnp.log(INITIAL_TEMPERATURE)

    @jax.jit
    def step(weights: optax.Params, state: optax.OptState, *batch: jax.Array) -> tuple[optax.Params, optax.OptState]:
        def loss(weights: tuple[jax.Array, jax.Array]) -> jax.Array:
            return relational_loss(
                unit_length(batch[0] @ weights[0]), weights[1], batch[1], batch[2], jnp.ones(size, bool)
            )

        updates, state = optimizer.update(jax.grad(loss)(weights), state, weights)
        return optax.apply_updates(weights, updates), state

    state = optimizer.init(weights)
    for rows in (rng.choice(len(images), size, replace=False) for _ in range(_TUNING_STEPS)):
        weights, state = step(weights, state, images[rows], texts[rows], text_ids[rows])
    return np.asarray(weights[0])


class Baselines:
    def __init__(self, config: Config, skips: SkipReport) -> None:
        self._config, self._options, self._skips = config, config.eval.retrieval, skips
        self._files = {as_path(name).stem: read_embedding_file(name) for name in self._options.embedding_files}
        self._shares_encoder: dict[str, bool] = {}

    @functools.cached_property
    def _siglip(self) -> Siglip:
        return Siglip(self._options.siglip)

    @functools.cached_property
    def _dino(self) -> Dino:
        return Dino(self._options.dinov2)

    def _is_siglip(self, subject: Subject) -> bool:
        if (key := subject.saved.fingerprint) not in self._shares_encoder:
            self._shares_encoder[key] = self._siglip.is_encoder_of(subject.saved.weights)
        return self._shares_encoder[key]

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction]:
        """What each system makes of each image."""
        names, whole = set(self._options.baselines), [np.array([WHOLE_IMAGE])] * len(records)
        images = functools.cache(lambda: [open_image(record) for record in records])
        vectors = {OURS: np.concatenate(subject.predictor.embed(scene, whole))}
        if names & {"siglip", "siglip_tuned"}:
            shared = self._is_siglip(subject)
            vectors["siglip"] = self._siglip.pool(scene.features) if shared else self._siglip.embed(images())
        if "dinov2" in names:
            vectors["dinov2"] = self._dino.tokens(images())[:, 0]
        made = [
            {name: own[i].astype(float).round(6).tolist() for name, own in vectors.items()} for i in range(len(records))
        ]
        if "generated_caption" in names:
            prompt = Prompt(None if subject.saved.config.predicts_length else self._config.eval.image_caption_length)
            for entry, image in zip(
                made, subject.predictor.generate(scene, whole, [prompt], Style.ANONYMOUS), strict=True
            ):
                entry["generated_caption"] = image[0][0].text
        return made

    def embeddings(
        self, subject: Subject, predictions: Sequence[Prediction], text: TextEmbedder
    ) -> dict[str, Embeddings]:
        """Ours first."""
        systems = {}
        for name in (OURS, *self._options.baselines):
            if name == "random":
                systems[name] = np.random.default_rng(0).normal(size=(len(predictions), 64))
            elif name == "generated_caption":
                systems[name] = text.embed([p[name] for p in predictions])
            elif name == "siglip_tuned":
                systems[name] = np.array([p["siglip"] for p in predictions]) @ self._tune(subject, text)
            else:
                systems[name] = np.array([p[name] for p in predictions])
        for name, vectors in self._files.items():
            if missing := [p["image_id"] for p in predictions if p["image_id"] not in vectors]:
                raise InputError(f"The embeddings '{name}' lack {len(missing):,} image(s), such as {missing[0]}.")
            systems[f"{name}_file" if name in systems else name] = np.array(
                [vectors[p["image_id"]] for p in predictions]
            )
        return {name: unit(own).astype(np.float32) for name, own in systems.items()}

    def _tune(self, subject: Subject, text: TextEmbedder) -> Float[np.ndarray, "size text"]:
        """On the training data's whole-image anonymous captions. SigLIP's tower stays frozen."""
        images, captions = [], []
        for config in self._config.data.train.values():
            limit = min(config.max_images or _TUNING_IMAGES, _TUNING_IMAGES)
            source = open_source(dataclasses.replace(config, max_images=limit), SkipReport())
            load = subject.loader(source) if self._is_siglip(subject) and subject.caches_features else None
            for record in progress(source, "Tuning SigLIP", "images", len(source)):
                try:
                    if own := whole_image_captions(record):
                        vector = (
                            self._siglip.pool(load(record)[None]) if load else self._siglip.embed([open_image(record)])
                        )
                        images += [vector[0]] * len(own)
                        captions += own
                except UnreadableImage as error:
                    self._skips.add("unreadable image", str(error))
        if not captions:
            raise NotApplicable("siglip_tuned needs training images with anonymous captions")
        return tune_projection(np.array(images), text.embed(captions), np.unique(captions, return_inverse=True)[1])
