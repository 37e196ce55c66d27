"""The embeddings that the relational head is compared with."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float
from PIL import Image

from flexrel_jax.config.schema import Config
from flexrel_jax.evaluation.metrics.retrieval import unit
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import NotApplicable, Prediction, whole_image_boxes
from flexrel_jax.evaluation.tasks.tuned_projection import tune_projection
from flexrel_jax.inference.prompts import Prompt
from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, open_image
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, read_json_as
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pretrained.arrays import read_npz
from flexrel_jax.pretrained.dinov2 import Dino
from flexrel_jax.pretrained.siglip.image_embedder import Siglip
from flexrel_jax.pretrained.text_embedder import TextEmbedder

OURS = "flexrel"
Embeddings = Float[np.ndarray, "images size"]

_TUNING_IMAGES = 20_000  # at most, from each training source
_RANDOM_SIZE = 64


def whole_image_captions(record: Record) -> list[str]:
    """Gives the anonymous captions that are about the whole image."""
    is_whole_image = (record.boxes == WHOLE_IMAGE).all(axis=1)
    return list(record.where((record.styles == Style.ANONYMOUS) & is_whole_image).texts)


def read_embedding_file(name: str) -> dict[str, np.ndarray]:
    """Reads another system's embeddings by image id, from an `.npz` of `ids` and `embeddings` or a JSON object."""
    path = as_path(name)
    if path.suffix == ".npz":
        arrays = read_npz(path)
        if "ids" not in arrays or "embeddings" not in arrays or len(arrays["ids"]) != len(arrays["embeddings"]):
            raise InputError(f"{path}: needs the arrays 'ids' and 'embeddings', with one row an image in each.")
        vectors = dict(zip(arrays["ids"].astype(str), arrays["embeddings"].astype(np.float32), strict=True))
    else:
        listed = read_json_as(path, dict[str, list[float]], "the layout {id: [...]}")
        vectors = {image_id: np.array(numbers) for image_id, numbers in listed.items()}

    shapes = {vector.shape for vector in vectors.values()}
    are_finite_vectors = all(vector.ndim == 1 and np.isfinite(vector).all() for vector in vectors.values())
    if len(shapes) != 1 or not are_finite_vectors:
        raise InputError(f"{path}: the embeddings must be finite vectors of one size.")
    return vectors


class Baselines:
    """Embeds images with our model and with each system that `eval.retrieval` names."""

    def __init__(self, config: Config, skips: SkipReport) -> None:
        self._config = config
        self._options = config.eval.retrieval
        self._needs_siglip = "siglip" in self._options.baselines or "siglip_tuned" in self._options.baselines
        self._skips = skips
        self._files = {as_path(name).stem: read_embedding_file(name) for name in self._options.embedding_files}
        self._encoder_is_siglip: dict[str, bool] = {}  # by the model's fingerprint

    @functools.cached_property
    def _siglip(self) -> Siglip:
        return Siglip(self._options.siglip)

    @functools.cached_property
    def _dino(self) -> Dino:
        return Dino(self._options.dinov2)

    def fetch_models(self) -> None:
        if self._needs_siglip:
            Siglip(self._options.siglip)
        if "dinov2" in self._options.baselines:
            Dino(self._options.dinov2)

    def _shares_siglip(self, subject: Subject) -> bool:
        """Says whether the model's encoder is the baseline's SigLIP, whose features then need only pooling."""
        fingerprint = subject.saved.fingerprint
        if fingerprint not in self._encoder_is_siglip:
            self._encoder_is_siglip[fingerprint] = self._siglip.is_encoder_of(subject.saved.weights)
        return self._encoder_is_siglip[fingerprint]

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction]:
        """Gives what each system makes of each image: a vector, or a caption to be embedded later."""
        predictions: list[Prediction] = [{} for _ in records]
        for system, vectors in self._embed_images(subject, scene, records).items():
            for row, prediction in enumerate(predictions):  # the scene may have padding rows
                prediction[system] = vectors[row].astype(float).round(6).tolist()
        if "generated_caption" in self._options.baselines:
            for prediction, text in zip(predictions, self._generate_captions(subject, scene, records), strict=True):
                prediction["generated_caption"] = text
        return predictions

    def _embed_images(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> dict[str, Embeddings]:
        @functools.cache
        def images() -> list[Image.Image]:
            return [open_image(record) for record in records]

        baselines = self._options.baselines
        vectors = {OURS: np.concatenate(subject.predictor.embed(scene, whole_image_boxes(records)))}
        if self._needs_siglip:
            if self._shares_siglip(subject):
                vectors["siglip"] = self._siglip.pool(scene.features)
            else:
                vectors["siglip"] = self._siglip.embed(images())
        if "dinov2" in baselines:
            vectors["dinov2"] = self._dino.tokens(images())[:, 0]  # the class token
        return vectors

    def _generate_captions(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[str]:
        length = None if subject.saved.config.predicts_length else self._config.eval.image_caption_length
        by_image = subject.predictor.generate(scene, whole_image_boxes(records), [Prompt(length)], Style.ANONYMOUS)
        return [captions[0].text for (captions,) in by_image]

    def embeddings(
        self, subject: Subject, predictions: Sequence[Prediction], embedder: TextEmbedder
    ) -> dict[str, Embeddings]:
        """Gives each system's unit embeddings of all images, with ours first."""
        systems = {}
        for system in (OURS, *self._options.baselines):
            systems[system] = self._embeddings_of(system, subject, predictions, embedder)
        image_ids = [prediction["image_id"] for prediction in predictions]
        for name in self._files:
            system = f"{name}_file" if name in systems else name
            systems[system] = self._embeddings_from_file(name, image_ids)
        return {system: unit(vectors).astype(np.float32) for system, vectors in systems.items()}

    def _embeddings_of(
        self, system: str, subject: Subject, predictions: Sequence[Prediction], embedder: TextEmbedder
    ) -> Embeddings:
        if system == "random":
            return np.random.default_rng(0).normal(size=(len(predictions), _RANDOM_SIZE))
        if system == "generated_caption":
            return embedder.embed([prediction[system] for prediction in predictions])
        if system == "siglip_tuned":
            return np.array([prediction["siglip"] for prediction in predictions]) @ self._tune(subject, embedder)
        return np.array([prediction[system] for prediction in predictions])

    def _embeddings_from_file(self, name: str, image_ids: Sequence[str]) -> Embeddings:
        vectors = self._files[name]
        missing = [image_id for image_id in image_ids if image_id not in vectors]
        if missing:
            raise InputError(f"The embeddings '{name}' lack {len(missing):,} image(s), such as {missing[0]}.")
        return np.array([vectors[image_id] for image_id in image_ids])

    def _tune(self, subject: Subject, embedder: TextEmbedder) -> Float[np.ndarray, "size text"]:
        """Fits a projection of frozen SigLIP to the training data's whole-image anonymous captions."""
        vectors = []
        captions = []
        for source_config in self._config.data.train.values():
            limit = min(source_config.max_images or _TUNING_IMAGES, _TUNING_IMAGES)
            source = open_source(dataclasses.replace(source_config, max_images=limit), SkipReport())
            embed = self._siglip_of_records(subject, source)
            for record in progress(source, "Tuning SigLIP", "images", len(source)):
                image_captions = whole_image_captions(record)
                if not image_captions:
                    continue
                try:
                    vectors += [embed(record)] * len(image_captions)
                except UnreadableImage as error:
                    self._skips.add("unreadable image", str(error))
                else:
                    captions += image_captions
        if not captions:
            raise NotApplicable("siglip_tuned needs training images with anonymous captions")
        _, caption_ids = np.unique(captions, return_inverse=True)
        return tune_projection(np.array(vectors), embedder.embed(captions), caption_ids)

    def _siglip_of_records(self, subject: Subject, source: Source) -> Callable[[Record], Float[np.ndarray, " size"]]:
        """Gives the function that embeds a record with SigLIP, from cached features where they are SigLIP's."""
        if self._shares_siglip(subject) and subject.caches_features:
            load_features = subject.loader(source)
            return lambda record: self._siglip.pool(load_features(record)[None])[0]
        return lambda record: self._siglip.embed([open_image(record)])[0]
