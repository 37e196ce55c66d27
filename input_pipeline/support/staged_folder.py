"""A folder that grows file by file, such as a log's, for storage in which a file can only be replaced whole."""

import pathlib
import tempfile
import time

from etils import epath

from flexrel_jax.input_pipeline.support.files import is_remote, write_atomically

_SECONDS_BETWEEN_UPLOADS = 10  # a bucket takes one write a second to any one object


class StagedFolder:
    """Gives a `local` folder to write in: the folder itself if it is on a disk, or else a temporary stand-in."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        self._stand_in = tempfile.TemporaryDirectory(prefix="flexrel-") if is_remote(folder) else None
        self.local = epath.Path(self._stand_in.name) if self._stand_in else folder
        self._uploaded_sizes: dict[pathlib.Path, int] = {}
        self._uploaded_at = time.monotonic()

    def upload(self) -> None:
        """Copies the stand-in's files that are new, or have grown, to the folder."""
        if not self._stand_in:
            return
        for path in sorted(pathlib.Path(self.local).rglob("*")):
            if path.is_file() and path.stat().st_size != self._uploaded_sizes.get(path):
                content = path.read_bytes()
                write_atomically(self._folder / path.relative_to(self.local).as_posix(), content)
                self._uploaded_sizes[path] = len(content)
        self._uploaded_at = time.monotonic()

    def upload_if_due(self) -> None:
        if time.monotonic() - self._uploaded_at > _SECONDS_BETWEEN_UPLOADS:
            self.upload()

    def close(self) -> None:
        """Uploads the rest, and deletes the stand-in."""
        if self._stand_in:
            with self._stand_in:
                self.upload()
