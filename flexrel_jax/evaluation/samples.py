"""A picture of evaluation images, with boxes captioned at several lengths."""

from collections.abc import Sequence

import numpy as np
from etils import epath
from jaxtyping import Float

from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import object_boxes
from flexrel_jax.inference.prompts import Generation, Prompt
from flexrel_jax.input_pipeline.boxes import area
from flexrel_jax.input_pipeline.formats.images import open_image, resize
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.pictures.drawing import Marked, draw_panel, save_png, save_sheet

IMAGES = 6
_BOXES = 3
_LENGTHS = (1, 3, 5, 8)


def draw_samples(subject: Subject, records: Sequence[Record], output: epath.Path) -> list[str]:
    """Writes `samples.png`, and its first image alone as `example.png`. Returns the first box's captions."""
    images = [open_image(record) for record in records]
    pixels = np.stack([resize(image, subject.saved.config.input_size) for image in images])
    boxes = [_largest_boxes(record) for record in records]
    prompts = [Prompt(length) for length in _LENGTHS]
    predictor = subject.predictor
    batch_size = predictor.sizes.images(most_per_device=IMAGES)
    captions = []
    for start in range(0, len(images), batch_size):
        batch = slice(start, start + batch_size)
        captions += predictor.generate(predictor.scene(pixels[batch]), boxes[batch], prompts)

    panels = []
    all_regions = []
    for image, image_boxes, image_captions in zip(images, boxes, captions, strict=True):
        regions = list(map(_marked, image_boxes, image_captions))
        panels.append(draw_panel(image, regions))
        all_regions += regions
    save_sheet(panels, output / "samples.png")
    save_png(images[0], output / "example.png")
    return list(all_regions[0].texts) if all_regions else []


def _largest_boxes(record: Record) -> Float[np.ndarray, "boxes 4"]:
    boxes = object_boxes(record)
    largest_first = np.argsort(-area(boxes), kind="stable")
    return boxes[largest_first[:_BOXES]]


def _marked(box: Float[np.ndarray, " 4"], captions: Sequence[Generation]) -> Marked:
    return Marked(box.tolist(), [f"{caption.length}: {caption.text}" for caption in captions])
