"""Finds the images of an export, which each labelling tool puts in a place of its own."""

import posixpath
from collections.abc import Sequence

from etils import epath

from flexrel_jax.input_pipeline.frame_check import spread
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.support.buckets import KnownFiles
from flexrel_jax.input_pipeline.support.files import existing_folder, resolve_image

_NAMES_TRIED = 20
_VALIDATION = ("val", "valid", "validation")


def split_names(split: str) -> tuple[str, ...]:
    """Lists the names that a split's folder may have."""
    return tuple(dict.fromkeys((split, *_VALIDATION))) if split in _VALIDATION else (split,)


class ImageFinder:
    """Looks in those of some folders that are seen to hold some of the images."""

    def __init__(self, folders: Sequence[epath.Path], names: Sequence[str]) -> None:
        self._files = KnownFiles()
        tried = spread(names, _NAMES_TRIED)
        self._by_last_part = False
        self._folders = self._holding_any(folders, tried)
        if not self._folders:  # Label Studio lists the path on its own server, and LVIS an address
            self._by_last_part = True
            self._folders = self._holding_any(folders, tried)
        if not self._folders:
            self._by_last_part = False
            self._folders = list(folders[:1])  # so that the message about a missing image names a sensible path

    @classmethod
    def of(cls, config: SourceConfig, usual_folders: Sequence[epath.Path], names: Sequence[str]) -> "ImageFinder":
        """Looks in the config's image folder if it names one."""
        return cls([existing_folder(config.images, "image folder")] if config.images else usual_folders, names)

    def find(self, name: str) -> str:
        paths = [self._path(name, folder) for folder in self._folders]
        return paths[0] if len(paths) == 1 else next((path for path in paths if path in self._files), paths[0])

    def _holding_any(self, folders: Sequence[epath.Path], names: Sequence[str]) -> list[epath.Path]:
        distinct = dict.fromkeys(folders)
        return [folder for folder in distinct if any(self._path(name, folder) in self._files for name in names)]

    def _path(self, name: str, folder: epath.Path) -> str:
        return resolve_image(posixpath.basename(name.replace("\\", "/")) if self._by_last_part else name, folder)
