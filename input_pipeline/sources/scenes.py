"""Drawn scenes of shapes in relations: a dataset that needs no download.

The order of the random draws is part of the dataset: change it, and every scene changes.
"""

import enum
import io
import itertools
import zlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
from flexrel_jax.input_pipeline.sources.scene_layouts import RELATIONS, Place
from flexrel_jax.input_pipeline.support.skips import SkipReport

TRIPLETS = "triplets"

_CANVAS = 96  # pixels
_WALL = 4  # of a container, in pixels
_DEFAULT_SCENES = 100_000
_LARGE = 0.3  # sides above this share of the image are called large

COLOURS = {
    "red": (235, 70, 60),
    "green": (70, 200, 90),
    "blue": (80, 130, 255),
    "yellow": (245, 220, 70),
    "purple": (195, 100, 235),
    "white": (240, 240, 240),
}
_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_CROSS_IN_THIRDS = [(1, 0), (2, 0), (2, 1), (3, 1), (3, 2), (2, 2), (2, 3), (1, 3), (1, 2), (0, 2), (0, 1), (1, 1)]
# Outlines within the unit square.
SHAPES = {
    "circle": np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1) / 2 + 0.5,
    "square": np.array([(0, 0), (1, 0), (1, 1), (0, 1)]),
    "triangle": np.array([(0.5, 0), (1, 1), (0, 1)]),
    "cross": np.array(_CROSS_IN_THIRDS) / 3,
}


class _Look(NamedTuple):
    shape: str
    colour: str


class _Plan(NamedTuple):
    """What a scene shows, before anything is placed."""

    relation: str
    looks: list[_Look]  # the figures take these in turn, and start again if there are too few
    background: tuple[int, ...]


class _Figure(NamedTuple):
    shape: str
    colour: str
    place: Place


class _Role(enum.IntEnum):
    """What a scene is to its triplet."""

    QUERY = 0
    SAME_LOOKS = 1  # the query's shapes, colours and background, in another relation
    SAME_RELATION = 2  # only the query's relation


class DrawnScenes(Source):
    """Draws each scene when it is asked for, from the split's name and its index, so that splits do not overlap.

    Colour c never has shape c (modulo the number of shapes), except in the split "triplets", where it always does.
    """

    class_names = tuple(SHAPES)
    styles = frozenset(Style)

    def __init__(self, config: SourceConfig, skips: SkipReport) -> None:
        self.name = f"drawn scenes ({config.split})"
        self.fingerprint = f"scenes-1-{config.split}"
        self._split = config.split
        self._size = config.max_images or _DEFAULT_SCENES

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> Record:
        rng = self._rng(index)
        if self._split == TRIPLETS:
            triplet, role = divmod(index, len(_Role))
            plan = _triplet_plan(self._rng(triplet, 1), triplet, _Role(role))
        else:
            plan = _ordinary_plan(rng, index)
        places = RELATIONS[plan.relation](rng)
        figures = [_Figure(look.shape, look.colour, place) for place, look in zip(places, itertools.cycle(plan.looks))]
        boxes = _boxes_within_image(places, rng)
        image = _draw(figures, boxes, plan.background)
        return _describe(f"{self._split}-{index}", image, plan.relation, figures, boxes)

    def _rng(self, *numbers: int) -> np.random.Generator:
        return np.random.default_rng([zlib.crc32(self._split.encode()), *numbers])


def _relation(number: int) -> str:
    return list(RELATIONS)[number % len(RELATIONS)]


def _look(shape_number: int, colour_number: int) -> _Look:
    return _Look(list(SHAPES)[shape_number % len(SHAPES)], list(COLOURS)[colour_number])


def _background(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(rng.integers(10, 45, 3).tolist())


def _ordinary_plan(rng: np.random.Generator, index: int) -> _Plan:
    background = _background(rng)
    colours = rng.permutation(len(COLOURS))
    shapes = colours + rng.integers(1, len(SHAPES), len(colours))
    looks = [_look(shape, colour) for shape, colour in zip(shapes, colours, strict=True)]
    return _Plan(_relation(index), looks, background)


def _triplet_plan(rng: np.random.Generator, triplet: int, role: _Role) -> _Plan:
    """Plans one scene of a triplet. All three are given the same `rng`, so they agree on what the query is."""
    looks = [_look(colour, colour) for colour in rng.permutation(len(COLOURS))]
    query = _Plan(_relation(triplet), looks[:2], _background(rng))
    other_background = _background(rng)
    other_relation = _relation(triplet + int(rng.integers(1, len(RELATIONS))))
    if role == _Role.SAME_LOOKS:
        return query._replace(relation=other_relation)
    if role == _Role.SAME_RELATION:
        return query._replace(looks=looks[2:], background=other_background)
    return query


def _boxes_within_image(places: list[Place], rng: np.random.Generator) -> Float[np.ndarray, "figures 4"]:
    """Moves the whole group to a random spot where all of it is in the image."""
    centres = np.array([(place.x, place.y) for place in places])
    half_sides = np.array([[place.side / 2] for place in places])
    top_lefts = centres - half_sides
    bottom_rights = centres + half_sides
    group_corner = top_lefts.min(axis=0)
    group_size = bottom_rights.max(axis=0) - group_corner
    shift = rng.random(2) * (1 - group_size) - group_corner
    return np.concatenate([top_lefts + shift, bottom_rights + shift], axis=1)


def _draw(figures: list[_Figure], boxes: Float[np.ndarray, "figures 4"], background: tuple[int, ...]) -> bytes:
    image = Image.new("RGB", (_CANVAS, _CANVAS), background)
    pen = ImageDraw.Draw(image)
    for figure, box in zip(figures, boxes * (_CANVAS - 1), strict=True):
        corners = box[:2] + SHAPES[figure.shape] * (box[2:] - box[:2])
        colour = COLOURS[figure.colour]
        is_container = figure.place.preposition == "around"
        fill = None if is_container else colour
        pen.polygon(corners.round().ravel().tolist(), fill=fill, outline=colour, width=_WALL)
    file = io.BytesIO()
    image.save(file, "BMP")  # compressing would cost more than drawing
    return file.getvalue()


def _describe(
    image_id: str, image: bytes, relation: str, figures: list[_Figure], boxes: Float[np.ndarray, "figures 4"]
) -> Record:
    """Gives the whole image its anonymous caption, and each figure a label and eight captions."""
    region_boxes = [box_ops.WHOLE_IMAGE]
    texts = [relation]
    styles = [Style.ANONYMOUS]
    for figure, box in zip(figures, boxes.tolist(), strict=True):
        captions = _captions(figure, figures[figure.place.other])
        region_boxes += [box] * (1 + len(captions))
        texts += [figure.shape, *captions]
        styles += [Style.LABEL] + [Style.CAPTION] * len(captions)
    return Record(image_id, image, box_ops.clip(np.array(region_boxes)), texts, np.array(styles, np.int8))


def _captions(figure: _Figure, other: _Figure) -> list[str]:
    """Writes one caption of each length from 1 to 8 words."""
    name = f"{figure.colour} {figure.shape}"
    size = "large" if figure.place.side > _LARGE else "small"
    preposition = figure.place.preposition
    return [
        figure.shape,
        name,
        f"a {name}",
        f"a {size} {name}",
        f"{name} {preposition} a {other.shape}",
        f"a {name} {preposition} a {other.shape}",
        f"a {name} {preposition} a {other.colour} {other.shape}",
        f"a {size} {name} {preposition} a {other.colour} {other.shape}",
    ]
