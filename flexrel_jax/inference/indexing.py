"""Embeds images and their regions for a search index."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float
from PIL import Image

from flexrel_jax.inference.datasets import image_batches
from flexrel_jax.inference.regions import PixelRegion
from flexrel_jax.input_pipeline.formats.image_lists import readable_images
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import in_batches

Box = tuple[float, ...]  # in pixels of the upright image

_IMAGES_AT_ONCE = 16


class ImageEmbedder(Protocol):
    """What the index needs of a model: two kinds of unit vector for each region of each image."""

    def embed(self, images: list[Image.Image], boxes: Any, /) -> Iterable[Float[np.ndarray, "boxes size"]]: ...

    def embed_appearance(
        self, images: list[Image.Image], boxes: Any, /
    ) -> Iterable[Float[np.ndarray, "boxes features"]]: ...


class ToEmbed(NamedTuple):
    """An image file, with the regions of it that go into the index. None is the whole image."""

    path: str
    image: Image.Image
    regions: Sequence[PixelRegion | None]


class Embedded(NamedTuple):
    """One entry of an index."""

    path: str
    box: Box | None
    relational: np.ndarray
    appearance: np.ndarray


def box_of(region: PixelRegion | None) -> Box | None:
    return None if region is None else tuple(region.box.round(1).tolist())


def whole_images(paths: Sequence[str], skips: SkipReport) -> Iterator[ToEmbed]:
    return (ToEmbed(path, image, [None]) for path, image in readable_images(paths, skips, "Indexing"))


def detected_regions(
    paths: Sequence[str], propose: Callable[[Image.Image], Float[np.ndarray, "boxes 4"]], skips: SkipReport
) -> Iterator[ToEmbed]:
    """Gives each whole image, and the boxes that `propose` finds in it."""
    for path, image in readable_images(paths, skips, "Indexing"):
        yield ToEmbed(path, image, [None, *map(PixelRegion, propose(image))])


def dataset_regions(source: Source, skips: SkipReport) -> Iterator[ToEmbed]:
    """Gives each image of a dataset with its own regions. A search names files, so an image must be one."""
    for (opened,) in progress(image_batches(source, range(len(source)), 1, skips), "Indexing", "images", len(source)):
        if opened.file:
            yield ToEmbed(opened.file, opened.image, opened.regions)
        else:
            skips.add("image that is no file, or whose boxes ignore its EXIF rotation", opened.record.image_name)


def embed_all(model: ImageEmbedder, items: Iterable[ToEmbed]) -> Iterator[list[Embedded]]:
    """Yields the entries of a few whole images at a time."""
    for batch in in_batches(items, _IMAGES_AT_ONCE):
        images = [item.image for item in batch]
        boxes = [[region or (0, 0, *item.image.size) for region in item.regions] for item in batch]
        entries = []
        for item, logic, looks in zip(
            batch, model.embed(images, boxes), model.embed_appearance(images, boxes), strict=True
        ):
            for region, relational, appearance in zip(item.regions, logic, looks, strict=True):
                entries.append(Embedded(item.path, box_of(region), relational, appearance))
        yield entries
