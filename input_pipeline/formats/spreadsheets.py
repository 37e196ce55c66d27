"""Writes tables for people to open in a spreadsheet."""

import csv
import io
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from flexrel_jax.input_pipeline.support.files import write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: epath.Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Writes rows under a header of every key that they have, in order of first use."""
    columns = dict.fromkeys(itertools.chain.from_iterable(rows))
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns))
    writer.writeheader()
    for row in rows:
        writer.writerow({column: _escape_formula(cell) for column, cell in row.items()})
    write_atomically(path, text.getvalue().encode(errors="replace"))


def _escape_formula(cell: Any) -> Any:
    """Puts an apostrophe before a text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell
