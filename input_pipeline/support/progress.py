"""Progress bars that stay readable in a log file."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

_LINES_OF_A_SHORT_FILE = 20_000


def progress(
    items: Iterable[T], description: str, unit: str, total: int | None = None, delay: float = 2, done: int = 0
) -> Iterable[T]:
    """Shows a bar on stderr once the work has taken `delay` seconds. `done` counts items from before these."""
    interval = 0.2 if sys.stderr.isatty() else 10  # seconds; a log file keeps every update
    timing = {"mininterval": interval, "maxinterval": interval, "delay": delay}
    return tqdm(items, description, total, unit=f" {unit}", initial=done, **timing)


def line_progress(lines: Iterable[T], file_name: str) -> Iterator[T]:
    """Counts the lines of a long file as they are read. A short one, of which there may be thousands, gets no bar."""
    remaining = iter(lines)
    yield from itertools.islice(remaining, _LINES_OF_A_SHORT_FILE)
    next_line = list(itertools.islice(remaining, 1))
    if next_line:
        rest = itertools.chain(next_line, remaining)
        yield from progress(rest, f"Reading {file_name}", "lines", done=_LINES_OF_A_SHORT_FILE)
