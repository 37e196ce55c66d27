"""A dataset's folder as it is filled, part by part. The files that are there are all the state it has."""

import hashlib
import json
import logging
import pathlib

import filelock

from flexrel_jax.downloads.catalogue import Part
from flexrel_jax.downloads.transfer import fetch, published_size
from flexrel_jax.downloads.unpacking import DamagedFile, require_room, unpack
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, is_remote, writing

logger = logging.getLogger(__name__)


class DatasetFolder:
    """Downloads parts into a local folder. An archive waits in `downloads/` until all of it has been unpacked."""

    def __init__(self, folder: str, mirror: str = "") -> None:
        """A `mirror` is the address of a folder that has each part's file under its published name."""
        if is_remote(folder):
            raise InputError(f"{folder}: download to a local folder. `flexrel prepare` then writes to a bucket.")
        if mirror and not mirror.lower().startswith(("http://", "https://")):
            raise InputError(f"--mirror {mirror}: expected an http(s) address. Files at hand go in {folder}/downloads.")
        self.path = pathlib.Path(as_path(folder))
        self._downloads = self.path / "downloads"
        self._mirror = mirror.rstrip("/")

    def url(self, part: Part) -> str:
        return f"{self._mirror}/{part.file_name}" if self._mirror else part.url

    def has(self, part: Part) -> bool:
        given = self.path / part.gives
        is_there = any(given.iterdir()) if given.is_dir() else given.exists()
        is_unfinished = any(self._downloads.glob(f"{part.file_name}*"))  # partial, refused or half unpacked
        return is_there and not is_unfinished

    def size(self, part: Part) -> int:
        """A part's size in bytes, or 0 if it is not known. Only the server knows some, and a mirror's."""
        return part.size if part.size and not self._mirror else published_size(self.url(part))

    def add(self, part: Part) -> None:
        """Fetches, checks and unpacks a part, as far as that has not been done."""
        file = self._downloads / part.file_name
        with writing(self.path):
            self._downloads.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self._downloads / "lock", blocking=False):
                if not file.exists():
                    self._fetch(part, file)
                self._check_hash(part, file)
                self._install(part, file)
        except filelock.Timeout as error:
            raise InputError(f"{self.path}: another `flexrel download` is writing there.") from error
        except DamagedFile as error:
            aside = file.replace(file.with_name(f"{file.name}.refused"))
            raise InputError(
                f"{self.url(part)}: {error}. It was set aside as {aside}. Run the same command to fetch it again."
            ) from error

    def _fetch(self, part: Part, file: pathlib.Path) -> None:
        received = sum(partial.stat().st_size for partial in self._downloads.glob(f"{file.name}.partial"))
        require_room(self.path, self.size(part) - received, f"the rest of {file.name}")
        logger.info("Downloading %s", self.url(part))
        fetch(self.url(part), file)

    def _check_hash(self, part: Part, file: pathlib.Path) -> None:
        """Refuses a file whose checksum is wrong. A mirror may hold an excerpt on purpose, so that only warns."""
        if not part.sha256:
            return
        logger.info("Checking %s", file.name)
        with file.open("rb") as opened:
            if hashlib.file_digest(opened, "sha256").hexdigest() == part.sha256:
                return
        if not self._mirror:
            raise DamagedFile("its SHA-256 is not that of the published file")
        logger.warning("Warning: the mirror's %s is not the published file, as its SHA-256 differs.", file.name)

    def _install(self, part: Part, file: pathlib.Path) -> None:
        if file.suffix == ".zip":
            unpack(file, self.path, part.gives)
        elif not (self.path / part.gives).exists():
            _check_json(file)
            file.replace(self.path / part.gives)
        for left_over in self._downloads.glob(f"{file.name}*"):
            left_over.unlink()


def _check_json(file: pathlib.Path) -> None:
    try:
        json.loads(file.read_bytes())
    except ValueError as error:
        raise DamagedFile("it is not JSON") from error
