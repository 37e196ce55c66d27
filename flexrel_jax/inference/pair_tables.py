"""Reads a table that lists pairs of images to compare."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from etils import epath
from PIL import Image

from flexrel_jax.inference.region_inputs import as_regions
from flexrel_jax.inference.regions import PixelRegion
from flexrel_jax.input_pipeline.formats.images import read_upright
from flexrel_jax.input_pipeline.formats.tables import TableRow, read_table
from flexrel_jax.input_pipeline.sources.table_cells import BadCell, box_numbers
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import resolve_image
from flexrel_jax.input_pipeline.support.skips import SkipReport

_COLUMNS = {
    "a": ("a", "image_a", "image_1", "path_a", "path_1", "first", "left"),
    "b": ("b", "image_b", "image_2", "path_b", "path_2", "second", "right"),
    "box_a": ("box_a", "box_1"),
    "box_b": ("box_b", "box_2"),
}


class Pair(NamedTuple):
    """Two images, each with the region to compare."""

    stated: dict[str, Any]  # the row's own cells, to print beside its result
    images: tuple[Image.Image, Image.Image]
    regions: tuple[PixelRegion, PixelRegion]


def read_pairs(path: epath.Path, skips: SkipReport) -> Iterator[Pair]:
    """Streams a table's pairs. A row with an unreadable image or a bad box is counted and left out."""
    for row in read_table(path, _COLUMNS, skips, optional=("box_a", "box_b")):
        try:
            image_a, region_a = _side(row, "a", path.parent)
            image_b, region_b = _side(row, "b", path.parent)
        except (InputError, BadCell) as error:
            skips.add("pair that cannot be compared", f"{row.place}: {error}")
        else:
            yield Pair(row.cells, (image_a, image_b), (region_a, region_b))


def _side(row: TableRow, side: str, folder: epath.Path) -> tuple[Image.Image, PixelRegion]:
    name = row.cells[side]
    if not isinstance(name, str) or not name.strip():
        raise BadCell(f"no image {side}")
    image = read_upright(resolve_image(name.strip(), folder))
    (region,), _ = as_regions(box_numbers(row.cells.get(f"box_{side}"), f"box_{side}"), image.size)
    return image, region
