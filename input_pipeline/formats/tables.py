"""Streams the rows of a CSV, TSV or JSON Lines file, as people and spreadsheets save them."""

import csv
import io
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport

Columns = Mapping[str, Sequence[str]]  # for each column wanted, the names it may have, best first

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
MAX_CELL = 10_000_000
_DELIMITERS = ",\t;|"
_LINES_BEFORE_HEADER = 20


def text_lines(path: epath.Path) -> Iterator[str]:
    try:
        with io.TextIOWrapper(path.open("rb"), "utf-8-sig", newline="") as file:
            yield from file
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from error


def word_list(path: epath.Path) -> list[str]:
    """One entry a line. Blank lines and lines that start with # are left out."""
    return [entry for line in text_lines(path) if (entry := line.strip()) and not entry.startswith("#")]


def read_table(
    path: epath.Path, columns: Columns, skips: SkipReport, optional: Collection[str] = ()
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each row's place, for messages, and its cells under the keys of `columns`."""
    if not path.is_file():
        raise InputError(f"{path}: is not a file.")
    required = {key: names for key, names in columns.items() if key not in optional}
    read = _read_json_lines if path.suffix.lower() in (".jsonl", ".ndjson", ".json") else _read_delimited
    return read(path, columns, required, skips)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


def _match(names: Iterable[str], columns: Columns) -> dict[str, int]:
    plain = [_plain(name) for name in names]
    found = {key: [plain.index(_plain(n)) for n in known if _plain(n) in plain] for key, known in columns.items()}
    return {key: places[0] for key, places in found.items() if places}


def _wanted(columns: Columns) -> str:
    return " and ".join(f"'{known[0]}'" for known in columns.values())


def _read_json_lines(
    path: epath.Path, columns: Columns, required: Columns, skips: SkipReport
) -> Iterator[tuple[str, dict[str, Any]]]:
    rows, first_problem = 0, "it is empty"
    for number, line in enumerate(text_lines(path), 1):
        if not line.strip():
            continue
        place = f"{path.name}, line {number}"
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            entry = None
        if not isinstance(entry, dict):
            cause = "line that is not a JSON object"
        elif required.keys() - (found := _match(entry, columns)).keys():
            cause = f"line without {_wanted(required)}"
        else:
            rows, values = rows + 1, list(entry.values())
            yield place, {key: values[index] for key, index in found.items()}
            continue
        first_problem = f"the first is a {cause}" if first_problem == "it is empty" else first_problem
        skips.add(cause, place)
    if not rows:
        raise InputError(f"{path}: has no usable line: {first_problem}. JSON Lines has one whole object on each line.")


def _find_header(path: epath.Path, columns: Columns) -> tuple[int, str, list[str]]:
    """The header may come after a title, and it shows which delimiter is in use."""
    top = list(itertools.islice(text_lines(path), _LINES_BEFORE_HEADER))
    for (number, line), delimiter in itertools.product(enumerate(top), _DELIMITERS):
        names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if len(_match(names, columns)) == len(columns):
            return number + 1, delimiter, names
    start = f"It starts: {top[0].strip()[:80]!r}" if top else "It is empty"
    raise InputError(f"{path}: has no header row with the columns {_wanted(columns)}. {start}.")


def _read_delimited(
    path: epath.Path, columns: Columns, required: Columns, skips: SkipReport
) -> Iterator[tuple[str, dict[str, Any]]]:
    csv.field_size_limit(MAX_CELL)
    header_lines, delimiter, names = _find_header(path, required)
    found, width = _match(names, columns), max(index + 1 for index, name in enumerate(names) if name.strip())

    def rows(**dialect: Any) -> Iterator[tuple[int, list[str]]]:
        lines = (line.rstrip(" \r\n") + "\n" for line in itertools.islice(text_lines(path), header_lines, None))
        reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **dialect), header_lines + 1
        try:
            for cells in reader:
                yield start, cells
                start = header_lines + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f'{path}, line {start}: {error}. A quote inside a quoted cell is written "".') from error

    # A stray quote would swallow the rows after it, so the quoting is checked before any row is used.
    dialect: dict[str, Any] = {"strict": True}
    try:
        sum(1 for _ in rows(**dialect))
    except InputError:
        if delimiter != "\t":
            raise
        dialect = {"quoting": csv.QUOTE_NONE}  # in plain TSV a quote is only text
    for number, cells in rows(**dialect):
        place = f"{path.name}, line {number}"
        if any(cell.strip() for cell in cells[width:]):
            skips.add(f"row with more cells than the header (quote a text that holds {delimiter!r})", place)
        elif any(cell.strip() for cell in cells) and _match(cells, columns) != found:
            yield place, {key: cells[index].strip() if index < len(cells) else "" for key, index in found.items()}
