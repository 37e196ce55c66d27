"""Reads the cells of a table of boxes. A cell is text in a CSV file, and may be of any type in the other formats."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from flexrel_jax.input_pipeline.formats.tables import pick
from flexrel_jax.input_pipeline.support.errors import InputError

_BLANKS = ("", "nan", "na", "n/a", "null", "none", "-")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_SEPARATORS = re.compile(r"[\s,;]+")


class BadCell(Exception):
    """Its text is the cause under which the row is counted."""


def is_blank(cell: Any) -> bool:
    """Tells whether a cell that should hold a number, or a box, holds nothing."""
    return cell is None or cell == [] or (isinstance(cell, str | float) and str(cell).strip().lower() in _BLANKS)


def number(cell: Any, place: str) -> float:
    text = unicodedata.normalize("NFKC", str(cell)).strip()
    if _MAYBE_THOUSANDS.fullmatch(text):
        raise InputError(
            f"{place}: the comma of '{text}' may mark thousands or decimals. Write it with none, or a point."
        )
    try:
        value = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise BadCell("box that is not four numbers")
    return value


def box_numbers(cell: Any, place: str) -> tuple[float, ...] | None:
    """Reads a list of four numbers, or a text such as "[1, 2, 3, 4]". A blank gives None."""
    parts = _SEPARATORS.split(cell.strip(" []()")) if isinstance(cell, str) else cell
    if is_blank(cell) or (isinstance(parts, list) and all(map(is_blank, parts))):
        return None
    if not isinstance(parts, list) or len(parts) != 4:
        raise BadCell("box that is not four numbers")
    return tuple(number(part, place) for part in parts)


def texts(cell: Any) -> list[str]:
    """Reads a text or a list of them, without the empty ones."""
    found = []
    for item in cell if isinstance(cell, list) else [cell]:
        if isinstance(item, dict | list | bytes):
            raise BadCell("text that is not text")
        if item is not None and not (isinstance(item, float) and math.isnan(item)) and str(item).strip():
            found.append(str(item).strip())
    return found


def objects(cell: Any, columns: Mapping[str, tuple[str, ...]]) -> list[dict[str, Any]]:
    """Reads Hugging Face's `objects`, a mapping of lists or a list of mappings, as the cells of one row each."""
    if is_blank(cell):
        return []
    value = _parse_nested(cell) if isinstance(cell, str) else cell
    if isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
        return [pick(entry, columns) for entry in value]
    lists = pick(value, columns) if isinstance(value, dict) else {}
    lengths = {len(items) if isinstance(items, list) else None for items in lists.values()}
    if len(lengths) != 1 or None in lengths:
        raise BadCell("row whose objects are not lists of one length")
    return [dict(zip(lists, cells, strict=True)) for cells in zip(*lists.values(), strict=True)]


def _parse_nested(text: str) -> Any:
    """Reads JSON, or the Python literal that pandas writes to a CSV file."""
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None
