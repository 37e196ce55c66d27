"""Divides a host's GPUs among the processes that run on it."""

import os
import pathlib
import socket
from collections.abc import Sequence
from typing import NamedTuple


class Seat(NamedTuple):
    """Where a process runs. Processes with equal seats see the same GPUs."""

    host: str
    gpus: list[str]


def own_seat() -> Seat:
    """Finds the GPUs that this process may use, without starting CUDA."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        gpus = sorted(path.name for path in pathlib.Path("/dev").glob("nvidia[0-9]*"))
    else:
        gpus = [name for name in visible.split(",") if name]
    return Seat(socket.gethostname(), gpus)


def share_of_gpus(seats: Sequence[Seat], process: int) -> range:
    """Gives a process an equal share of the GPUs that it sees, numbered as CUDA numbers them.

    It is empty if there are not enough to go round, as when containers with one name have a GPU each.
    """
    neighbours = [number for number, seat in enumerate(seats) if seat == seats[process]]
    each = len(seats[process].gpus) // len(neighbours)
    first = each * neighbours.index(process)
    return range(first, first + each)
