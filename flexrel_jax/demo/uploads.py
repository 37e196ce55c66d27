"""The images that the demo's server holds, so that a request need only name one."""

import dataclasses
import hashlib
import threading
from typing import Any

import cachetools
import numpy as np
from PIL import Image

from flexrel_jax.distributed.environment import give_back_freed_memory
from flexrel_jax.inference.captions import Caption
from flexrel_jax.inference.region_inputs import as_points, as_regions
from flexrel_jax.inference.regions import PixelRegion
from flexrel_jax.input_pipeline.formats.images import decode_reduced

MAX_UPLOAD_BYTES = 30_000_000
MAX_PIXELS = 64_000_000
_IMAGES_KEPT = 64
_KEPT_SIDE = 1600


@dataclasses.dataclass
class Upload:
    """One image. Every box and point in the API is in pixels of its full size."""

    image: Image.Image  # reduced, to bound memory
    size: tuple[int, int]  # as uploaded
    file_bytes: int
    sha256: str
    description: str = ""  # written for the first question, and kept for the next

    @property
    def name(self) -> str:
        return self.sha256[:32]

    @property
    def _scale(self) -> np.ndarray:
        """The factors that take x0, y0, x1, y1 from the uploaded image to the reduced one."""
        return np.tile(np.divide(self.image.size, self.size), 2)

    def regions(self, given: Any) -> list[PixelRegion]:
        """Checks a request's boxes or mask, and moves them onto the reduced image."""
        checked, _ = as_regions(given, self.size)
        return [region._replace(box=region.box * self._scale) for region in checked]

    def point(self, given: Any) -> np.ndarray:
        return np.minimum(as_points(given, self.size) * self._scale[:2], self.image.size)

    def as_json(self, captions: list[Caption]) -> dict[str, Any]:
        """Makes the reply for captions of the reduced image, with their boxes back in the uploaded image's pixels."""
        entries = []
        for caption in captions:
            box = (caption.box / self._scale).round(2).tolist()
            entries.append(caption.to_dict() | {"box": box})
        return {"captions": entries}


class Uploads:
    """Keeps the most recent images. Threads may share it."""

    def __init__(self) -> None:
        self._by_name: cachetools.LRUCache[str, Upload] = cachetools.LRUCache(_IMAGES_KEPT)
        self._lock = threading.Lock()
        self._decoding = threading.Lock()  # a large image takes hundreds of megabytes until it is reduced

    def add(self, content: bytes) -> Upload:
        with self._decoding:
            image, size = decode_reduced(content, "The upload", _KEPT_SIDE, MAX_PIXELS)
            upload = Upload(image.copy(), size, len(content), hashlib.sha256(content).hexdigest())  # without its file
            if size != image.size:
                give_back_freed_memory()
        with self._lock:
            return self._by_name.setdefault(upload.name, upload)

    def get(self, name: str) -> Upload | None:
        with self._lock:
            return self._by_name.get(name)
