"""A count of what was left out of the data, and of what was kept with a doubt, by cause."""

import contextlib
import functools
import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

logger = logging.getLogger(__name__)

_EXAMPLES_KEPT = 5
_ITEMS_NAMED = 1000  # of one cause, by `SkipLog`
_IDENTITIES_KEPT = 100_000  # bounds memory; past it, a record met again in a later epoch is counted again


class SkipReport:
    """Counts each skipped item once, however many epochs meet it. Safe to share between threads."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = defaultdict(list)
        self._seen: set[tuple[str, str]] = set()
        self._recorded: list[tuple[str, str]] | None = None
        self._lock = threading.Lock()

    def add(self, cause: str, item: str) -> None:
        """Counts one thing that was left out.

        Args:
            cause: Why, in a few words that are the same for every such item, as in "empty box".
            item: Which one, so that a user can find it, as in "image 12, region 3".
        """
        with self._lock:
            if (cause, item) in self._seen:
                return
            if len(self._seen) < _IDENTITIES_KEPT:
                self._seen.add((cause, item))
            if self._recorded is not None:
                self._recorded.append((cause, item))
            self.counts[cause] += 1
            if len(self._examples[cause]) < _EXAMPLES_KEPT:
                self._examples[cause].append(item)
            self._on_new(cause, item)

    def _on_new(self, cause: str, item: str) -> None:
        pass

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[tuple[str, str]]]:
        """Yields a list that gets the cause and the item of all that is counted in the block, for another report."""
        self._recorded = []
        try:
            yield self._recorded
        finally:
            self._recorded = None

    def warn(self, cause: str, item: str) -> None:
        """Counts one thing that was kept, although it may be misread. The arguments are as for `add`."""
        self.warnings.add(cause, item)

    @functools.cached_property
    def warnings(self) -> "SkipReport":
        return SkipReport()

    def merge(self, other: dict[str, dict[str, Any]]) -> None:
        """Adds what another report's `as_dict` gave."""
        for cause, entry in other.items():
            self.counts[cause] += entry["count"]
            examples = self._examples[cause] + entry["examples"]
            self._examples[cause] = examples[:_EXAMPLES_KEPT]

    def take(self) -> "SkipReport":
        """Moves what has been counted so far to a new report."""
        taken = SkipReport()
        taken.merge(self.as_dict())
        self.counts.clear()
        self._examples.clear()
        self._seen.clear()
        return taken

    def as_dict(self) -> dict[str, dict[str, Any]]:
        """Gives each cause's count and first few examples, as `skipped.json` holds them."""
        with self._lock:
            return {
                cause: {"count": count, "examples": list(self._examples[cause])}
                for cause, count in sorted(self.counts.items())
            }

    def log(self) -> None:
        """Logs one warning for each cause."""
        for cause, entry in self.as_dict().items():
            logger.warning("Skipped %s: %s, such as %s", f"{entry['count']:,}", cause, entry["examples"][0])
        for cause, entry in self.warnings.as_dict().items():
            logger.warning("Warning, for %s: %s, such as %s", f"{entry['count']:,}", cause, entry["examples"][0])


class SkipLog(SkipReport):
    """Also names each item as it is met, for work in which a user wants to mend every one."""

    def _on_new(self, cause: str, item: str) -> None:
        if self.counts[cause] <= _ITEMS_NAMED:
            logger.warning("Leaving out %s: %s", item, cause)
