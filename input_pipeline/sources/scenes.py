"""Drawn scenes of shapes in relations: a dataset that needs no download."""

import io
import itertools
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
from flexrel_jax.input_pipeline.support.skips import SkipReport

TRIPLETS = "triplets"

_CANVAS = 96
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
# Outlines within the unit square.
SHAPES = {
    "circle": np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1) / 2 + 0.5,
    "square": np.array([(0, 0), (1, 0), (1, 1), (0, 1)]),
    "triangle": np.array([(0.5, 0), (1, 1), (0, 1)]),
    "cross": np.array([(1, 0), (2, 0), (2, 1), (3, 1), (3, 2), (2, 2), (2, 3), (1, 3), (1, 2), (0, 2), (0, 1), (1, 1)])
    / 3,
}


class Place(NamedTuple):
    """Where a shape goes, before the group is moved, and how it stands to another."""

    x: float
    y: float
    side: float
    preposition: str
    other: int


def _inside(rng: np.random.Generator) -> list[Place]:
    outer = rng.uniform(0.7, 0.9)
    return [Place(0, 0, outer, "around", 1), Place(0, 0.12 * outer, outer * rng.uniform(0.33, 0.38), "inside", 0)]


def _stacked(rng: np.random.Generator) -> list[Place]:
    sides = rng.uniform(0.24, 0.33, rng.integers(2, 4))
    tops = np.cumsum(sides) - sides
    return [
        Place(0, top + side / 2, side, "below" if i else "above", abs(i - 1))
        for i, (top, side) in enumerate(zip(tops, sides, strict=True))
    ]


def _in_a_row(rng: np.random.Generator) -> list[Place]:
    return [Place(i / 3, 0, rng.uniform(0.24, 0.32), "beside", abs(i - 1)) for i in range(3)]


def _on_a_slope(rng: np.random.Generator) -> list[Place]:
    run = rng.choice([-1, 1]) / 3
    return [Place(i * run, i / 3, rng.uniform(0.24, 0.32), "below" if i else "above", abs(i - 1)) for i in range(3)]


def _surrounded(rng: np.random.Generator) -> list[Place]:
    ring = [Place(x / 3, y / 3, rng.uniform(0.24, 0.3), "near", 0) for x, y in ((-1, 0), (1, 0), (0, -1), (0, 1))]
    return [Place(0, 0, rng.uniform(0.26, 0.34), "near", 1), *ring]


def _apart(rng: np.random.Generator) -> list[Place]:
    x, y = rng.uniform(0.55, 0.6, 2) * (rng.choice([-1, 1]), 1)
    return [Place(0, 0, rng.uniform(0.25, 0.38), "opposite", 1), Place(x, y, rng.uniform(0.25, 0.38), "opposite", 0)]


RELATIONS: dict[str, Callable[[np.random.Generator], list[Place]]] = {
    "{Object} inside {Container}": _inside,
    "{Objects} stacked on each other": _stacked,
    "{Objects} in a row": _in_a_row,
    "{Objects} going down a slope": _on_a_slope,
    "{Subject} surrounded by {Objects}": _surrounded,
    "{Subject} far from {Object}": _apart,
}


class Figure(NamedTuple):
    shape: str
    colour: str
    place: Place


def _captions(figure: Figure, other: Figure) -> list[str]:
    """One caption of each length from 1 to 8 words."""
    name = f"{figure.colour} {figure.shape}"
    sized = f"a {'large' if figure.place.side > _LARGE else 'small'} {name}"
    near, near_coloured = (
        f"{figure.place.preposition} a {what}" for what in (other.shape, f"{other.colour} {other.shape}")
    )
    short = [figure.shape, name, f"a {name}", sized]
    return [*short, f"{name} {near}", f"a {name} {near}", f"a {name} {near_coloured}", f"{sized} {near_coloured}"]


def _draw(figures: list[Figure], boxes: np.ndarray, background: tuple[int, ...]) -> bytes:
    image = Image.new("RGB", (_CANVAS, _CANVAS), background)
    pen = ImageDraw.Draw(image)
    for figure, box in zip(figures, boxes * (_CANVAS - 1), strict=True):
        outline = box[:2] + SHAPES[figure.shape] * (box[2:] - box[:2])
        colour, hollow = COLOURS[figure.colour], figure.place.preposition == "around"
        pen.polygon(outline.round().ravel().tolist(), None if hollow else colour, colour, _WALL)
    file = io.BytesIO()
    image.save(file, "BMP")  # compressing would cost more than drawing
    return file.getvalue()


def _background(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(rng.integers(10, 45, 3).tolist())


def _triplet_member(rng: np.random.Generator, triplet: int, role: int) -> tuple[str, list[Any], tuple[int, ...]]:
    """Role 0 is a query, 1 has its shapes, colours and background in another relation, and 2 has only its relation."""
    colours, backgrounds = rng.permutation(len(COLOURS)), (_background(rng), _background(rng))
    relation = (triplet + (role == 1) * rng.integers(1, len(RELATIONS))) % len(RELATIONS)
    looks = [(colour, colour) for colour in (colours[2:] if role == 2 else colours[:2])]
    return list(RELATIONS)[relation], looks, backgrounds[role == 2]


class DrawnScenes(Source):
    """Scene i of a split is a function of the split's name and i, so different splits hold different scenes.

    Colour c never has shape c (modulo the number of shapes), except in the split "triplets", where it always does.
    """

    class_names = tuple(SHAPES)
    styles = frozenset(Style)

    def __init__(self, config: SourceConfig, skips: SkipReport) -> None:
        self._split, self._size = config.split, config.max_images or _DEFAULT_SCENES
        self.name = f"drawn scenes ({config.split})"
        self.fingerprint = f"scenes-1-{config.split}"

    def __len__(self) -> int:
        return self._size

    def _rng(self, *numbers: int) -> np.random.Generator:
        return np.random.default_rng([zlib.crc32(self._split.encode()), *numbers])

    def __getitem__(self, index: int) -> Record:
        rng = self._rng(index)
        if self._split == TRIPLETS:
            relation, looks, background = _triplet_member(self._rng(index // 3, 1), index // 3, index % 3)
        else:
            relation, background = list(RELATIONS)[index % len(RELATIONS)], _background(rng)
            colours = rng.permutation(len(COLOURS))
            looks = list(zip(colours + rng.integers(1, len(SHAPES), len(colours)), colours, strict=True))
        places = RELATIONS[relation](rng)
        figures = [
            Figure(list(SHAPES)[shape % len(SHAPES)], list(COLOURS)[colour], place)
            for place, (shape, colour) in zip(places, itertools.cycle(looks))
        ]

        boxes = np.array([(p.x - p.side / 2, p.y - p.side / 2, p.x + p.side / 2, p.y + p.side / 2) for p in places])
        low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
        boxes += np.tile(rng.random(2) * (1 - (high - low)) - low, 2)

        regions = [(box_ops.WHOLE_IMAGE, relation, Style.ANONYMOUS)]
        for figure, box in zip(figures, boxes.tolist(), strict=True):
            regions.append((box, figure.shape, Style.LABEL))
            regions += [(box, text, Style.CAPTION) for text in _captions(figure, figures[figure.place.other])]
        region_boxes, texts, styles = zip(*regions, strict=True)
        image = _draw(figures, boxes, background)
        return Record(
            f"{self._split}-{index}", image, box_ops.clip(np.array(region_boxes)), texts, np.array(styles, np.int8)
        )
