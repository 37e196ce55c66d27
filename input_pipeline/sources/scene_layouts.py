"""The relations that a drawn scene can show, each as a random arrangement of shapes.

The order of the random draws is part of the dataset: change it, and every scene changes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Place(NamedTuple):
    """Where a shape goes before the whole group is moved, in fractions of the image, and how it stands to another."""

    x: float  # of its centre
    y: float
    side: float
    preposition: str
    other: int  # the index of the shape that the preposition points to


def _neighbour(index: int) -> int:
    """In a line of shapes, each is described by the one before it, and the first by the second."""
    return index - 1 if index else 1


def _above_or_below(index: int) -> str:
    return "below" if index else "above"


def _inside(rng: np.random.Generator) -> list[Place]:
    outer_side = rng.uniform(0.7, 0.9)
    inner_side = outer_side * rng.uniform(0.33, 0.38)
    return [Place(0, 0, outer_side, "around", other=1), Place(0, 0.12 * outer_side, inner_side, "inside", other=0)]


def _stacked(rng: np.random.Generator) -> list[Place]:
    count = rng.integers(2, 4)
    sides = rng.uniform(0.24, 0.33, count)
    tops = np.cumsum(sides) - sides
    centres = tops + sides / 2
    return [Place(0, centres[index], sides[index], _above_or_below(index), _neighbour(index)) for index in range(count)]


def _in_a_row(rng: np.random.Generator) -> list[Place]:
    places = []
    for index in range(3):
        side = rng.uniform(0.24, 0.32)
        places.append(Place(index / 3, 0, side, "beside", _neighbour(index)))
    return places


def _on_a_slope(rng: np.random.Generator) -> list[Place]:
    x_step = rng.choice([-1, 1]) / 3
    places = []
    for index in range(3):
        side = rng.uniform(0.24, 0.32)
        places.append(Place(index * x_step, index / 3, side, _above_or_below(index), _neighbour(index)))
    return places


def _surrounded(rng: np.random.Generator) -> list[Place]:
    ring = []
    for x, y in ((-1, 0), (1, 0), (0, -1), (0, 1)):
        side = rng.uniform(0.24, 0.3)
        ring.append(Place(x / 3, y / 3, side, "near", other=0))
    centre = Place(0, 0, rng.uniform(0.26, 0.34), "near", other=1)
    return [centre, *ring]


def _apart(rng: np.random.Generator) -> list[Place]:
    across, down = rng.uniform(0.55, 0.6, 2)
    direction = rng.choice([-1, 1])
    upper = Place(0, 0, rng.uniform(0.25, 0.38), "opposite", other=1)
    lower = Place(across * direction, down, rng.uniform(0.25, 0.38), "opposite", other=0)
    return [upper, lower]


# Each relation's anonymous caption, and the function that arranges it.
RELATIONS: dict[str, Callable[[np.random.Generator], list[Place]]] = {
    "{Object} inside {Container}": _inside,
    "{Objects} stacked on each other": _stacked,
    "{Objects} in a row": _in_a_row,
    "{Objects} going down a slope": _on_a_slope,
    "{Subject} surrounded by {Objects}": _surrounded,
    "{Subject} far from {Object}": _apart,
}
