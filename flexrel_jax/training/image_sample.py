"""Hashes of a sample of a run's images, by which a resume notices other images under the same captions.

A source's fingerprint covers only its annotations, since reading every image of a large dataset would take hours.
"""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from etils import epath
from typing_extensions import TypedDict

from flexrel_jax.input_pipeline.formats.images import UnreadableImage, read_image_file
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import in_layout, read_versioned_json, write_json
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.streams import map_ahead

FORMAT_VERSION = 1
_IMAGES_PER_SOURCE = 128
_HASH_LENGTH = 16  # hexadecimal digits
_READ_AHEAD = 16

_Hashes = dict[int, str]  # by the image's position in its source


class _Stored(TypedDict):
    sources: dict[str, _Hashes]


class ImageSample(NamedTuple):
    """Evenly spread images of each training source. An unreadable image has no hash: training counts it as skipped."""

    sources: Mapping[str, Source]
    hashes: dict[str, _Hashes]

    @classmethod
    def of(cls, sources: Mapping[str, Source]) -> "ImageSample":
        return cls(sources, {name: _hash_sample(source) for name, source in sources.items()})

    def write(self, path: epath.Path) -> None:
        write_json(path, {"format_version": FORMAT_VERSION, "sources": self.hashes}, indent=None)

    def check_against(self, path: epath.Path) -> None:
        """Refuses images that differ from those of a stored sample. A run of release 0.1.0 stored none."""
        if not path.exists():
            return
        content = read_versioned_json(path, FORMAT_VERSION)
        stored = in_layout(content, path, _Stored, "the layout of a run's image hashes")["sources"]
        for name, now in self.hashes.items():
            before = stored.get(name, {})
            compared = sorted(before.keys() & now.keys())
            changed = [position for position in compared if before[position] != now[position]]
            if changed:
                example = self.sources[name][changed[0]].image_name
                raise InputError(
                    f"{path.parent}: cannot resume, as data.train.{name} has other images under the same captions: "
                    f"{len(changed)} of the {len(compared)} compared differ, such as {example}.\n"
                    f"Use a new --workdir. If you changed the images on purpose, delete {path}"
                )


def _hash_sample(source: Source) -> _Hashes:
    def hash_image(position: int) -> str | None:
        try:
            content = read_image_file(source[position].image)
        except UnreadableImage:
            return None
        return hashlib.sha256(content).hexdigest()[:_HASH_LENGTH]

    count = min(len(source), _IMAGES_PER_SOURCE)
    positions = np.linspace(0, len(source) - 1, count).round().astype(int).tolist()
    digests = progress(map_ahead(hash_image, positions, _READ_AHEAD), "Hashing a sample", "images", count)
    return {position: digest for position, digest in zip(positions, digests, strict=True) if digest}
