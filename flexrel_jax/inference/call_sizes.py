"""Chooses how much work goes into one call of inference: a few fixed shapes, each of which fits a device's memory."""

from typing import NamedTuple

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.memory import ModelMemory

MAX_SEQUENCES = 320  # in one row of a call
BOX_BUCKETS = (1, 4, 16, 64)


class Work(NamedTuple):
    """What a call does for each box."""

    sequences: int
    bytes_each: int


class CallShape(NamedTuple):
    rows: int  # on all devices together
    boxes: int  # in each row


class CallSizes:
    """The sizes for one model on one host's devices."""

    def __init__(self, model: FlexRel, mesh: meshes.AnyMesh) -> None:
        self.memory = ModelMemory(model.config, model.compute)
        self._mesh = mesh
        self._budget = meshes.bytes_for_a_call(mesh)

    def images(self, most_per_device: int = 0) -> int:
        """How many images to encode at once. A row may be about any of them, so each device gets the whole scene."""
        bytes_per_image = max(self.memory.encoding(), self._mesh.size * self.memory.scene())
        return meshes.images_at_once(self._mesh, bytes_per_image, most_per_device)

    def texts(self, tokens: int) -> int:
        """How many texts of so many tokens to score at once for a box."""
        return max(1, min(MAX_SEQUENCES, self._budget // self.memory.reading(tokens)))

    def shape(self, work: Work, images: int, typical_boxes: float) -> CallShape:
        """Chooses the smallest row that takes a typical image in two, and a row for each image, as far as they fit."""
        fitting = [
            boxes
            for boxes in BOX_BUCKETS[1:]
            if boxes * work.sequences <= MAX_SEQUENCES and self.row_bytes(work, boxes) <= self._budget
        ]
        if typical_boxes == 1 or not fitting:
            boxes = 1
        else:
            boxes = next((size for size in fitting if 2 * size >= typical_boxes), fitting[-1])
        rows_per_device = max(1, self._budget // self.row_bytes(work, boxes))
        return CallShape(min(images, rows_per_device * self._mesh.size), boxes)

    def row_bytes(self, work: Work, boxes: int) -> int:
        return self.memory.scene() + boxes * (self.memory.box() + work.sequences * work.bytes_each)
