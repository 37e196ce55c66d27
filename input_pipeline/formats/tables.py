"""Streams the rows of a CSV, TSV, Parquet or JSON Lines file, as people and spreadsheets save them."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.json_text import BadJson, HalfCharacter, parse_json
from flexrel_jax.input_pipeline.support.progress import line_progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

Columns = Mapping[str, Sequence[str]]  # for each column wanted, the names it may have, best first

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
MAX_CELL = 10_000_000  # characters
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DELIMITERS = ",\t;|"
_LINES_BEFORE_HEADER = 20
_PARQUET_ROWS = 256  # at a time; a row may hold an image
_FILE_NAME = re.compile(r'[^"]+\.[a-zA-Z]\w{1,4}')
_NUMBER_OR_ID = re.compile(r"(?=\D*\d)[\w.+-]+")


class TableRow(NamedTuple):
    place: str  # the file and the line, for messages
    cells: dict[str, Any]  # under the keys of the columns that were asked for


class _Header(NamedTuple):
    line_number: int  # from 1
    delimiter: str
    names: list[str]

    @property
    def width(self) -> int:
        """The number of columns, without unnamed ones at the end."""
        return 1 + max(position for position, name in enumerate(self.names) if name.strip())


class _UnusableLine(Exception):
    """Its text is the cause under which the line is counted."""


def text_lines(path: epath.Path) -> Iterator[str]:
    """Streams the lines of a UTF-8 file, with their line ends."""
    try:
        with io.TextIOWrapper(path.open("rb"), "utf-8-sig", newline="") as file:
            yield from line_progress(file, path.name)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from error


def word_list(path: epath.Path) -> list[str]:
    """Reads a file with one entry on each line. Blank lines and lines that start with # are left out."""
    entries = (line.strip() for line in text_lines(path))
    return [entry for entry in entries if entry and not entry.startswith("#")]


def read_table(
    path: epath.Path, columns: Columns, skips: SkipReport, optional: Collection[str] = ()
) -> Iterator[TableRow]:
    """Streams the wanted columns of a table.

    Args:
        path: A JSON Lines or Parquet file, told by its suffix, or else a delimited file with a header row.
        columns: For each key wanted in a row, the names that its column may have. Case and punctuation are ignored.
        skips: Counts the rows that cannot be used.
        optional: The keys of `columns` that the file may lack.
    """
    if not path.is_file():
        raise InputError(f"{path}: is not a file.")
    required = {key: names for key, names in columns.items() if key not in optional}
    if path.suffix.lower() == ".parquet":
        return _read_parquet(path, columns, required)
    read = _read_json_lines if path.suffix.lower() in _JSON_SUFFIXES else _read_delimited
    return read(path, columns, required, skips)


@functools.lru_cache(1024)  # every line of JSON Lines has the same keys
def _comparable(name: str) -> str:
    """Makes "Image ID" and "image_id" the same."""
    return re.sub(r"[\W_]+", "", name.lower())


def _find_columns(names: Iterable[str], columns: Columns) -> dict[str, int]:
    """Gives the position among `names` of each wanted column that is there."""
    present = [_comparable(name) for name in names]
    positions = {}
    for key, candidates in columns.items():
        for candidate in map(_comparable, candidates):
            if candidate in present:
                positions[key] = present.index(candidate)
                break
    return positions


def _listed(columns: Columns) -> str:
    """Names the columns for a message."""
    return " and ".join(f"'{names[0]}'" for names in columns.values())


def pick(entry: Mapping[str, Any], columns: Columns) -> dict[str, Any]:
    """Takes those of the wanted columns that a mapping has."""
    values = list(entry.values())
    return {key: values[position] for key, position in _find_columns(entry, columns).items()}


def _read_parquet(path: epath.Path, columns: Columns, required: Columns) -> Iterator[TableRow]:
    import pyarrow.parquet  # slow to import

    try:
        with path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file)
            names = table.schema_arrow.names
            positions = _find_columns(names, columns)
            if not required.keys() <= positions.keys():
                raise InputError(f"{path}: lacks the columns {_listed(required)}. It has: {', '.join(names)}.")
            name_of = {key: names[position] for key, position in positions.items()}
            batches = table.iter_batches(_PARQUET_ROWS, columns=sorted(set(name_of.values())))
            entries = itertools.chain.from_iterable(batch.to_pylist() for batch in batches)
            for number, entry in enumerate(line_progress(entries, path.name), 1):
                yield TableRow(f"{path.name}, row {number}", {key: entry[name] for key, name in name_of.items()})
    except pyarrow.ArrowException as error:
        raise InputError(f"{path}: is not a whole Parquet file: {error}") from error


def _read_json_lines(path: epath.Path, columns: Columns, required: Columns, skips: SkipReport) -> Iterator[TableRow]:
    has_rows = False
    first_cause = ""
    file_name = path.name
    for number, line in enumerate(text_lines(path), 1):
        if not line.strip():
            continue
        place = f"{file_name}, line {number}"
        try:
            cells = _json_cells(line, place, columns, required)
        except _UnusableLine as cause:
            first_cause = first_cause or str(cause)
            skips.add(str(cause), place)
        else:
            has_rows = True
            yield TableRow(place, cells)
    if not has_rows:
        problem = f"the first is a {first_cause}" if first_cause else "it is empty"
        raise InputError(f"{path}: has no usable line: {problem}. JSON Lines has one whole object on each line.")


def _json_cells(line: str, place: str, columns: Columns, required: Columns) -> dict[str, Any]:
    """Picks the wanted columns from a line."""
    try:
        entry = parse_json(line, place)
    except HalfCharacter as error:
        raise _UnusableLine("line with half of an emoji") from error
    except BadJson:
        entry = None
    if not isinstance(entry, dict):
        raise _UnusableLine("line that is not a JSON object")
    cells = pick(entry, columns)
    if not required.keys() <= cells.keys():
        raise _UnusableLine(f"line without {_listed(required)}")
    return cells


def _read_delimited(path: epath.Path, columns: Columns, required: Columns, skips: SkipReport) -> Iterator[TableRow]:
    csv.field_size_limit(MAX_CELL)
    header = _find_header(path, required)
    positions = _find_columns(header.names, columns)
    width = header.width
    file_name = path.name

    for number, raw_cells in _split_rows(path, header, quoted=_is_quoted(path, header)):
        place = f"{file_name}, line {number}"
        cells = [cell.strip() for cell in raw_cells]
        if any(cells[width:]):
            skips.add(f"row with more cells than the header (quote a text that holds {header.delimiter!r})", place)
            continue
        repeats_header = _find_columns(cells, columns) == positions  # as where files were joined end to end
        if repeats_header or not any(cells):
            continue
        cells += [""] * (len(header.names) - len(cells))
        yield TableRow(place, {key: cells[position] for key, position in positions.items()})


def _find_header(path: epath.Path, required: Columns) -> _Header:
    """Finds the header row, which may come after a title, and shows which delimiter is in use."""
    first_lines = list(itertools.islice(text_lines(path), _LINES_BEFORE_HEADER))
    for number, line in enumerate(first_lines, 1):
        for delimiter in _DELIMITERS:
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len(_find_columns(names, required)) == len(required):
                return _Header(number, delimiter, names)
    start = f"It starts: {first_lines[0].strip()[:80]!r}" if first_lines else "It is empty"
    raise InputError(f"{path}: has no header row with the columns {_listed(required)}. {start}.")


def _is_quoted(path: epath.Path, header: _Header) -> bool:
    """Checks the whole file's quoting before any row is used, since a stray quote would swallow the rows after it.

    Bad quoting is an error, except in a TSV file: plain TSV has no quoting, and a quote in it is only text.
    """
    try:
        for _ in _split_rows(path, header, quoted=True):
            pass
    except InputError:
        if header.delimiter != "\t":
            raise
        return False
    return True


def _split_rows(path: epath.Path, header: _Header, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    """Yields the cells of each row below the header, with the number of the line that the row starts on."""
    row_lines: list[str] = []  # those that the reader has taken for its current row

    def lines() -> Iterator[str]:
        for line in itertools.islice(text_lines(path), header.line_number, None):
            row_lines.append(line)
            yield line.rstrip(" \r\n") + "\n"

    quoting: Final = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines(), delimiter=header.delimiter, skipinitialspace=True, quoting=quoting, strict=quoted)
    number = header.line_number + 1
    try:
        for cells in reader:
            if len(row_lines) > 1 and _are_separate_rows(row_lines, header):
                last = number + len(row_lines) - 1
                raise csv.Error(f"a quote opens here and closes on line {last}, which makes one cell of several rows")
            yield number, cells
            number += len(row_lines)
            row_lines.clear()
    except csv.Error as error:
        raise InputError(f'{path}, line {number}: {error}. A quote inside a quoted cell is written "".') from error


def _are_separate_rows(lines: Sequence[str], header: _Header) -> bool:
    """Tells rows that two stray quotes have joined from one row with a text of several lines.

    They are rows if a later line has every column too, with a file name or a number wherever the first line has one.
    """
    first, *later = ([cell.strip() for cell in line.split(header.delimiter)] for line in lines)
    if len(first) < header.width:
        return False
    patterns = {}
    for position, cell in enumerate(first[: header.width]):
        for pattern in (_NUMBER_OR_ID, _FILE_NAME):
            if pattern.fullmatch(cell):
                patterns[position] = pattern

    def is_a_row(cells: list[str]) -> bool:
        has_every_column = len(cells) >= header.width
        return has_every_column and all(pattern.fullmatch(cells[position]) for position, pattern in patterns.items())

    return bool(patterns) and any(map(is_a_row, later))
