"""A frozen encoder's features on disk, computed once for each image.

A file's name is a hash of its image, in a folder named by a hash of the encoder. So nothing can go stale, an
interrupted pass carries on, and runs that share an encoder share the files.
"""

import hashlib
import io
import itertools
import logging
from collections.abc import Iterator

import humanize
import jax
import numpy as np
from etils import epath
from jaxtyping import Float

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, load_pixels, read_image_file
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import write_atomically
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.vit import ViT, scale_pixels
from flexrel_jax.models.weights import Weights, fingerprint, under, variables

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_IMAGES_PER_DEVICE = 8


class FeatureCache:
    def __init__(self, root: epath.Path, model: FlexRel, weights: Weights) -> None:
        """`weights` are NumPy arrays."""
        self._size, self._mesh = model.config.input_size, meshes.local_mesh()
        self._model, self._weights = model, under("encoder/", weights)
        self._folder = root / "features" / fingerprint(self._weights, _FORMAT_VERSION, self._size, model.compute.dtype)

    def _path(self, record: Record) -> epath.Path:
        name = hashlib.sha256(read_image_file(record.image) + bytes([record.apply_exif])).hexdigest()[:32]
        return self._folder / name[:2] / f"{name}.npy"

    def load(self, record: Record) -> Float[np.ndarray, "patches width"]:
        path = self._path(record)
        try:
            return np.load(io.BytesIO(path.read_bytes()))
        except (FileNotFoundError, EOFError, ValueError) as error:
            load_pixels(record, self._size)  # raises with the cause, if the image is why it has no features
            path.unlink(missing_ok=True)
            raise InputError(f"{path}: was deleted or damaged while in use. Run again to recompute it.") from error

    def fill(self, source: Source) -> None:
        size = len(source) * self._model.config.grid**2 * self._model.config.encoder.size.width * 2
        logger.info("Keeping the frozen encoder's features in %s (%s)", self._folder, humanize.naturalsize(size))
        weights = jax.device_put(variables(self._weights)["params"]["encoder"], meshes.replicated(self._mesh))
        encoder = ViT(self._model.config.encoder, self._model.compute)
        encode = jax.jit(lambda w, pixels: encoder.apply({"params": w}, scale_pixels(pixels)))
        batch_size, missing = _IMAGES_PER_DEVICE * self._mesh.size, self._missing(source)
        while batch := list(itertools.islice(missing, batch_size)):
            pixels = np.zeros((batch_size, self._size, self._size, 3), np.uint8)
            pixels[: len(batch)] = [image for _, image in batch]
            features = np.asarray(encode(weights, jax.device_put(pixels, meshes.by_batch(self._mesh))), np.float16)
            for (path, _), array in zip(batch, features, strict=False):
                np.save(file := io.BytesIO(), array)
                write_atomically(path, file.getvalue())

    def _missing(self, source: Source) -> Iterator[tuple[epath.Path, np.ndarray]]:
        """Each host starts at its own place: on a shared disk they split the work, and on their own they do it all."""
        start = len(source) * jax.process_index() // jax.process_count()
        records = itertools.chain(source.scan(start, len(source)), source.scan(0, start))
        for record in progress(records, "Encoding", "images", len(source)):
            try:
                if not (path := self._path(record)).exists():
                    yield path, load_pixels(record, self._size)
            except UnreadableImage:
                continue  # counted when `load` meets it
