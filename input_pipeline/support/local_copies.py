"""Copies of a bucket's files on this host's disk, so that a file of many records costs one download.

All processes of a host share them. When they outgrow their limit, those that were used longest ago are deleted.
"""

import contextlib
import functools
import hashlib
import math
import os
import pathlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import filelock
from etils import epath

from flexrel_jax.input_pipeline.support.bucket_errors import reaching_buckets
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import cache_root, is_remote, write_atomically, writing

T = TypeVar("T")

_LIMIT_VARIABLE = "FLEXREL_CACHE_GB"
_DEFAULT_GIGABYTES = 40  # a TPU host's disk has 100
_DOWNLOADS_AHEAD = 4
_TRIMMED_SHARE = 0.9  # of the limit; the rest is for what the processes of a host add between two trims


class LocalCopies:
    """Opens the files of one dataset. Those that are on a disk already are opened where they are."""

    def __init__(self) -> None:
        self._copy_of = functools.cache(_copy_of)
        self._coming: set[str] = set()
        self._downloader = ThreadPoolExecutor(_DOWNLOADS_AHEAD)

    def open(self, path: str, open_file: Callable[[pathlib.Path], T]) -> T:
        """Gives what `open_file` makes of the file, or of its copy. An open file outlives the copy's deletion."""
        if not is_remote(path):
            return open_file(pathlib.Path(path))
        while True:
            copy = self._fetch(path)
            try:
                return open_file(copy)
            except (FileNotFoundError, InputError):
                if copy.exists():  # or else another thread has just made room by deleting it
                    raise

    def fetch_soon(self, path: str) -> None:
        """Starts to download a file that will be opened shortly. If that fails, `open` tries again and says why."""
        if is_remote(path) and path not in self._coming:
            self._coming.add(path)
            download = self._downloader.submit(self._fetch, path)
            download.add_done_callback(lambda _: self._coming.discard(path))

    def _fetch(self, path: str) -> pathlib.Path:
        copy = self._copy_of(path)
        if not _mark_as_used(copy):
            # One lock serves many files, so that the locks do not pile up.
            with filelock.FileLock(copy.parent / ".locks" / copy.name[:3]):
                if not copy.exists():
                    with reaching_buckets():
                        content = epath.Path(path).read_bytes()
                    write_atomically(epath.Path(copy), content)
                    _room.add(copy, len(content))
        return copy


def _copy_of(path: str) -> pathlib.Path:
    """Names a file's copy by its size and time too, so that a file that was replaced is downloaded again."""
    with reaching_buckets():
        stat = epath.Path(path).stat()
    root = cache_root()
    if is_remote(root):
        raise InputError(f"FLEXREL_CACHE is {root}, and copies of a bucket's files need a folder on this host's disk.")
    folder = pathlib.Path(root) / "bucket_files"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder / hashlib.sha256(ascii((path, stat.length, stat.mtime)).encode()).hexdigest()[:32]


def _mark_as_used(copy: pathlib.Path) -> bool:
    """Moves a copy to the back of the queue for deletion. Returns False if it is not there."""
    try:
        os.utime(copy)
    except FileNotFoundError:
        return False
    return True


class _Room:
    """Keeps the copies within the limit. It lists them only when this process has added a hundredth of the limit."""

    def __init__(self) -> None:
        self._added = math.inf
        self._lock = threading.Lock()

    def add(self, copy: pathlib.Path, size: int) -> None:
        limit = _limit_in_bytes()
        with self._lock:
            self._added += size
            if self._added > limit / 100:
                _trim_beside(copy, most_bytes=_TRIMMED_SHARE * limit - size)
                self._added = 0


_room = _Room()


def _trim_beside(new_copy: pathlib.Path, most_bytes: float) -> None:
    """Deletes the other copies that were used longest ago, until the rest of them take at most so many bytes."""
    stats = {}
    for path in new_copy.parent.iterdir():
        with contextlib.suppress(FileNotFoundError):  # another process is trimming too
            if path != new_copy and not path.name.startswith("."):
                stats[path] = path.stat()
    total = sum(stat.st_size for stat in stats.values())
    for path in sorted(stats, key=lambda path: stats[path].st_mtime_ns):
        if total <= most_bytes:
            break
        path.unlink(missing_ok=True)
        total -= stats[path].st_size


def _limit_in_bytes() -> float:
    text = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_GIGABYTES
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text) * 1e9
    raise InputError(f"{_LIMIT_VARIABLE} must be a number of gigabytes above 0, not '{text}'.")
