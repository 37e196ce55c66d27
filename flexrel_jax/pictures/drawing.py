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
_INK, _MARGIN, _FONT_SIZE, _LINE = "#222222", 12, 14, 19
_MAX_LINES_PER_TEXT = 4


class Marked(NamedTuple):
    box: Sequence[float]  # normalised
    texts: Sequence[str]


@functools.cache
def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu Sans covers accents and many scripts, which Pillow's own font does not."""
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
    scale = min(width / image.width, max_height / image.height)
    picture = image.resize(
        (max(1, round(image.width * scale)), max(1, round(image.height * scale))), Image.Resampling.LANCZOS
    )
    pen, size = ImageDraw.Draw(picture), (picture.width - 1, picture.height - 1) * 2
    corners = [[value * extent for value, extent in zip(region.box, size, strict=True)] for region in regions]
    for number, box in enumerate(corners):
        pen.rectangle(box, outline="white", width=3)
        pen.rectangle(box, outline=COLOURS[number % len(COLOURS)], width=2)
    tags: list[tuple[float, float]] = []
    for number, (x, y, _, _) in enumerate(corners):
        x, y = min(x, picture.width - 22), min(y, picture.height - _LINE)
        while any(abs(x - other_x) < 22 and abs(y - other_y) < _LINE for other_x, other_y in tags):
            x, y = (x + 22, y) if x + 44 < picture.width else (0, y + _LINE)
        tags.append((x, y))
        _tag(pen, x, y, number)
    return picture


def _tag(pen: ImageDraw.ImageDraw, x: float, y: float, number: int) -> None:
    pen.rectangle((x, y, x + 20, y + _LINE - 2), COLOURS[number % len(COLOURS)])
    pen.text((x + 10, y + 9), str(number + 1), "white", _font(), anchor="mm")


def draw_panel(image: Image.Image, regions: Sequence[Marked], title: str = "", width: int = 400) -> Image.Image:
    picture = draw_boxes(image, regions, width, max_height=width)
    lines: list[tuple[int | None, int, str, str]] = [(None, 0, line, _INK) for line in _wrap(title, width) if line]
    for number, region in enumerate(regions):
        wrapped = [line for text in region.texts for line in list(_wrap(text, width - 28))[:_MAX_LINES_PER_TEXT]]
        colour = COLOURS[number % len(COLOURS)]
        lines += [(None if index else number, 28, line, colour) for index, line in enumerate(wrapped)]
    panel = Image.new("RGB", (width, picture.height + 6 + _LINE * len(lines)), "white")
    panel.paste(picture)
    pen = ImageDraw.Draw(panel)
    for row, (tag, indent, line, colour) in enumerate(lines):
        y = picture.height + 6 + row * _LINE
        if tag is not None:
            _tag(pen, 0, y, tag)
        pen.text((indent, y), line, colour, _font())
    return panel


def save_sheet(panels: Sequence[Image.Image], path: epath.Path, columns: int = 3) -> None:
    """Writes the panels as a grid, in a PNG file."""
    rows = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    cell, heights = panels[0].width + _MARGIN, [max(panel.height for panel in row) + _MARGIN for row in rows]
    sheet = Image.new("RGB", (_MARGIN + cell * len(rows[0]), _MARGIN + sum(heights)), "white")
    for index, row in enumerate(rows):
        for column, panel in enumerate(row):
            sheet.paste(panel, (_MARGIN + column * cell, _MARGIN + sum(heights[:index])))
    save_png(sheet, path)


def save_png(picture: Image.Image, path: epath.Path) -> None:
    picture.save(file := io.BytesIO(), "PNG")
    write_atomically(path, file.getvalue())
