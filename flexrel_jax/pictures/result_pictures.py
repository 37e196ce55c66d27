"""Pictures of the API's results: an image with its captions, and a search with its matches."""

import itertools
import logging
from collections.abc import Sequence

from etils import epath
from PIL import Image

from flexrel_jax.api import Caption
from flexrel_jax.inference.search_index import Match
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, read_upright
from flexrel_jax.pictures.drawing import Marked, draw_panel, save_sheet

logger = logging.getLogger(__name__)

_CAPTIONS_WIDTH, _MATCH_WIDTH = 720, 280


def _marked(image: Image.Image, box: Sequence[float], texts: Sequence[str]) -> Marked:
    return Marked(box_ops.clip(box_ops.normalise(box, *image.size))[0], texts)


def draw_captions(image: Image.Image, captions: Sequence[Caption], path: epath.Path) -> None:
    by_box = itertools.groupby(captions, lambda caption: caption.box)
    regions = [_marked(image, box, ["  \u00b7  ".join(c.caption for c in own)]) for box, own in by_box]
    save_sheet([draw_panel(image, regions, width=_CAPTIONS_WIDTH)], path)


def draw_matches(
    query: str | None, box: Sequence[float] | None, text: str | None, matches: Sequence[Match], path: epath.Path
) -> None:
    image = read_upright(query) if query else Image.new("RGB", (_MATCH_WIDTH, 1), "white")
    panels = [
        draw_panel(image, [_marked(image, box, [])] if box else [], f"Query: {text or ''}".strip(": "), _MATCH_WIDTH)
    ]
    for match in matches:
        try:
            panels.append(
                draw_panel(
                    read_upright(match.image), [], f"{match.score:.3f} {epath.Path(match.image).name}", _MATCH_WIDTH
                )
            )
        except UnreadableImage as error:
            logger.warning("Not drawn: %s", error)
    save_sheet(panels, path, columns=4)
