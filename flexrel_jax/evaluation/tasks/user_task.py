"""What a user's own evaluation task looks like. It is exported as `flexrel_jax.Task`."""

import abc
from typing import Any

from PIL import Image

from flexrel_jax.api import Model
from flexrel_jax.input_pipeline.records import Record


class Task(abc.ABC):
    """An evaluation task of your own, which `config.eval.extra_tasks` names by its import path.

    The class is called with the config's `options` as keyword arguments. Images are shared out among hosts, so all
    that `score` needs must be in the predictions, and not on `self`.
    """

    @abc.abstractmethod
    def predict(self, model: Model, image: Image.Image, record: Record) -> Any:
        """Runs the model on one image of `data.eval`.

        Args:
            model: The model under evaluation, as `flexrel_jax.load` gives it.
            image: The record's image in RGB, turned the way that the record's boxes assume.
            record: The image's ground truth. Its boxes are fractions of the image and `model` takes pixels, so pass
                `record.boxes * (image.size * 2)`.

        Returns:
            Anything that JSON can hold, where NumPy values count as numbers and lists; or None to leave the image out.
        """

    @abc.abstractmethod
    def score(self, predictions: list[Any]) -> dict[str, float]:
        """Turns the predictions, as they read back from JSON, into a number for each metric.

        It is called on all predictions, and then on 200 resamples of them to give each metric its interval.
        """
