"""Pictures of the API's results: an image with its captions, and a search with its matches."""

import itertools
import logging
from collections.abc import Sequence

from etils import epath
from PIL import Image

from flexrel_jax.inference.captions import Caption
from flexrel_jax.inference.search_index import Match
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, read_upright
from flexrel_jax.pictures.drawing import Marked, draw_panel, save_sheet

logger = logging.getLogger(__name__)

_CAPTIONS_WIDTH = 720
_MATCH_WIDTH = 280
_BETWEEN_CAPTIONS = "  \u00b7  "


def _marked(image: Image.Image, box: Sequence[float], texts: Sequence[str]) -> Marked:
    return Marked(box_ops.clip(box_ops.normalise(box, *image.size))[0], texts)


def draw_captions(image: Image.Image, captions: Sequence[Caption], path: epath.Path) -> None:
    """Writes a PNG file of the image, with each box and its captions."""
    regions = []
    for box, box_captions in itertools.groupby(captions, lambda caption: caption.box):
        text = _BETWEEN_CAPTIONS.join(caption.caption for caption in box_captions)
        regions.append(_marked(image, box, [text]))
    save_sheet([draw_panel(image, regions, width=_CAPTIONS_WIDTH)], path)


def _query_panel(query: str | None, box: Sequence[float] | None, text: str | None) -> Image.Image:
    image = read_upright(query) if query else Image.new("RGB", (_MATCH_WIDTH, 1), "white")
    regions = [_marked(image, box, [])] if box else []
    return draw_panel(image, regions, f"Query: {text}" if text else "Query", _MATCH_WIDTH)


def draw_matches(
    query: str | None, box: Sequence[float] | None, text: str | None, matches: Sequence[Match], path: epath.Path
) -> None:
    """Writes a PNG file of a search's matches, after its query: an image's path with any box, or a text."""
    panels = [_query_panel(query, box, text)]
    for match in matches:
        try:
            image = read_upright(match.image)
        except UnreadableImage as error:
            logger.warning("Not drawn: %s", error)
            continue
        title = f"{match.score:.3f} {epath.Path(match.image).name}"
        regions = [_marked(image, match.box, [])] if match.box else []
        panels.append(draw_panel(image, regions, title, _MATCH_WIDTH))
    save_sheet(panels, path, columns=4)
