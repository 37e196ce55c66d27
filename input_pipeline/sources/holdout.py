"""Holds out a share of a source's images by a hash of their ids, so that an image keeps its side as the data grows."""

import hashlib
from collections.abc import Iterator

from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import ImageName, Source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.progress import progress


def is_held_out(image_id: str, share: float) -> bool:
    digest = hashlib.sha256(image_id.encode(errors="replace")).digest()
    return int.from_bytes(digest[:8]) < share * 2**64


class Part(Source):
    """The images of a source that are held out, or else the rest."""

    def __init__(self, source: Source, share: float, held_out: bool, max_images: int) -> None:
        names = source.image_names() or (ImageName(record.image_id, b"") for record in source)
        numbered = enumerate(progress(names, "Holding out", "images", len(source)))
        chosen = [(index, name) for index, name in numbered if is_held_out(name.image_id, share) == held_out]
        if not chosen:
            outcome = "holds out" if held_out else "leaves"
            raise InputError(
                f"{source.name}: holdout={share:g} {outcome} none of its {len(source):,} images. "
                "Choose another share, or leave holdout out to train on them all with no evaluation."
            )
        self._source = source
        self._chosen = chosen[: max_images or None]
        self.name = f"{source.name}, {'the' if held_out else 'without the'} {share:.0%} held out"
        self.class_names = source.class_names
        self.styles = source.styles
        self.fingerprint = f"{source.fingerprint}-{'held-out' if held_out else 'kept'}-{share:g}"

    def __len__(self) -> int:
        return len(self._chosen)

    def __getitem__(self, index: int) -> Record:
        index_in_source, _ = self._chosen[index]
        return self._source[index_in_source]

    def fetch_soon(self, index: int) -> None:
        index_in_source, _ = self._chosen[index]
        self._source.fetch_soon(index_in_source)

    def image_names(self) -> Iterator[ImageName] | None:
        return None if self._source.image_names() is None else (name for _, name in self._chosen)
