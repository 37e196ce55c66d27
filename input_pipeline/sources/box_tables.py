"""Tables with a row for each box, and Hugging Face image folders, whose table has a row for each image."""

import hashlib
from typing import Any

from etils import epath

from flexrel_jax.input_pipeline.box_formats import BoxFormat, Layout, Size
from flexrel_jax.input_pipeline.formats import tables
from flexrel_jax.input_pipeline.records import UNNAMED, Style
from flexrel_jax.input_pipeline.sources import table_cells
from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
from flexrel_jax.input_pipeline.sources.image_finder import ImageFinder, split_names
from flexrel_jax.input_pipeline.sources.listed_images import ListedImage, ListedRegion, ListedSource
from flexrel_jax.input_pipeline.sources.table_cells import BadCell
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, existing_folder, first_existing
from flexrel_jax.input_pipeline.support.skips import SkipReport

METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
CLASSES_FILE = "classes.txt"
TEXT_NAMES = ("caption", "captions", "text", "description", "phrase", "sentence")

# The first of these sets that a table has holds its boxes.
_BOX_COLUMNS: dict[tuple[str, ...], Layout] = {
    ("x0", "y0", "x1", "y1"): "xyxy",
    ("x1", "y1", "x2", "y2"): "xyxy",
    ("left", "top", "right", "bottom"): "xyxy",
    ("cx", "cy", "w", "h"): "cxcywh",
    ("x", "y", "w", "h"): "xywh",
    ("left", "top", "w", "h"): "xywh",
    ("x0", "y0", "w", "h"): "xywh",
    ("x1", "y1", "w", "h"): "xywh",
}
_COORDINATES = {
    **{name: (name,) for name in ("x0", "y0", "x1", "y1", "x2", "y2")},
    "left": ("xmin", "left"),
    "top": ("ymin", "top"),
    "right": ("xmax", "right"),
    "bottom": ("ymax", "bottom"),
    "cx": ("cx", "xc", "x_center", "x_centre", "center_x", "centre_x"),
    "cy": ("cy", "yc", "y_center", "y_centre", "center_y", "centre_y"),
    "x": ("x", "bbox_x", "box_x"),
    "y": ("y", "bbox_y", "box_y"),
    "w": ("w", "bbox_w", "bbox_width", "box_w", "box_width", "width"),
    "h": ("h", "bbox_h", "bbox_height", "box_h", "box_height", "height"),
}
_REGION_COLUMNS = {
    "caption": TEXT_NAMES,
    "label": (
        *("label_name", "class_name", "category_name", "label", "labels", "class"),
        *("category", "categories", "category_id", "class_id"),
    ),
    "style": ("style",),
    "box": ("box", "bbox", "boxes", "bboxes"),
    **_COORDINATES,
}
_IMAGE_COLUMNS = {
    "image": ("file_name", "image", "image_path", "image_name", "image_file", "file_path", "file", "path"),
    "image_width": ("image_width", "img_width"),
    "image_height": ("image_height", "img_height"),
    "width": ("width",),
    "height": ("height",),
    "objects": ("objects",),
}


def read_image_folder(config: SourceConfig, skips: SkipReport) -> Source:
    """Reads the `metadata` table of a Hugging Face image folder, or of its split's subfolder."""
    path = as_path(config.path)
    if path.is_file():
        return _Table(path, config, skips).as_source()
    root = existing_folder(path, "image folder")
    folders = [*(root / name for name in split_names(config.split)), root]
    table = first_existing(folder / name for folder in folders for name in METADATA_FILES)
    if table is None:
        raise InputError(f"{root}: has none of {', '.join(METADATA_FILES)}, itself or in a folder '{config.split}'.")
    return _Table(table, config, skips).as_source()


def read_box_table(config: SourceConfig, skips: SkipReport) -> Source:
    """Reads a CSV, TSV, Parquet or JSON Lines file. docs/data.md lists the names that its columns may have."""
    return _Table(as_path(config.path), config, skips).as_source()


class _Table:
    """Gathers a table's rows by image, in the order in which the images first appear."""

    def __init__(self, path: epath.Path, config: SourceConfig, skips: SkipReport) -> None:
        self._path = path
        self._config = config
        self._skips = skips
        self._layout: Layout | None = None  # what the columns' names say
        self._images: dict[str, ListedImage] = {}
        self._region_columns = _REGION_COLUMNS | ({"caption": (config.text_column,)} if config.text_column else {})
        classes_file = path.parent / CLASSES_FILE
        self._class_names = tables.word_list(classes_file) if classes_file.is_file() else []

    def as_source(self) -> Source:
        config = self._config
        columns = self._region_columns | _IMAGE_COLUMNS
        if config.image_column:
            columns["image"] = (config.image_column,)
        for place, cells in tables.read_table(self._path, columns, self._skips, optional=columns.keys() - {"image"}):
            try:
                self._add_row(cells, place)
            except BadCell as cause:
                has_name = isinstance(cells["image"], str) and cells["image"].strip()
                self._skips.add(
                    str(cause), f"{place}, of {cells['image']}" if has_name and config.boxes_only else place
                )

        images = list(self._images.values())
        if images and not self._layout:
            self._skips.warn("table with no columns of boxes, whose texts are taken for whole images", self._path.name)
        folders = [self._path.parent, self._path.parent / "images"]
        finder = ImageFinder.of(config, folders, [name for name, one in self._images.items() if one.image == name])
        images = [one._replace(image=finder.find(one.image)) if isinstance(one.image, str) else one for one in images]
        box_format = config.stated_format(BoxFormat(self._layout or "xyxy", "pixels"))
        return ListedSource(str(self._path), images, box_format, config, self._skips)

    def _add_row(self, cells: dict[str, Any], place: str) -> None:
        if not (cells.keys() & {"caption", "label", "objects"} or self._config.boxes_only):
            raise BadCell(
                "row with no 'caption' or 'label' column (name yours with text_column, or inspect --boxes-only)"
            )
        name, image = _image_of(cells["image"])
        regions = self._regions(cells, place, layout_of_a_list=self._config.box_format or None)
        for entry in table_cells.objects(cells.get("objects"), self._region_columns):
            # Hugging Face documents COCO's layout.
            found = self._regions(entry, place, layout_of_a_list="xywh")
            if not found:
                self._skips.add("object with no text", f"{place}, {entry}")
            regions += found
        if not regions:
            raise BadCell("empty text")
        self._images.setdefault(name, ListedImage(name, image, [], _listed_size(cells, place))).regions.extend(regions)

    def _regions(self, cells: dict[str, Any], place: str, layout_of_a_list: Layout | None) -> list[ListedRegion]:
        numbers = self._box(cells, place, layout_of_a_list)
        style = Style.__members__.get(str(cells.get("style")).upper(), Style.CAPTION)
        labels = [self._class_name(label, place) for label in table_cells.texts(cells.get("label"))]
        regions = [ListedRegion(numbers, label, Style.LABEL) for label in labels]
        regions += [ListedRegion(numbers, text, style) for text in table_cells.texts(cells.get("caption"))]
        if self._config.boxes_only and not regions and "objects" not in cells:
            return [ListedRegion(numbers, UNNAMED, Style.LABEL)]
        return regions

    def _box(self, cells: dict[str, Any], place: str, layout_of_a_list: Layout | None) -> tuple[float, ...] | None:
        if names := _box_columns(cells):
            self._layout = _BOX_COLUMNS[names]
            return table_cells.box_numbers([cells[name] for name in names], f"{self._path.parent}/{place}")
        if partial := sorted(cells.keys() & _COORDINATES.keys() - {"w", "h"}):
            raise InputError(f"{self._path}: has some columns of a box ({', '.join(partial)}), and not all four.")
        if "box" not in cells:
            return None
        if layout_of_a_list is None:
            raise InputError(
                f"{self._path}: a column of four numbers does not say which they are. "
                "State box_format (--box-format) as xyxy, xywh or cxcywh."
            )
        self._layout = layout_of_a_list
        return table_cells.box_numbers(cells["box"], f"{self._path.parent}/{place}")

    def _class_name(self, label: str, place: str) -> str:
        if not (label.isdecimal() and len(label) < 10):
            return label
        if int(label) < len(self._class_names):
            return self._class_names[int(label)]
        self._skips.warn(f"label that is a number, and has no name in a {CLASSES_FILE} beside the table", place)
        return label


def _box_columns(cells: dict[str, Any]) -> tuple[str, ...]:
    return next((names for names in _BOX_COLUMNS if cells.keys() >= set(names)), ())


def _image_of(cell: Any) -> tuple[str, str | bytes]:
    """Gives an image's name, and that again or else the file's content, which Hugging Face's Parquet files hold."""
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return hashlib.sha256(cell).hexdigest()[:16], cell
    if not isinstance(cell, str) or not cell.strip():
        raise BadCell("row with no image")
    name = cell.strip().replace("\\", "/").removeprefix("./")
    return name, name


def _listed_size(cells: dict[str, Any], place: str) -> Size | None:
    sides = [cells.get("image_width"), cells.get("image_height")]
    # Some tables call a box's own sides the width and the height, even beside its corners.
    if "image_width" not in cells and "objects" in cells:
        sides = [cells.get("width"), cells.get("height")]
    try:
        width, height = (table_cells.number(side, place) for side in sides)
    except BadCell:
        return None
    return (width, height) if min(width, height) > 0 else None
