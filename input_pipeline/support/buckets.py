"""What a bucket needs that a disk does not: there every question is a request, and takes tens of milliseconds."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from etils import epath

from flexrel_jax.input_pipeline.support.files import PathLike, is_address, is_file, is_remote
from flexrel_jax.input_pipeline.support.streams import map_ahead

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AT_ONCE = 32


def map_reads(read: Callable[[T], R], items: Iterable[T], place: PathLike) -> Iterator[R]:
    """Maps a function that reads files at `place`, in order. In a bucket, many of them are read at once."""
    if is_remote(place):
        return map_ahead(read, items, ahead=2 * _REQUESTS_AT_ONCE, threads=_REQUESTS_AT_ONCE)
    return map(read, items)


def subfolder_names(folder: epath.Path) -> set[str]:
    """Names the folders in a folder, which in a bucket takes one listing."""
    if not is_remote(folder):
        return {entry.name for entry in os.scandir(folder) if entry.is_dir()}
    _, names, _ = next(folder.walk(), (folder, [], []))
    return set(names)


class KnownFiles:
    """Tells which of many files are there. A bucket's folder is listed once, in place of a request for each file."""

    def __init__(self) -> None:
        self._names_in = functools.cache(_file_names)

    def __contains__(self, path: PathLike) -> bool:
        if not is_remote(path) or is_address(path):
            return is_file(path)
        folder, _, name = os.fspath(path).rpartition("/")
        return name in self._names_in(folder)


def _file_names(folder: str) -> frozenset[str]:
    try:
        return frozenset(path.name for path in epath.Path(folder).iterdir())
    except FileNotFoundError:
        return frozenset()
