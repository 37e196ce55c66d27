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
    if isinstance(picture, Figure):
        return f"data:image/png;base64,{base64.b64encode(as_png(picture)).decode()}"
    (small := picture.copy()).thumbnail((longest, longest))
    small.save(file := io.BytesIO(), "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def render(template: epath.Path, /, **values: Any) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template.read_text()).render(values)
