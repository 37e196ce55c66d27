"""Writes tables for people to open in a spreadsheet."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from flexrel_jax.input_pipeline.support.files import write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: epath.Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """A text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.DictWriter(text := io.StringIO(), list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {k: f"'{v}" if isinstance(v, str) and v.startswith(_FORMULA_STARTS) else v for k, v in row.items()}
        )
    write_atomically(path, text.getvalue().encode(errors="replace"))
