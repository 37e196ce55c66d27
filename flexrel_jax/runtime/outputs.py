"""Writes tables, plots and pages, in which users' text stays text."""

import base64
import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import matplotlib
from etils import epath
from matplotlib.figure import Figure
from PIL import Image

from input_pipeline.files import write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: epath.Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """A text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.DictWriter(text := io.StringIO(), list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {k: f"'{v}" if isinstance(v, str) and v.startswith(_FORMULA_STARTS) else v for k, v in row.items()}
        )
    write_atomically(path, text.getvalue().encode(errors="replace"))


def new_figure(width: float, height: float) -> Figure:
    """Sizes are in inches."""
    matplotlib.rcParams["text.parse_math"] = False  # a name between dollar signs is not TeX
    return Figure((width, height), dpi=110, layout="constrained")


def _png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


def save_figure(figure: Figure, path: epath.Path) -> None:
    write_atomically(path, _png(figure))


def data_url(picture: Image.Image | Figure, longest: int = 1024) -> str:
    if isinstance(picture, Figure):
        return f"data:image/png;base64,{base64.b64encode(_png(picture)).decode()}"
    (small := picture.copy()).thumbnail((longest, longest))
    small.save(file := io.BytesIO(), "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def render(template: epath.Path, /, **values: Any) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template.read_text()).render(values)
