"""The training data as a pure function from a position in the run to a row."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import numpy as np

from flexrel_jax.input_pipeline.cropping import random_crop
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, reading_once
from flexrel_jax.input_pipeline.order import DataOrder
from flexrel_jax.input_pipeline.packing import Packer
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.rows import Row
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.errors import InputError

_MAX_ATTEMPTS = 1000
_STEPS_FETCHED_AHEAD = 64


class NothingToTrainOn(InputError):
    """A source's records are all unreadable, or have no region that fits a row."""


@dataclasses.dataclass(frozen=True)
class TrainingRows:
    sources: Sequence[Source]
    order: DataOrder
    packer: Packer
    load_image: Callable[..., np.ndarray]  # a record's pixels or cached features; for crops it must take a `window`
    smallest_crop: float = 1.0  # as a share of the image's area; 1 crops nothing

    def __call__(self, position: int) -> Row[np.ndarray]:
        """The row at `step * batch_size + row`.

        A record that cannot be used is counted, and one drawn from the same source takes its place.
        """
        rng = np.random.default_rng([self.order.seed, position])
        self._fetch_ahead(position)
        source_number, index = self.order.locate(position)
        source = self.sources[source_number]
        for _ in range(_MAX_ATTEMPTS):
            try:
                with reading_once():
                    record = source[index]
                    row = self._pack(record, rng)
            except UnreadableImage as error:
                cause = "unreadable image"
                item = str(error)
            else:
                if row is not None:
                    return row
                cause = "image with no usable region"
                item = f"image {record.image_id}"
            self.packer.skips.add(cause, item)
            index = int(rng.integers(len(source)))
        raise NothingToTrainOn(
            f"{source.name}: found nothing to train on in {_MAX_ATTEMPTS} tries. Last: {cause}, {item}."
        )

    def stacked(self, positions: Sequence[int]) -> Row[np.ndarray]:
        """The rows at some positions, with a leading axis of rows."""
        return jax.tree.map(lambda *arrays: np.stack(arrays), *map(self, positions))

    def _pack(self, record: Record, rng: np.random.Generator) -> Row[np.ndarray] | None:
        if self.smallest_crop == 1:
            return self.packer.pack(record, self.load_image(record), rng)
        crop = random_crop(record, self.smallest_crop, rng)
        return self.packer.pack(crop.record, self.load_image(record, window=crop.window), rng)

    def _fetch_ahead(self, position: int) -> None:
        """Tells a source what this row will need some steps on, so that a lane does not wait for its next block."""
        if lanes := self.order.lanes:
            source_number, index = self.order.locate(position + _STEPS_FETCHED_AHEAD * lanes.number * lanes.width)
            self.sources[source_number].fetch_soon(index)
