"""Matplotlib figures that need no screen."""

import io

from etils import epath
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text

from flexrel_jax.input_pipeline.support.files import write_atomically


class _PlainTextFigure(Figure):
    """Draws every text as it is written. Matplotlib would read a user's name between dollar signs as TeX."""

    def draw(self, renderer: RendererBase) -> None:
        for text in self.findobj(Text):
            text.set_parse_math(False)
        super().draw(renderer)


def new_figure(width: float, height: float) -> Figure:
    """Makes an empty figure, with its size in inches."""
    return _PlainTextFigure((width, height), dpi=110, layout="constrained")


def as_png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()


def save_figure(figure: Figure, path: epath.Path) -> None:
    write_atomically(path, as_png(figure))
