"""A frozen encoder's features on disk, computed once for each image.

A file's name is a hash of its image, in a folder named by a hash of the encoder. So nothing can go stale, an
interrupted pass carries on, and runs that share an encoder share the files.
"""

import functools
import hashlib
import io
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import humanize
import jax
import numpy as np
from etils import epath
from jaxtyping import Float, UInt8

from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, load_pixels, read_image_file
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import write_atomically
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.models.flexrel import FlexRel
from flexrel_jax.models.memory import layer_bytes
from flexrel_jax.models.vit import ViT, scale_pixels
from flexrel_jax.models.weights import Weights, fingerprint, under, variables

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_STORED_DTYPE = np.dtype(np.float16)


class _Uncached(NamedTuple):
    """An image whose features are not on disk yet."""

    path: epath.Path  # where they belong
    pixels: UInt8[np.ndarray, "size size 3"]


class FeatureCache:
    """The features of one encoder. Call `fill` for each source, and then `load` for its records."""

    def __init__(self, root: epath.Path, model: FlexRel, weights: Weights) -> None:
        """`weights` are NumPy arrays. Only the encoder's are used."""
        self._model = model
        self._weights = under("encoder/", weights)
        self._image_size = model.config.input_size
        self._mesh = meshes.local_mesh()
        self._batch_size = meshes.images_at_once(
            self._mesh, layer_bytes(model.config.encoder.size, model.config.grid**2)
        )
        encoder_hash = fingerprint(self._weights, _FORMAT_VERSION, self._image_size, model.compute.dtype)
        self._folder = root / "features" / encoder_hash
        # It holds no weights, so it can be sent to another process.
        self.load = functools.partial(_load, self._folder, self._image_size)

    def fill(self, source: Source) -> None:
        """Computes and stores the features of each of the source's images that has none."""
        config = self._model.config
        total_bytes = len(source) * config.grid**2 * config.encoder.size.width * _STORED_DTYPE.itemsize
        logger.info("Keeping the frozen encoder's features in %s (%s)", self._folder, humanize.naturalsize(total_bytes))
        encode = self._encoder()
        for batch in in_batches(self._uncached(source), self._batch_size):
            encoded = encode([image.pixels for image in batch])
            for image, features in zip(batch, encoded, strict=True):
                file = io.BytesIO()
                np.save(file, features)
                write_atomically(image.path, file.getvalue())

    def _encoder(self) -> Callable[[Sequence[np.ndarray]], Float[np.ndarray, "images patches width"]]:
        """Puts the encoder on this host's devices, and gives a function that encodes up to a batch of images."""
        encoder = ViT(self._model.config.encoder, self._model.compute)
        params = jax.device_put(variables(self._weights)["params"]["encoder"], meshes.replicated(self._mesh))

        @jax.jit
        def encode_batch(params: Weights, pixels: jax.Array) -> jax.Array:
            return cast(jax.Array, encoder.apply({"params": params}, scale_pixels(pixels)))

        def encode(images: Sequence[np.ndarray]) -> np.ndarray:
            # A short last batch is padded, so that one program serves them all.
            pixels = np.zeros((self._batch_size, self._image_size, self._image_size, 3), np.uint8)
            pixels[: len(images)] = images
            features = encode_batch(params, jax.device_put(pixels, meshes.by_batch(self._mesh)))
            return np.asarray(features, _STORED_DTYPE)[: len(images)]

        return encode

    def _uncached(self, source: Source) -> Iterator[_Uncached]:
        """Decodes the images that have no features yet.

        Each host starts at a different place. On a shared disk they split the work, and on separate disks each does
        all of it.
        """
        start = len(source) * jax.process_index() // jax.process_count()
        records = itertools.chain(source.scan(start, len(source)), source.scan(0, start))
        for record in progress(records, "Encoding", "images", len(source)):
            try:
                path = _path(self._folder, record)
                if not path.exists():
                    yield _Uncached(path, load_pixels(record, self._image_size))
            except UnreadableImage:
                continue  # counted when `load` meets it


def _path(folder: epath.Path, record: Record) -> epath.Path:
    content = read_image_file(record.image) + bytes([record.apply_exif])
    name = hashlib.sha256(content).hexdigest()[:32]
    return folder / name[:2] / f"{name}.npy"


def _load(folder: epath.Path, image_size: int, record: Record) -> Float[np.ndarray, "patches width"]:
    """Reads a record's features, or raises `UnreadableImage` if its image could not be encoded."""
    path = _path(folder, record)
    try:
        return np.load(io.BytesIO(path.read_bytes()))
    except (FileNotFoundError, EOFError, ValueError) as error:
        load_pixels(record, image_size)  # raises with the cause, if the image is why it has no features
        path.unlink(missing_ok=True)
        raise InputError(f"{path}: was deleted or damaged while in use. Run again to recompute it.") from error
