"""A picture of held-out images, with boxes captioned at several lengths."""

from collections.abc import Sequence

import numpy as np
from etils import epath

from flexrel_jax.evaluation.length_compliance import object_boxes
from flexrel_jax.inference.drawing import Marked, draw_panel, save_sheet
from flexrel_jax.inference.predictor import Predictor
from flexrel_jax.inference.prompts import Prompt
from flexrel_jax.models.flexrel import Scene
from input_pipeline.images import open_image
from input_pipeline.records import Record

_IMAGES, _BOXES = 6, 3
_LENGTHS = (1, 3, 5, 8)


def _largest(boxes: np.ndarray) -> np.ndarray:
    return boxes[np.argsort(-np.prod(boxes[:, 2:] - boxes[:, :2], axis=1), kind="stable")[:_BOXES]]


def draw_samples(predictor: Predictor, scene: Scene, records: Sequence[Record], path: epath.Path) -> list[str]:
    """Writes the picture, and returns its first box's captions."""
    records = records[:_IMAGES]
    boxes = [_largest(object_boxes(record)) for record in records]
    captions = predictor.generate(scene, boxes, [Prompt(length) for length in _LENGTHS])
    marked = [
        [Marked(box, [f"{c.length}: {c.text}" for c in texts]) for box, texts in zip(own, image, strict=True)]
        for own, image in zip(boxes, captions, strict=True)
    ]
    save_sheet([draw_panel(open_image(record), own) for record, own in zip(records, marked, strict=True)], path)
    return next((list(own[0].texts) for own in marked if own), [])
