"""Runs a prediction on the images and regions that a caller gave, a batch at a time."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from PIL import Image

from flexrel_jax.inference.inputs import as_image, is_many
from flexrel_jax.inference.predictor import Boxes, Predictor
from flexrel_jax.inference.region_inputs import as_regions
from flexrel_jax.inference.regions import ImageRegions, PixelRegion
from flexrel_jax.inference.scene_cache import SceneCache
from flexrel_jax.inference.zoom import close_up
from flexrel_jax.input_pipeline.masks import draw_masks
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.models.prefixes import Scene

Predict = Callable[[Scene, Boxes], Sequence[Any]]  # gives a result for each image, which has an entry for each box


class Answer(NamedTuple):
    """The result for one image."""

    by_box: Any
    regions: list[PixelRegion]
    single_box: bool  # whether the caller gave one box, and not a list of them


def for_each_image(images: Sequence[Any], given: Any, name: str) -> Sequence[Any]:
    """Checks an argument that has an entry for each image, or else is None for them all."""
    if given is None:
        return [None] * len(images)
    if len(given) != len(images):
        raise InputError(f"Give one entry of {name} for each of the {len(images)} images, not {len(given)}.")
    return given


class Runner:
    """Opens and encodes images for a `Predictor`. Threads may share it."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._scenes = SceneCache(predictor)
        self._lock = threading.Lock()

    def run(self, predict: Predict, images: Any, boxes: Any, zoom: bool = False) -> list[Answer]:
        """Gives an answer for each image, also when the caller gave just one."""
        if not is_many(images):
            return self.run(predict, [images], [boxes], zoom)
        batch_size = 1 if len(images) == 1 else self._predictor.sizes.images()
        answers = []
        for batch in in_batches(zip(images, for_each_image(images, boxes, "boxes"), strict=True), batch_size):
            opened = []
            checked = []
            for_model = []
            for given_image, given_boxes in batch:
                image = as_image(given_image)
                regions, single_box = as_regions(given_boxes, image.size)
                opened.append(image)
                checked.append((regions, single_box))
                for_model.append(ImageRegions.in_image(regions, image.size))
            with self._lock:
                by_image = predict(self._scenes.scene(opened, batch_size), for_model)
            for image, by_box, (regions, single_box) in zip(opened, by_image, checked, strict=True):
                answer = Answer(by_box, regions, single_box)
                answers.append(self._zoom_in(predict, image, answer) if zoom else answer)
        return answers

    def _zoom_in(self, predict: Predict, image: Image.Image, answer: Answer) -> Answer:
        """Replaces the result of each small box by its result in a closer view."""
        by_box = answer.by_box.copy()
        for number, region in enumerate(answer.regions):
            if view := close_up(image, region.box):
                in_view = ImageRegions(view.boxes, draw_masks([region.mask]))
                with self._lock:
                    ((result,),) = predict(self._scenes.scene([view.image], batch_size=1), [in_view])
                by_box[number] = result
        return answer._replace(by_box=by_box)
