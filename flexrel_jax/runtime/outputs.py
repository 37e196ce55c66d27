"""Writes tables and plots, in which users' text stays text."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from etils import epath
from matplotlib.figure import Figure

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


def save_figure(figure: Figure, path: epath.Path) -> None:
    figure.savefig(file := io.BytesIO(), format="png")
    write_atomically(path, file.getvalue())
