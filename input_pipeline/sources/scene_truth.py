"""Checks a caption of a drawn scene word by word. It goes by what is drawn, so any true wording passes."""

import enum
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.scenes import COLOURS, SHAPES

_NEIGHBOURLY_GAP = 0.15  # of the image's side. No figure fits into a narrower gap
_LEVEL = 0.05  # centres that differ by less are at one height
_FAR = 0.5

_NAME = re.compile(
    rf"(?:a )?(?:(?P<size>large|small) )?(?:(?P<colour>{'|'.join(COLOURS)}) )?(?P<shape>{'|'.join(SHAPES)})"
)


class Verdict(enum.StrEnum):
    """What is the first thing wrong with a caption, if anything is."""

    TRUE = "true"
    MALFORMED = "malformed"
    WRONG_FIGURE = "wrong_figure"  # the shape or the colour in the box
    WRONG_SIZE = "wrong_size"
    WRONG_NEIGHBOUR = "wrong_neighbour"  # no figure of that name stands in that relation


class Figure(NamedTuple):
    """One shape of a scene."""

    box: Float[np.ndarray, " 4"]
    size: str
    colour: str
    shape: str


def figures_of(record: Record) -> list[Figure]:
    """Lists a drawn scene's figures, each of which has one text that is its whole name."""
    figures = []
    for box, text in zip(record.boxes, record.texts, strict=True):
        name = _NAME.fullmatch(text)
        if name and name["size"]:
            figures.append(Figure(box, name["size"], name["colour"], name["shape"]))
    return figures


def judge(caption: str, figure: Figure, scene: Sequence[Figure]) -> Verdict:
    """Judges a caption of one of a scene's figures. It must name the figure, and may relate it to another."""
    own_words, *rest = re.split(rf" ({'|'.join(_RELATIONS)}) ", caption, maxsplit=1)
    name = _NAME.fullmatch(own_words)
    other_name = _NAME.fullmatch(rest[1]) if rest else None
    if not name or (rest and not other_name):
        return Verdict.MALFORMED
    if not _has_the_look(figure, name):
        return Verdict.WRONG_FIGURE
    if not _has_the_size(figure, name):
        return Verdict.WRONG_SIZE
    if other_name is None:
        return Verdict.TRUE

    holds = _RELATIONS[rest[0]]
    related = [other for other in scene if other is not figure and holds(figure, other)]
    if any(_has_the_look(other, other_name) and _has_the_size(other, other_name) for other in related):
        return Verdict.TRUE
    return Verdict.WRONG_NEIGHBOUR


def _has_the_look(figure: Figure, name: re.Match[str]) -> bool:
    return name["shape"] == figure.shape and name["colour"] in (None, figure.colour)


def _has_the_size(figure: Figure, name: re.Match[str]) -> bool:
    return name["size"] in (None, figure.size)


def _offset(figure: Figure, other: Figure) -> Float[np.ndarray, " 2"]:
    """How far right and down the other's centre is."""
    return (other.box - figure.box).reshape(2, 2).mean(axis=0)


def _inside(figure: Figure, other: Figure) -> bool:
    return bool((figure.box[:2] >= other.box[:2]).all() and (figure.box[2:] <= other.box[2:]).all())


def _near(figure: Figure, other: Figure) -> bool:
    gaps = np.maximum(figure.box[:2] - other.box[2:], other.box[:2] - figure.box[2:])
    return bool(gaps.max() < _NEIGHBOURLY_GAP) and not _inside(figure, other) and not _inside(other, figure)


def _above(figure: Figure, other: Figure) -> bool:
    return _near(figure, other) and bool(_offset(figure, other)[1] > _LEVEL)


def _beside(figure: Figure, other: Figure) -> bool:
    return _near(figure, other) and bool(abs(_offset(figure, other)[1]) <= _LEVEL)


def _opposite(figure: Figure, other: Figure) -> bool:
    return bool((abs(_offset(figure, other)) > _FAR).all())


_RELATIONS: dict[str, Callable[[Figure, Figure], bool]] = {
    "inside": _inside,
    "around": lambda figure, other: _inside(other, figure),
    "above": _above,
    "below": lambda figure, other: _above(other, figure),
    "beside": _beside,
    "near": _near,
    "opposite": _opposite,
}
