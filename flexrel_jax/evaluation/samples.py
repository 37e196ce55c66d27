"""A picture of held-out images, with boxes captioned at several lengths."""

from collections.abc import Sequence

import numpy as np
from etils import epath

from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import object_boxes
from flexrel_jax.inference.prompts import Prompt
from flexrel_jax.input_pipeline.boxes import area
from flexrel_jax.input_pipeline.formats.images import open_image, resize
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.pictures.drawing import Marked, draw_panel, save_png, save_sheet

_IMAGES, _BOXES = 6, 3
_LENGTHS = (1, 3, 5, 8)


def draw_samples(subject: Subject, records: Sequence[Record], output: epath.Path) -> list[str]:
    """Writes `samples.png`, and its first image alone as `example.png`. Returns the first box's captions."""
    images = [open_image(record) for record in records[:_IMAGES]]
    boxes = [own[np.argsort(-area(own), kind="stable")[:_BOXES]] for own in map(object_boxes, records[:_IMAGES])]
    scene = subject.predictor.scene(np.stack([resize(image, subject.saved.config.input_size) for image in images]))
    captions = subject.predictor.generate(scene, boxes, [Prompt(length) for length in _LENGTHS])
    marked = [
        [Marked(box, [f"{c.length}: {c.text}" for c in texts]) for box, texts in zip(own, image, strict=True)]
        for own, image in zip(boxes, captions, strict=True)
    ]
    save_sheet([draw_panel(image, own) for image, own in zip(images, marked, strict=True)], output / "samples.png")
    save_png(images[0], output / "example.png")
    return next((list(own[0].texts) for own in marked if own), [])
