"""An index of images and regions for exact search. Updates only add whole files, so a kill loses just the last few."""

import contextlib
import functools
import hashlib
import io
import json
import logging
import time
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from flexrel_jax.inference.indexing import Box, Embedded, ImageEmbedder, ToEmbed, box_of, embed_all, whole_images
from flexrel_jax.input_pipeline.formats import tars
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import (
    is_address,
    read_marker,
    read_versioned_json,
    write_atomically,
    write_json,
)
from flexrel_jax.input_pipeline.support.skips import SkipReport

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2  # adds regions; an index of whole images stays at 1
_PARTS = "part-*.npz"
_SECONDS_BETWEEN_WRITES = 10

Stamp = list[float]  # a file's size and time of change


class Match(NamedTuple):
    """One result of a search. `score` is the mix of the two similarities."""

    image: str
    score: float
    relational: float
    appearance: float | None  # None when it had no weight
    box: Box | None = None  # None is the whole image


class _File(NamedTuple):
    """What the index holds of one image file."""

    stamp: Stamp | None
    rows: dict[Box | None, int]  # each entry's place among the vectors of all parts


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
        self._marker = marker = folder / "index.json"
        if not (create or marker.exists()):
            raise InputError(f"{folder}: is not an index, as it has no {marker.name}. Make one with `flexrel index`.")
        settings = {"format_version": 1, "model": fingerprint}
        maker = read_marker(marker, FORMAT_VERSION, settings, outputs=_PARTS).get("model")
        if maker != fingerprint:
            raise InputError(f"{folder}: was made by another model ({maker}, not {fingerprint}). Make a new index.")
        self._read()

    def _read(self) -> None:
        """Reads which images the parts hold. A later part replaces an earlier one's entry, or removes it."""
        self._parts = sorted(self._folder.glob(_PARTS))
        self._files: dict[str, _File] = {}
        row = 0
        for content in self._arrays("images"):
            listing = json.loads(content.tobytes())
            for path in listing["removed"]:
                self._files.pop(path, None)
            boxes = listing.get("boxes") or [None] * len(listing["added"])
            for (path, stamp), box in zip(listing["added"], boxes, strict=True):
                if path not in self._files or self._files[path].stamp != stamp:
                    self._files[path] = _File(stamp, {})
                self._files[path].rows[box and tuple(box)] = row
                row += 1
        self.images = list(self._files)
        self.entries = [(path, box) for path, file in self._files.items() for box in file.rows]
        self._rows = np.array([self._files[path].rows[box] for path, box in self.entries], np.int64)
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
        boxes: Sequence[Box | None] = (),
    ) -> None:
        """Writes one more file of the index. It is searched only after `update`, or once the index is opened again."""
        contents: dict[str, object] = {"added": added, "removed": removed}
        if any(boxes):
            contents["boxes"] = boxes
            # Release 0.1.0 would take a region for its whole image, so it must refuse this index.
            write_json(self._marker, read_versioned_json(self._marker, FORMAT_VERSION) | {"format_version": 2})
        listing = np.frombuffer(json.dumps(contents).encode(), np.uint8)
        file = io.BytesIO()
        np.savez(file, images=listing, relational=relational, appearance=appearance.astype(np.float16))
        number = int(self._parts[-1].stem.split("-")[1]) + 1 if self._parts else 0
        path = self._folder / f"part-{number:08d}-{time.time_ns()}.npz"
        write_atomically(path, file.getvalue())
        self._parts.append(path)

    def update(
        self, model: ImageEmbedder, paths: Sequence[str], skips: SkipReport, prune: bool = False
    ) -> tuple[int, int]:
        """Like `add`, for whole images. It opens only those that are new or changed."""
        return self.add(model, whole_images([path for path in paths if None not in self.held(path)], skips), prune)

    def held(self, path: str) -> set[Box | None]:
        """The boxes that the index has of a file as it is now. None is the whole image."""
        file = self._files.get(path)
        return set(file.rows) if file and file.stamp and file.stamp == _stamp(path) else set()

    def add(self, model: ImageEmbedder, items: Iterable[ToEmbed], prune: bool = False) -> tuple[int, int]:
        """Embeds the images and regions that are new or changed. Returns their number, and that of pruned files."""
        gone = [path for path in self.images if _stamp(path) is None]
        if not prune:
            _warn_of_missing(gone, f"the index's {len(self.images):,} images")
            gone = []

        count = 0
        waiting: list[Embedded] = []
        written_at = time.monotonic()
        for entries in embed_all(model, self._without_what_is_held(items)):
            waiting += entries
            count += len(entries)
            if time.monotonic() - written_at > _SECONDS_BETWEEN_WRITES:
                self._write(waiting, gone)
                waiting = []
                written_at = time.monotonic()
        if waiting or gone:
            self._write(waiting, gone)
        self._read()
        return count, len(gone)

    def _without_what_is_held(self, items: Iterable[ToEmbed]) -> Iterator[ToEmbed]:
        for item in items:
            held = self.held(item.path)
            if new := [region for region in item.regions if box_of(region) not in held]:
                yield item._replace(regions=new)

    def _write(self, entries: Sequence[Embedded], removed: Sequence[str]) -> None:
        stamp_of = functools.cache(_stamp)
        self.add_part(
            added=[(entry.path, stamp_of(entry.path)) for entry in entries],
            relational=np.array([entry.relational for entry in entries]),
            appearance=np.array([entry.appearance for entry in entries]),
            removed=removed,
            boxes=[entry.box for entry in entries],
        )

    def search(
        self,
        relational: Float[np.ndarray, " size"],
        appearance: Float[np.ndarray, " features"] | None = None,
        weight: float = 0.0,
        top: int = 10,
        exclude: str = "",
    ) -> list[Match]:
        """Finds the images and regions that are most like a query, best first, by comparing it with every one.

        Matches whose files are gone are still given, with a warning: their disk may only be unplugged.

        Args:
            relational: The query's relational embedding.
            appearance: Its appearance embedding, if it is an image.
            weight: How much appearance counts, as in `mix`. At 0, those vectors are not even read.
            top: The number of matches wanted.
            exclude: A path to leave out with all its regions, such as the query's own.
        """
        if not self.images:
            raise InputError(f"{self._folder}: the index is empty.")
        logic = self._similarities("relational", relational)
        looks = self._similarities("appearance", appearance) if weight and appearance is not None else None
        scores = logic if looks is None else mix(logic, looks, weight)

        matches = []
        excluded = len(self._files[exclude].rows) if exclude in self._files else 0
        for index in _highest(scores, top + excluded):
            path, box = self.entries[index]
            if path != exclude:
                look = None if looks is None else float(looks[index])
                matches.append(Match(path, float(scores[index]), float(logic[index]), look, box))
        matches = matches[:top]
        missing = [match.image for match in matches if _stamp(match.image) is None]
        _warn_of_missing(missing, f"the {len(matches):,} matches")
        return matches

    def path_of(self, size: int, sha256: str) -> str:
        """Finds an indexed file by its content, or gives an empty path. It reads only files of that size."""
        for path, file in self._files.items():
            if tars.is_member(path) or not file.stamp or file.stamp[0] != size:
                continue
            with contextlib.suppress(OSError):
                if hashlib.sha256(epath.Path(path).read_bytes()).hexdigest() == sha256:
                    return path
        return ""

    def _similarities(self, kind: str, query: Float[np.ndarray, " size"]) -> Float[np.ndarray, " images"]:
        return (self._vectors(kind) @ query.astype(np.float32))[self._rows]


def _highest(scores: Float[np.ndarray, " images"], count: int) -> np.ndarray:
    """Gives the indices of the `count` highest scores in order, without sorting the rest."""
    best = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
    return best[np.lexsort((best, -scores[best]))]
