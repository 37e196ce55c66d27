"""Progress bars that stay readable in a log file."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

_LINES_OF_A_SHORT_FILE = 20_000
_hidden = False


def hide_progress() -> None:
    """Turns off this process's bars, as for a worker that repeats what the main process has shown."""
    global _hidden
    _hidden = True


def progress(
    items: Iterable[T], description: str, unit: str, total: int | None = None, delay: float = 2, done: int = 0
) -> Iterable[T]:
    """Shows a bar on stderr once the work has taken `delay` seconds. `done` counts items from before these."""
    return tqdm(items, description, total, unit=f" {unit}", initial=done, delay=delay, disable=_hidden, **_intervals())


def byte_progress(chunks: Iterable[bytes], description: str, total: int | None, done: int) -> Iterator[bytes]:
    """Like `progress`, but counts the bytes of a transfer."""
    with tqdm(None, description, total, unit="B", unit_scale=True, initial=done, delay=2, **_intervals()) as bar:
        for chunk in chunks:
            yield chunk
            bar.update(len(chunk))


def _intervals() -> dict[str, float]:
    seconds = 0.2 if sys.stderr.isatty() else 10  # a log file keeps every update
    return {"mininterval": seconds, "maxinterval": seconds}


def line_progress(lines: Iterable[T], file_name: str) -> Iterator[T]:
    """Counts the lines of a long file as they are read. A short one, of which there may be thousands, gets no bar."""
    remaining = iter(lines)
    yield from itertools.islice(remaining, _LINES_OF_A_SHORT_FILE)
    next_line = list(itertools.islice(remaining, 1))
    if next_line:
        rest = itertools.chain(next_line, remaining)
        yield from progress(rest, f"Reading {file_name}", "lines", done=_LINES_OF_A_SHORT_FILE)
