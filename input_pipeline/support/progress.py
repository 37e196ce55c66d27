"""Progress bars that stay readable in a log file."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(
    items: Iterable[T], description: str, unit: str, total: int | None = None, delay: float = 2
) -> Iterable[T]:
    """Shows a bar on stderr once the work has taken `delay` seconds."""
    interval = 0.2 if sys.stderr.isatty() else 30  # seconds; a log file keeps every update
    return tqdm(items, description, total, unit=f" {unit}", mininterval=interval, maxinterval=interval, delay=delay)
