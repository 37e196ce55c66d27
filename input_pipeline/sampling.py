"""The training data as a pure function from a position in the run to a row."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from flexrel_jax.input_pipeline.formats.images import UnreadableImage
from flexrel_jax.input_pipeline.order import DataOrder
from flexrel_jax.input_pipeline.packing import Packer
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.rows import Row
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.errors import InputError

_MAX_ATTEMPTS = 1000


@dataclasses.dataclass(frozen=True)
class TrainingRows:
    sources: Sequence[Source]
    order: DataOrder
    packer: Packer
    load_image: Callable[[Record], np.ndarray]  # pixels, or cached features

    def __call__(self, position: int) -> Row[np.ndarray]:
        """The row at `step * batch_size + row`.

        A record that cannot be used is counted, and one drawn from the same source takes its place.
        """
        rng = np.random.default_rng([self.order.seed, position])
        source_number, index = self.order.locate(position)
        source = self.sources[source_number]
        for _ in range(_MAX_ATTEMPTS):
            record = source[index]
            try:
                row = self.packer.pack(record, self.load_image(record), rng)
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
        raise InputError(f"{source.name}: found nothing to train on in {_MAX_ATTEMPTS} tries. Last: {cause}, {item}.")
