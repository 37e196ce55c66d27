"""An index of images for exact search. Updates only add whole files to it, so a kill loses at most the last few."""

import functools
import io
import json
import time
import zipfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from flexrel_jax.api import Model
from flexrel_jax.input_pipeline.formats.image_lists import readable_images
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_versioned_json, write_atomically, write_json
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import in_batches

FORMAT_VERSION = 1
_IMAGES_AT_ONCE = 16
_SECONDS_BETWEEN_WRITES = 10

Stamp = list[float]  # a file's size and time of change


class Match(NamedTuple):
    image: str
    score: float
    relational: float
    appearance: float | None


def mix(relational: np.ndarray, appearance: np.ndarray, weight: float) -> np.ndarray:
    """A weight of 0 is relational alone, 1 is appearance alone, and below 0 prefers a different look."""
    return (1 - abs(weight)) * relational + weight * appearance


def _stamp(path: str) -> Stamp | None:
    try:
        stat = epath.Path(path).stat()
    except OSError:
        return None
    return [stat.length, stat.mtime]


class SearchIndex:
    def __init__(self, folder: epath.Path, fingerprint: str, create: bool = False) -> None:
        self._folder, marker = folder, folder / "index.json"
        if create and not marker.exists():
            write_json(marker, {"format_version": FORMAT_VERSION, "model": fingerprint})
        if not marker.exists():
            raise InputError(f"{folder}: is not an index. Make one with `flexrel index`.")
        if (maker := read_versioned_json(marker, FORMAT_VERSION)["model"]) != fingerprint:
            raise InputError(f"{folder}: was made by another model ({maker}, not {fingerprint}). Make a new index.")
        self._read()

    def _read(self) -> None:
        """A later part replaces an earlier one's entry for an image, or removes it."""
        self._parts, row = sorted(self._folder.glob("part-*.npz")), 0
        entries: dict[str, tuple[int, Stamp]] = {}
        for content in self._arrays("images"):
            listing = json.loads(content.tobytes())
            for path in listing["removed"]:
                entries.pop(path, None)
            entries |= {path: (row + offset, stamp) for offset, (path, stamp) in enumerate(listing["added"])}
            row += len(listing["added"])
        self.images = list(entries)
        self._rows = np.array([row for row, _ in entries.values()], np.int64)
        self._stamps = {path: stamp for path, (_, stamp) in entries.items()}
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
        listing = np.frombuffer(json.dumps({"added": added, "removed": removed}).encode(), np.uint8)
        np.savez(file := io.BytesIO(), images=listing, relational=relational, appearance=appearance.astype(np.float16))
        number = int(self._parts[-1].stem.split("-")[1]) + 1 if self._parts else 0
        self._parts.append(self._folder / f"part-{number:08d}-{time.time_ns()}.npz")
        write_atomically(self._parts[-1], file.getvalue())

    def update(self, model: Model, paths: Sequence[str], skips: SkipReport, prune: bool = False) -> tuple[int, int]:
        """Embeds the images that are new or changed. Returns their number, and how many entries were pruned."""
        stamps = {path: _stamp(path) for path in paths}
        new = [path for path, stamp in stamps.items() if stamp is None or self._stamps.get(path) != stamp]
        gone = [path for path in self.images if prune and _stamp(path) is None]
        waiting: list[tuple[str, np.ndarray, np.ndarray]] = []
        written_at, count = time.monotonic(), 0

        def write() -> None:
            added = [(path, stamps[path]) for path, _, _ in waiting]
            self.add_part(added, np.array([own[1] for own in waiting]), np.array([own[2] for own in waiting]), gone)

        for batch in in_batches(readable_images(new, skips, "Indexing"), _IMAGES_AT_ONCE):
            images, count = [image for _, image in batch], count + len(batch)
            waiting += zip(
                [path for path, _ in batch], model.embed(images), model.embed_appearance(images), strict=True
            )
            if time.monotonic() - written_at > _SECONDS_BETWEEN_WRITES:
                write()
                waiting, written_at = [], time.monotonic()
        if waiting or gone:
            write()
        self._read()
        return count, len(gone)

    def search(
        self,
        relational: Float[np.ndarray, " size"],
        appearance: Float[np.ndarray, " features"] | None = None,
        weight: float = 0.0,
        top: int = 10,
        exclude: str = "",
    ) -> list[Match]:
        """Exact. Appearance vectors are read only when they have a weight."""
        if not self.images:
            raise InputError(f"{self._folder}: the index is empty.")
        scores = logic = (self._vectors("relational") @ relational.astype(np.float32))[self._rows]
        looks = None
        if weight and appearance is not None:
            looks = (self._vectors("appearance") @ appearance.astype(np.float32))[self._rows]
            scores = mix(logic, looks, weight)
        best = np.argpartition(-scores, min(top, len(scores) - 1))[: top + 1]
        return [
            Match(self.images[i], float(scores[i]), float(logic[i]), None if looks is None else float(looks[i]))
            for i in best[np.lexsort((best, -scores[best]))]
            if self.images[i] != exclude
        ][:top]
