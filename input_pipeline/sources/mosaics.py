"""Tiles another source's images four at a time, so that one pass of the encoder serves four photographs.

A mosaic also teaches the model to look at its box, since the rest of the picture says nothing about it.
"""

import dataclasses
import io
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from PIL import Image

from flexrel_jax.input_pipeline.boxes import placed_in
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.sources.phrase_nouns import with_article
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport

SIZE = 512
_TILES = 4
_SMALLEST_TILE = 180  # pixels a side


def read_mosaics(
    config: SourceConfig,
    skips: SkipReport,
    *,
    of: str,
    labels_as_captions: bool = False,
    more_texts: str = "",
    leave_out: int = 0,
) -> Source:
    """Reads mosaics. The config's `max_images` counts mosaics, and its other fields go to the tiled source.

    Args:
        of: The kind of the source to tile.
        labels_as_captions: Also gives each labelled box the captions "dog" and "a dog".
        more_texts: A regions file of whole-image texts, each of which is added to the image with the same id.
        leave_out: How many of the first mosaics to pass over, such as those that an earlier run trained on.
    """
    photographs = open_source(dataclasses.replace(config, kind=of, max_images=0, options={}), skips)
    if more_texts:
        photographs = _WithMoreTexts(photographs, open_source(SourceConfig(kind="regions", path=more_texts), skips))
    return Mosaics(photographs, labels_as_captions, leave_out)


class _WithMoreTexts(Source):
    """A source whose images also have the texts that another source gives to the same ids."""

    def __init__(self, photographs: Source, texts: Source) -> None:
        self.name = photographs.name
        self.class_names = photographs.class_names
        self.styles = photographs.styles | texts.styles
        self.fingerprint = f"{photographs.fingerprint}+{texts.fingerprint}"
        self._photographs = photographs
        self._more = {record.image_id: record for record in texts}

    def __len__(self) -> int:
        return len(self._photographs)

    def __getitem__(self, index: int) -> Record:
        record = self._photographs[index]
        if more := self._more.get(record.image_id):
            return _with_regions_of(record, more)
        return record


class Mosaics(Source):
    """Each image of a source is in at most one mosaic, which is the same every time that it is read."""

    def __init__(self, photographs: Source, labels_as_captions: bool, leave_out: int = 0) -> None:
        self._order = np.random.default_rng(0).permutation(len(photographs))[leave_out * _TILES :]
        if len(self._order) < _TILES:
            raise InputError(f"{photographs.name}: a mosaic needs {_TILES} images, and there are {len(self._order)}.")
        self.name = f"mosaics of {photographs.name}"
        self.class_names = photographs.class_names
        self.styles = photographs.styles | {Style.CAPTION} if labels_as_captions else photographs.styles
        self.fingerprint = f"{photographs.fingerprint}-mosaics-{labels_as_captions:d}-{leave_out}"
        self._photographs = photographs
        self._labels_as_captions = labels_as_captions

    def __len__(self) -> int:
        return len(self._order) // _TILES

    def __getitem__(self, index: int) -> Record:
        records = [self._photographs[int(chosen)] for chosen in self._order[index * _TILES : (index + 1) * _TILES]]
        if self._labels_as_captions:
            records = [_with_captions_of_labels(record) for record in records]
        tiles = _tiles(np.random.default_rng(index))
        boxes = [placed_in(tile, record.boxes) / SIZE for record, tile in zip(records, tiles, strict=True)]
        return Record(
            image_id="+".join(record.image_id for record in records),
            image=_draw(records, tiles),
            boxes=np.concatenate(boxes).astype(np.float32),
            texts=[text for record in records for text in record.texts],
            styles=np.concatenate([record.styles for record in records]),
            masks=[mask for record in records for mask in record.mask_of_each],
        )


def _tiles(rng: np.random.Generator) -> Int[np.ndarray, "4 4"]:
    """Cuts the canvas at a random point, into four boxes in pixels."""
    x, y = rng.integers(_SMALLEST_TILE, SIZE - _SMALLEST_TILE, size=2, endpoint=True)
    return np.array([[0, 0, x, y], [x, 0, SIZE, y], [0, y, x, SIZE], [x, y, SIZE, SIZE]])


def _draw(records: Sequence[Record], tiles: Int[np.ndarray, "4 4"]) -> bytes:
    canvas = Image.new("RGB", (SIZE, SIZE))
    for record, (x0, y0, x1, y1) in zip(records, tiles.tolist(), strict=True):
        canvas.paste(open_image(record).resize((x1 - x0, y1 - y0), Image.Resampling.BICUBIC), (x0, y0))
    file = io.BytesIO()
    canvas.save(file, "BMP")
    return file.getvalue()


def _with_captions_of_labels(record: Record) -> Record:
    labels = record.of_style(Style.LABEL)
    captions = [*labels.texts, *map(with_article, labels.texts)]
    twice = _with_regions_of(labels, labels)
    return _with_regions_of(record, Record(record.image_id, record.image, twice.boxes, captions, masks=twice.masks))


def _with_regions_of(record: Record, other: Record) -> Record:
    return dataclasses.replace(
        record,
        boxes=np.concatenate([record.boxes, other.boxes]),
        texts=record.texts + other.texts,
        styles=np.concatenate([record.styles, other.styles]),
        masks=record.mask_of_each + other.mask_of_each,
    )
