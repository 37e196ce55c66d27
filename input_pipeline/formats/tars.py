"""Files inside WebDataset tars, which are named `shard.tar::member.jpg`."""

import contextlib
import functools
import tarfile
from collections.abc import Iterator

from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError

SEPARATOR = "::"
_INDEXED_TARS = 64


class DamagedTar(InputError):
    pass


def members(path: epath.Path) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    """The whole files, in order; then DamagedTar if the archive ends early. Nothing is ever extracted to disk."""
    size = path.stat().length
    try:
        with path.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                if member.offset_data + member.size > size:
                    raise tarfile.ReadError(f"it ends inside {member.name}")
                if member.isfile():
                    yield member, archive
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes a cut header for the end
                raise tarfile.ReadError("it has no end mark")
    except tarfile.TarError as error:
        raise DamagedTar(f"{path}: is cut short, compressed or not a tar: {error}") from error


@functools.lru_cache(_INDEXED_TARS)
def _index(path: str) -> dict[str, tuple[int, int]]:
    places = {}
    with contextlib.suppress(DamagedTar):  # the members before the damage are still good
        for member, _ in members(epath.Path(path)):
            places[member.name] = (member.offset_data, member.size)
    return places


def is_member(name: str) -> bool:
    return f".tar{SEPARATOR}" in name


def read_member(name: str) -> bytes:
    path, _, member = name.partition(SEPARATOR)
    if member not in _index(path):
        raise FileNotFoundError(2, "No such file in the tar")
    offset, size = _index(path)[member]
    with epath.Path(path).open("rb") as file:
        file.seek(offset)
        return file.read(size)
