"""Files inside WebDataset tars, which are named `shard.tar::member.jpg`."""

import contextlib
import errno
import tarfile
import threading
from collections.abc import Iterator
from typing import NamedTuple

import cachetools
import numpy as np
from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError

SEPARATOR = "::"


class DamagedTar(InputError):
    """The archive is cut short, is compressed, or is no tar."""


class _Extent(NamedTuple):
    """Where a member's content lies in its tar, in bytes."""

    offset: int
    size: int


def members(path: epath.Path) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    """Yields each whole file of a tar, with the open archive to read it from. Nothing is ever extracted to disk.

    If the archive ends early, `DamagedTar` is raised after the files that come before the damage.
    """
    tar_size = path.stat().length
    try:
        with path.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                if member.offset_data + member.size > tar_size:
                    raise tarfile.ReadError(f"it ends inside {member.name}")
                if member.isfile():
                    yield member, archive
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes a cut header for the end
                raise tarfile.ReadError("it has no end mark")
    except tarfile.TarError as error:
        raise DamagedTar(f"{path}: is cut short, compressed or not a tar: {error}") from error


class _Index:
    """Where each member of a tar lies. Names are kept as 64-bit hashes, so that 11M members take 260 MB."""

    def __init__(self, path: str) -> None:
        extents = {}
        with contextlib.suppress(DamagedTar):  # the members before the damage are still good
            for member, _ in members(epath.Path(path)):
                extents[hash(member.name)] = _Extent(member.offset_data, member.size)
        self._hashes = np.array(sorted(extents), np.int64)
        self._extents = np.array([extents[name_hash] for name_hash in sorted(extents)], np.int64)

    def find(self, name: str) -> _Extent | None:
        place = np.searchsorted(self._hashes, hash(name))
        if place == len(self._hashes) or self._hashes[place] != hash(name):
            return None
        return _Extent(*self._extents[place].tolist())


@cachetools.cached({}, condition=threading.Condition())
def _index(path: str) -> _Index:
    """Scans a tar once, however many threads ask. Shuffled training needs every tar, so no index is dropped."""
    return _Index(path)


def is_member(name: str) -> bool:
    """Tells whether a name is that of a file inside a tar."""
    return f".tar{SEPARATOR}" in name


def file_on_disk(name: str) -> str:
    """Gives the tar that holds a member. Any other name is a file itself."""
    return name.partition(SEPARATOR)[0] if is_member(name) else name


def read_member(name: str) -> bytes:
    """Reads `shard.tar::member.jpg` with one seek, once the tar has been indexed."""
    path, _, member = name.partition(SEPARATOR)
    extent = _index(path).find(member)
    if extent is None:
        raise FileNotFoundError(errno.ENOENT, "No such file in the tar")
    with epath.Path(path).open("rb") as file:
        file.seek(extent.offset)
        return file.read(extent.size)
