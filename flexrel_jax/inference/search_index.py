"""An index of images for exact search. Updates only add whole files to it, so a kill loses at most the last few."""

import functools
import io
import json
import logging
import time
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from etils import epath
from jaxtyping import Float
from PIL import Image

from flexrel_jax.input_pipeline.formats import tars
from flexrel_jax.input_pipeline.formats.image_lists import readable_images
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import is_address, read_marker, write_atomically
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import in_batches

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_PARTS = "part-*.npz"
_IMAGES_AT_ONCE = 16
_SECONDS_BETWEEN_WRITES = 10

Stamp = list[float]  # a file's size and time of change


class ImageEmbedder(Protocol):
    """What the index needs of a model: two kinds of unit vector for each image."""

    def embed(self, images: list[Image.Image], /) -> Iterable[Float[np.ndarray, " size"]]: ...

    def embed_appearance(self, images: list[Image.Image], /) -> Iterable[Float[np.ndarray, " features"]]: ...


class Match(NamedTuple):
    """One result of a search. `score` is the mix of the two similarities."""

    image: str
    score: float
    relational: float
    appearance: float | None  # None when it had no weight


class _Entry(NamedTuple):
    row: int  # among the vectors of all parts, in order
    stamp: Stamp


class _Embedded(NamedTuple):
    """An image's vectors, on their way into a part."""

    path: str
    stamp: Stamp | None
    relational: np.ndarray
    appearance: np.ndarray


def mix(relational: np.ndarray, appearance: np.ndarray, weight: float) -> np.ndarray:
    """Combines the two similarities into one score.

    A weight of 0 is relational alone, 1 is appearance alone, and below 0 prefers a different look.
    """
    return (1 - abs(weight)) * relational + weight * appearance


def _stamp(path: str) -> Stamp | None:
    """Gives None for a file that is gone. A file inside a tar has the tar's stamp."""
    if is_address(path):
        return None
    try:
        stat = epath.Path(tars.file_on_disk(path)).stat()
    except (OSError, ValueError):
        return None
    return [stat.length, stat.mtime]


def _warn_of_missing(missing: Sequence[str], among: str) -> None:
    if missing:
        advice = "Run `flexrel index` on their new place, with --prune."
        logger.warning(f"{len(missing):,} of {among} were moved or deleted, such as {missing[0]}. {advice}")


class SearchIndex:
    """Opens the index in `folder`, which must have been made by the model with this `fingerprint`."""

    def __init__(self, folder: epath.Path, fingerprint: str, create: bool = False) -> None:
        self._folder = folder
        marker = folder / "index.json"
        if not (create or marker.exists()):
            raise InputError(f"{folder}: is not an index, as it has no {marker.name}. Make one with `flexrel index`.")
        maker = read_marker(marker, FORMAT_VERSION, {"model": fingerprint}, outputs=_PARTS).get("model")
        if maker != fingerprint:
            raise InputError(f"{folder}: was made by another model ({maker}, not {fingerprint}). Make a new index.")
        self._read()

    def _read(self) -> None:
        """Reads which images the parts hold. A later part replaces an earlier one's entry, or removes it."""
        self._parts = sorted(self._folder.glob(_PARTS))
        self._entries: dict[str, _Entry] = {}
        row = 0
        for content in self._arrays("images"):
            listing = json.loads(content.tobytes())
            for path in listing["removed"]:
                self._entries.pop(path, None)
            for path, stamp in listing["added"]:
                self._entries[path] = _Entry(row, stamp)
                row += 1
        self.images = list(self._entries)
        self._rows = np.array([entry.row for entry in self._entries.values()], np.int64)
        self._vectors = functools.cache(self._load_vectors)

    def _arrays(self, name: str) -> Iterator[np.ndarray]:
        for path in self._parts:
            try:
                with path.open("rb") as file:
                    yield np.lib.npyio.NpzFile(file, allow_pickle=False)[name]
            except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
                raise InputError(f"{path}: is damaged. Delete it, and run `flexrel index` again.") from error

    def _load_vectors(self, kind: str) -> Float[np.ndarray, "rows size"]:
        return np.concatenate([array for array in self._arrays(kind) if len(array)], dtype=np.float32)

    def add_part(
        self,
        added: Sequence[tuple[str, Stamp | None]],
        relational: np.ndarray,
        appearance: np.ndarray,
        removed: Sequence[str] = (),
    ) -> None:
        """Writes one more file of the index. It is searched only after `update`, or once the index is opened again."""
        listing = np.frombuffer(json.dumps({"added": added, "removed": removed}).encode(), np.uint8)
        file = io.BytesIO()
        np.savez(file, images=listing, relational=relational, appearance=appearance.astype(np.float16))
        number = int(self._parts[-1].stem.split("-")[1]) + 1 if self._parts else 0
        path = self._folder / f"part-{number:08d}-{time.time_ns()}.npz"
        write_atomically(path, file.getvalue())
        self._parts.append(path)

    def update(
        self, model: ImageEmbedder, paths: Sequence[str], skips: SkipReport, prune: bool = False
    ) -> tuple[int, int]:
        """Embeds the images that are new or changed. Returns their number, and how many entries were pruned."""
        stamps = {path: _stamp(path) for path in paths}
        changed = [path for path, stamp in stamps.items() if not self._is_current(path, stamp)]
        gone = [path for path in self.images if (stamps.get(path) or _stamp(path)) is None]
        if not prune:
            _warn_of_missing(gone, f"the index's {len(self.images):,} images")
            gone = []

        count = 0
        waiting: list[_Embedded] = []
        written_at = time.monotonic()
        for batch in in_batches(readable_images(changed, skips, "Indexing"), _IMAGES_AT_ONCE):
            images = [image for _, image in batch]
            embedded = zip(batch, model.embed(images), model.embed_appearance(images), strict=True)
            for (path, _), relational, appearance in embedded:
                waiting.append(_Embedded(path, stamps[path], relational, appearance))
            count += len(batch)
            if time.monotonic() - written_at > _SECONDS_BETWEEN_WRITES:
                self._write(waiting, gone)
                waiting = []
                written_at = time.monotonic()
        if waiting or gone:
            self._write(waiting, gone)
        self._read()
        return count, len(gone)

    def _is_current(self, path: str, stamp: Stamp | None) -> bool:
        return stamp is not None and path in self._entries and self._entries[path].stamp == stamp

    def _write(self, embedded: Sequence[_Embedded], removed: Sequence[str]) -> None:
        self.add_part(
            added=[(image.path, image.stamp) for image in embedded],
            relational=np.array([image.relational for image in embedded]),
            appearance=np.array([image.appearance for image in embedded]),
            removed=removed,
        )

    def search(
        self,
        relational: Float[np.ndarray, " size"],
        appearance: Float[np.ndarray, " features"] | None = None,
        weight: float = 0.0,
        top: int = 10,
        exclude: str = "",
    ) -> list[Match]:
        """Finds the images that are most like a query, best first, by comparing it with every one.

        Matches whose files are gone are still given, with a warning: their disk may only be unplugged.

        Args:
            relational: The query's relational embedding.
            appearance: Its appearance embedding, if it is an image.
            weight: How much appearance counts, as in `mix`. At 0, those vectors are not even read.
            top: The number of matches wanted.
            exclude: A path to leave out, such as the query's own.
        """
        if not self.images:
            raise InputError(f"{self._folder}: the index is empty.")
        logic = self._similarities("relational", relational)
        looks = self._similarities("appearance", appearance) if weight and appearance is not None else None
        scores = logic if looks is None else mix(logic, looks, weight)

        matches = []
        for index in _highest(scores, top + 1):  # one more, in case `exclude` is among them
            if self.images[index] != exclude:
                look = None if looks is None else float(looks[index])
                matches.append(Match(self.images[index], float(scores[index]), float(logic[index]), look))
        matches = matches[:top]
        missing = [match.image for match in matches if _stamp(match.image) is None]
        _warn_of_missing(missing, f"the {len(matches):,} matches")
        return matches

    def _similarities(self, kind: str, query: Float[np.ndarray, " size"]) -> Float[np.ndarray, " images"]:
        return (self._vectors(kind) @ query.astype(np.float32))[self._rows]


def _highest(scores: Float[np.ndarray, " images"], count: int) -> np.ndarray:
    """Gives the indices of the `count` highest scores in order, without sorting the rest."""
    best = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
    return best[np.lexsort((best, -scores[best]))]
