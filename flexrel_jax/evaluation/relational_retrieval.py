"""Retrieves each image's nearest other image by relational embedding, and compares their anonymous captions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from flexrel_jax.evaluation.metrics.retrieval import nearest_other, unit
from flexrel_jax.evaluation.task import NotApplicable, Prediction, Task
from flexrel_jax.inference.predictor import Predictor
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.models.flexrel import Scene
from flexrel_jax.pretrained.text_embedder import load_text_embedder
from flexrel_jax.runtime.config import Config
from input_pipeline.boxes import WHOLE_IMAGE
from input_pipeline.records import Record, Style
from input_pipeline.sources.base import Source


def whole_image_captions(record: Record) -> list[str]:
    anonymous = record.of_style(Style.ANONYMOUS)
    return [text for text, box in zip(anonymous.texts, anonymous.boxes, strict=True) if tuple(box) == WHOLE_IMAGE]


class RelationalRetrieval(Task):
    def __init__(self, config: Config, source: Source) -> None:
        super().__init__(config, source)
        if Style.ANONYMOUS not in source.styles:
            raise NotApplicable("the data has no anonymous captions")

    def predict(self, predictor: Predictor, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        embeddings = predictor.embed(scene, [np.array([WHOLE_IMAGE])] * len(records))
        return [
            {"captions": captions, "embedding": embedding[0].tolist()} if captions else None
            for captions, embedding in zip(map(whole_image_captions, records), embeddings, strict=True)
        ]

    def score(self, predictions: Sequence[Prediction]) -> dict[str, float]:
        if len(predictions) < 2:
            raise NotApplicable("it needs two images with anonymous captions")
        nearest = nearest_other(np.array([p["embedding"] for p in predictions]), [p["image_id"] for p in predictions])

        embedder = load_text_embedder(self.config.relational.text_model, self.config.model.embedding_size, FLOAT32)
        captions = [p["captions"] for p in predictions]
        vectors = embedder.embed([text for own in captions for text in own])
        by_image = np.split(vectors, np.cumsum([len(own) for own in captions])[:-1])
        text_vectors = unit(np.array([own.mean(axis=0) for own in by_image]))
        scores = {"caption_similarity": float((text_vectors * text_vectors[nearest]).sum(axis=1).mean())}

        sets = [{" ".join(text.lower().split()) for text in own} for own in captions]
        images_with = Counter(text for own in sets for text in own)
        hits = [
            bool(own & sets[other])
            for own, other in zip(sets, nearest, strict=True)
            if any(images_with[t] > 1 for t in own)
        ]
        return scores | ({"recall_at_1": float(np.mean(hits))} if hits else {})
