"""Pictures of boxes and their captions. Text goes under the image, keyed by number and colour, so it never overlaps."""

import functools
import importlib.util
import io
import pathlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from etils import epath
from PIL import Image, ImageDraw, ImageFont

from flexrel_jax.input_pipeline.support.files import write_atomically

COLOURS = ("#d62728", "#1f77b4", "#218c21", "#c86400", "#9440c8", "#008c96", "#c8288c", "#786e00")
_INK = "#222222"
_FONT_SIZE = 14
# In pixels:
_MARGIN = 12
_LINE_HEIGHT = 19
_TAG_WIDTH = 22  # with the gap to the next one
_TEXT_INDENT = 28
_GAP_UNDER_PICTURE = 6

_MAX_LINES_PER_TEXT = 4


class Marked(NamedTuple):
    """A box to draw, with the texts to print for it."""

    box: Sequence[float]  # normalised
    texts: Sequence[str]


class _Line(NamedTuple):
    """One line of the text under a picture."""

    text: str
    colour: str = _INK
    indent: int = 0
    tag: int | None = None  # the region whose first line this is


def _colour(region: int) -> str:
    return COLOURS[region % len(COLOURS)]


@functools.cache
def _font() -> ImageFont.FreeTypeFont:
    """Loads Matplotlib's DejaVu Sans, which covers accents and many scripts that Pillow's own font does not."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(pathlib.Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", _FONT_SIZE)


def _wrap(text: str, width: int) -> Iterator[str]:
    line = ""
    for word in text.split():
        if line and _font().getlength(f"{line} {word}") > width:
            yield line
            line = ""
        line = f"{line} {word}".strip()
    yield line


def draw_boxes(image: Image.Image, regions: Sequence[Marked], width: int, max_height: int) -> Image.Image:
    """Draws numbered boxes on a copy of the image, scaled to fit `width` by `max_height` pixels."""
    scale = min(width / image.width, max_height / image.height)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    picture = image.resize(size, Image.Resampling.LANCZOS)
    pen = ImageDraw.Draw(picture)
    boxes = [_in_pixels(region.box, picture) for region in regions]
    for number, box in enumerate(boxes):
        pen.rectangle(box, outline="white", width=3)
        pen.rectangle(box, outline=_colour(number), width=2)
    taken: list[tuple[float, float]] = []
    for number, (left, top, _, _) in enumerate(boxes):  # after every outline, so that none crosses a tag
        x, y = _free_place(left, top, taken, picture)
        taken.append((x, y))
        _draw_tag(pen, x, y, number)
    return picture


def _in_pixels(box: Sequence[float], picture: Image.Image) -> list[float]:
    x0, y0, x1, y1 = box
    last_column = picture.width - 1
    last_row = picture.height - 1
    return [x0 * last_column, y0 * last_row, x1 * last_column, y1 * last_row]


def _free_place(x: float, y: float, taken: Sequence[tuple[float, float]], picture: Image.Image) -> tuple[float, float]:
    """Finds the first place for a tag, from (x, y) on in reading order, where it covers no other tag."""
    x = min(x, picture.width - _TAG_WIDTH)
    y = min(y, picture.height - _LINE_HEIGHT)
    while any(abs(x - other_x) < _TAG_WIDTH and abs(y - other_y) < _LINE_HEIGHT for other_x, other_y in taken):
        x += _TAG_WIDTH
        if x + _TAG_WIDTH >= picture.width:
            x = 0
            y += _LINE_HEIGHT
    return x, y


def _draw_tag(pen: ImageDraw.ImageDraw, x: float, y: float, region: int) -> None:
    pen.rectangle((x, y, x + _TAG_WIDTH - 2, y + _LINE_HEIGHT - 2), _colour(region))
    pen.text((x + 10, y + 9), str(region + 1), "white", _font(), anchor="mm")


def _legend(regions: Sequence[Marked], title: str, width: int) -> list[_Line]:
    lines = [_Line(text) for text in _wrap(title, width) if text]
    for number, region in enumerate(regions):
        wrapped = []
        for text in region.texts:
            wrapped += list(_wrap(text, width - _TEXT_INDENT))[:_MAX_LINES_PER_TEXT]
        for index, text in enumerate(wrapped):
            lines.append(_Line(text, _colour(number), _TEXT_INDENT, tag=number if index == 0 else None))
    return lines


def draw_panel(image: Image.Image, regions: Sequence[Marked], title: str = "", width: int = 400) -> Image.Image:
    """Draws an image with its boxes, and under it the title and each box's texts."""
    picture = draw_boxes(image, regions, width, max_height=width)
    lines = _legend(regions, title, width)
    text_top = picture.height + _GAP_UNDER_PICTURE
    panel = Image.new("RGB", (width, text_top + _LINE_HEIGHT * len(lines)), "white")
    panel.paste(picture)
    pen = ImageDraw.Draw(panel)
    for row, line in enumerate(lines):
        y = text_top + row * _LINE_HEIGHT
        if line.tag is not None:
            _draw_tag(pen, 0, y, line.tag)
        pen.text((line.indent, y), line.text, line.colour, _font())
    return panel


def save_sheet(panels: Sequence[Image.Image], path: epath.Path, columns: int = 3) -> None:
    """Writes the panels as a grid, in a PNG file."""
    rows = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    cell_width = panels[0].width + _MARGIN
    row_heights = [max(panel.height for panel in row) + _MARGIN for row in rows]
    sheet = Image.new("RGB", (_MARGIN + cell_width * len(rows[0]), _MARGIN + sum(row_heights)), "white")
    top = _MARGIN
    for row, height in zip(rows, row_heights, strict=True):
        for column, panel in enumerate(row):
            sheet.paste(panel, (_MARGIN + column * cell_width, top))
        top += height
    save_png(sheet, path)


def save_png(picture: Image.Image, path: epath.Path) -> None:
    file = io.BytesIO()
    picture.save(file, "PNG")
    write_atomically(path, file.getvalue())
