"""A picture of evaluation images, with boxes captioned at several lengths beside their references."""

from collections.abc import Sequence

import numpy as np
from etils import epath
from jaxtyping import Float

from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import object_boxes
from flexrel_jax.inference.prompts import Generation, Prompt
from flexrel_jax.input_pipeline.boxes import area, suppress_duplicates
from flexrel_jax.input_pipeline.formats.images import open_image, resize
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.pictures.drawing import Marked, draw_panel, save_png, save_sheet

IMAGES = 6
_BOXES = 3
_MOST_OVERLAP = 0.25  # as an IoU, between boxes that are shown together
_LENGTHS = (1, 3, 5, 8)


def draw_samples(subject: Subject, records: Sequence[Record], output: epath.Path) -> list[list[str]]:
    """Writes `samples.png`, and its first image alone as `example.png`. Returns the lines under each box."""
    images = [open_image(record) for record in records]
    pixels = np.stack([resize(image, subject.saved.config.input_size) for image in images])
    boxes = [_distinct_boxes(record) for record in records]
    prompts = [Prompt(length) for length in _LENGTHS]
    predictor = subject.predictor
    batch_size = predictor.sizes.images(most_per_device=IMAGES)
    captions = []
    for start in range(0, len(images), batch_size):
        batch = slice(start, start + batch_size)
        captions += predictor.generate(predictor.scene(pixels[batch]), boxes[batch], prompts)

    panels = []
    all_regions = []
    for record, image, image_boxes, image_captions in zip(records, images, boxes, captions, strict=True):
        regions = [_marked(record, box, own) for box, own in zip(image_boxes, image_captions, strict=True)]
        panels.append(draw_panel(image, regions))
        all_regions += regions
    save_sheet(panels, output / "samples.png")
    save_png(images[0], output / "example.png")
    return [list(region.texts) for region in all_regions]


def _distinct_boxes(record: Record) -> Float[np.ndarray, "boxes 4"]:
    """The largest boxes that a reader can tell apart."""
    boxes = object_boxes(record)
    return boxes[suppress_duplicates(boxes, area(boxes), _MOST_OVERLAP, _BOXES)]


def _marked(record: Record, box: Float[np.ndarray, " 4"], captions: Sequence[Generation]) -> Marked:
    """Lists our captions of a box, and then its shortest and longest reference."""
    own_texts = record.where((record.boxes == box).all(axis=1)).texts
    references = sorted(own_texts, key=lambda text: len(text.split()))
    lines = [f"{caption.length}: {caption.text}" for caption in captions]
    lines += [f"reference: {text}" for text in dict.fromkeys(references[:1] + references[-1:])]
    return Marked(box.tolist(), lines)
