"""Matplotlib figures that need no screen."""

import io

import matplotlib
from etils import epath
from matplotlib.figure import Figure

from flexrel_jax.input_pipeline.support.files import write_atomically


def new_figure(width: float, height: float) -> Figure:
    """Sizes are in inches."""
    matplotlib.rcParams["text.parse_math"] = False  # a name between dollar signs is not TeX
    return Figure((width, height), dpi=110, layout="constrained")


def as_png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


def save_figure(figure: Figure, path: epath.Path) -> None:
    write_atomically(path, as_png(figure))
