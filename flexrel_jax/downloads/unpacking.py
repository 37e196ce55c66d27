"""Unpacks a zip archive without leaving its folder, filling the disk or replacing a file."""

import logging
import pathlib
import shutil
import stat
import zipfile
import zlib

import humanize
from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError, shortened
from flexrel_jax.input_pipeline.support.files import replacing, writing
from flexrel_jax.input_pipeline.support.progress import progress

logger = logging.getLogger(__name__)

_MOST_GROWTH = 100  # times the archive's size. JSON grows about tenfold, and JPEG not at all
_ALWAYS_ALLOWED_BYTES = 10**8


class DamagedFile(InputError):
    """A download is not what it should be, so fetching it again may help."""


def unpack(archive: pathlib.Path, folder: pathlib.Path, must_hold: str) -> None:
    """Writes those of an archive's files that the folder lacks. Each is checked against its CRC as it is read.

    Args:
        archive: The zip file.
        folder: Where its files go.
        must_hold: A file or folder that the right archive has.
    """
    try:
        with zipfile.ZipFile(archive) as opened:
            members = {_destination(member, folder): member for member in opened.infolist() if not member.is_dir()}
            if not any(path.is_relative_to(folder / must_hold) for path in members):
                raise DamagedFile(f"it holds no {must_hold}")
            missing = _missing(members)
            _check_size(sum(member.file_size for member in missing.values()), archive, folder)
            for path, member in progress(missing.items(), f"Unpacking {archive.name}", "files"):
                _extract(opened, member, path)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:  # the last is for an encrypted file
        raise DamagedFile(f"it is not a whole zip archive ({error})") from error


def require_room(folder: pathlib.Path, needed: int, purpose: str) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed:
        sizes = f"takes {humanize.naturalsize(needed)}, and the disk has {humanize.naturalsize(free)} left"
        raise InputError(f"{folder}: {purpose} {sizes}. Make room, and run the same command to carry on.")


def _destination(member: zipfile.ZipInfo, folder: pathlib.Path) -> pathlib.Path:
    name = pathlib.PureWindowsPath(member.filename)  # which takes either kind of slash, and knows of drives
    if name.anchor or ".." in name.parts or stat.S_ISLNK(member.external_attr >> 16):
        raise DamagedFile(f"its entry {shortened(member.filename)!r} is a link, or points outside the folder")
    return folder.joinpath(*name.parts)


def _missing(members: dict[pathlib.Path, zipfile.ZipInfo]) -> dict[pathlib.Path, zipfile.ZipInfo]:
    missing = {path: member for path, member in members.items() if not path.exists()}
    changed = [path for path in members.keys() - missing if path.stat().st_size != members[path].file_size]
    if changed:
        logger.warning("Kept %d of your files that differ from the archive's, such as %s", len(changed), min(changed))
    return missing


def _check_size(unpacked: int, archive: pathlib.Path, folder: pathlib.Path) -> None:
    if unpacked > max(_ALWAYS_ALLOWED_BYTES, _MOST_GROWTH * archive.stat().st_size):
        raise DamagedFile(f"it would unpack to {humanize.naturalsize(unpacked)}, over {_MOST_GROWTH} times its size")
    require_room(folder, unpacked, f"unpacking {archive.name}")


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: pathlib.Path) -> None:
    with (
        replacing(epath.Path(path)) as partial,
        archive.open(member) as source,
        writing(path),
        pathlib.Path(partial).open("wb") as target,
    ):
        shutil.copyfileobj(source, target)
