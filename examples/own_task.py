"""An evaluation task of your own: does a box's caption name the right colour?

flexrel train --config examples/own_task.py --workdir runs/own_task
"""

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

import flexrel_jax


class TrueColour(flexrel_jax.Task):
    """Captions each shape of a drawn scene, and looks for its true colour among the words."""

    def __init__(self, length: int) -> None:
        self.length = length

    def predict(self, model: flexrel_jax.Model, image: Image.Image, record: flexrel_jax.Record) -> list[bool] | None:
        # Each shape has one true caption of two words, such as "red circle".
        shapes = record.where(np.array([len(text.split()) == 2 for text in record.texts]))
        if not shapes.texts:
            return None
        colours = [text.split()[0] for text in shapes.texts]
        pixel_boxes = shapes.boxes * [image.width, image.height, image.width, image.height]
        captions = model.caption(image, pixel_boxes, length=self.length)
        return [colour in caption.caption.split() for colour, caption in zip(colours, captions, strict=True)]

    def score(self, predictions: list[list[bool]]) -> dict[str, float]:
        return {"accuracy": np.concatenate(predictions).mean()}


def get_config() -> ConfigDict:
    config = flexrel_jax.load_config("quickstart")
    config.eval.extra_tasks = {"true_colour": {"path": "own_task.TrueColour", "options": {"length": 2}}}
    return config
