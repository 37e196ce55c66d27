"""Self-contained HTML pages, in which users' text stays text."""

import base64
import io
from typing import Any

import jinja2
from etils import epath
from matplotlib.figure import Figure
from PIL import Image

from flexrel_jax.pictures.figures import as_png


def data_url(picture: Image.Image | Figure, longest: int = 1024) -> str:
    """Packs a picture into a URL: a figure as a PNG, and an image as a JPEG of at most `longest` pixels a side."""
    if isinstance(picture, Figure):
        return f"data:image/png;base64,{base64.b64encode(as_png(picture)).decode()}"
    small = picture.copy()
    small.thumbnail((longest, longest))
    file = io.BytesIO()
    small.save(file, "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def render(template: epath.Path, /, **values: Any) -> str:
    """Fills in a Jinja template, and escapes every value as HTML."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template.read_text()).render(values)
