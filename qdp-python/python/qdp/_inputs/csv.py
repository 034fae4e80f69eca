"""CSV and TSV, which DuckDB parses.

DuckDB finds the dialect and the header. It also drops whatever lines stand in its way at the top of a file,
and cannot know a pandas index, so its findings are checked here before any row is used.
"""

from __future__ import annotations

import glob
import itertools
import os
import re
from typing import Any

from qdp._arguments import optional_module
from qdp._errors import FileFormatError, InvalidInputError

#: Lines that DuckDB looks at, and a few more for a title and a header.
_SAMPLE_LINES = 20_500
_BATCH_VALUES = 1 << 21
#: Each of DuckDB's threads holds a few buffers of the file, so both are bounded. A line may have 2 MB.
_MAX_THREADS, _BUFFER_BYTES = 4, 8 << 20
#: Whole numbers are read as doubles, since a later row may have a fraction.
#: No line is a comment: "#N/A" is a cell.
_OPTIONS = "auto_type_candidates=['BOOLEAN', 'DOUBLE', 'VARCHAR'], comment='', hive_partitioning=false"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_DECIMAL_COMMAS = re.compile(r'(?=.*\d,\d)(?=.*([;\t]|"-?\d+,\d+"))[-+\deE.,;"\s]+')


def _cells(line: str, delimiters: str) -> list[str]:
    return [cell.strip().strip('"') for cell in re.split(f"[{re.escape(delimiters)}]", line.rstrip("\n"))]


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _head(path: str, count: int) -> list[str]:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return list(itertools.islice(file, count))


def _check_rows(path: str, lines: list[str]) -> None:
    """Refuses decimal commas and rows of differing length, either of which misleads DuckDB."""
    widths = []
    for line in lines:
        if _DECIMAL_COMMAS.fullmatch(line):
            raise FileFormatError(f"{path}: it seems to have decimal commas; save it with decimal points")
        cells = _cells(line, ",;\t|")
        if any(cells) and all(map(_NUMBER.fullmatch, filter(None, cells))):
            widths.append(len(cells))
    for row, width in enumerate(widths):
        if width != widths[0]:
            message = (
                f"it has {width} values where the first row has {widths[0]}; rows must be of equal length"
            )
            raise InvalidInputError(f"{path}: row {row}: {message}", row)


def _check_title(path: str, title: list[str], first: list[str], delimiter: str) -> None:
    """Checks the last line that DuckDB skipped above a table in which it found no header."""
    if len(title) == 1 and not (delimiter == "," and len(first) == 2 and first[1].isdigit()):
        return
    raise FileFormatError(
        f"{path}: the line {delimiter.join(title)!r:.60} has {len(title)} fields, but the rows have "
        f"{len(first)}. If it is a title, remove it; if it is the header, the rows have decimal commas or an "
        "unnamed index column, so save the file without them"
    )


def _has_header(
    path: str, first: list[str], detected: bool, columns: list[str] | None, label: str | None
) -> bool:
    """Settles the cases in which a header looks like numbers."""
    if columns is not None or label in first:
        return detected or set(columns or []).issubset(first)
    names = list(itertools.dropwhile(lambda cell: not cell, first))
    numbered = bool(names) and names == [str(number) for number in range(len(names))]
    if numbered and names != first:
        return True
    if numbered or (detected and any(map(_NUMBER.fullmatch, first))):
        raise FileFormatError(
            f"{path}: the first line, {','.join(first)!r:.60}, could be a header, such as pandas writes, or "
            f"a row. If it is a header, name the features, as in columns={names[:2]}; if it is a row of "
            "numbers, save the file with a header of words"
        )
    return detected


def _check_text(path: str, table: Any, names: list[str], only_column: bool) -> list[str]:
    """Refuses text among the numbers of these columns. Returns those that hold no number at all."""
    faults, wordy = [], []
    for name in names:
        cells = table.select(f"row_number() OVER () - 1 AS at, {_quoted(name)}::VARCHAR AS cell")
        bad = "try_cast(cell AS DOUBLE) IS NULL" + ("" if only_column else " AND cell IS NOT NULL")
        if found := cells.filter(bad).limit(1).fetchall():
            if cells.filter("try_cast(cell AS DOUBLE) IS NOT NULL").limit(1).fetchall():
                faults.append((found[0][0], name, found[0][1]))
            else:
                wordy.append(name)
    if not faults:
        return wordy
    row, name, cell = min(faults, key=lambda fault: fault[0])
    problem = f"has the text {cell!r:.40} among numbers; correct it" + ", or remove a title row" * (row == 0)
    if cell is None:
        problem = 'has a null or a blank line; remove it, or set null_handling="fill_zero"'
    raise InvalidInputError(f"{path}: row {row}: column {name!r} {problem}", row)


def _labels(table: Any, column: str, kind: str) -> Any:
    """Class numbers stay whole numbers, and text stays text."""
    other = f"try_cast({column} AS BIGINT) IS DISTINCT FROM {column}"
    is_whole = kind == "DOUBLE" and not table.filter(other).limit(1).fetchall()
    return table.select(f"{column}::BIGINT AS {column}" if is_whole else column)


def _features(
    connection: Any, path: str, columns: list[str] | None, fill_zero: bool, label: str | None
) -> Any:
    pattern = "'" + glob.escape(os.path.abspath(path)).replace("'", "''") + "'"
    sniff = f"SELECT Delimiter, SkipRows, HasHeader FROM sniff_csv({pattern}, {_OPTIONS})"
    [(delimiter, skipped, detected)] = connection.execute(sniff).fetchall()
    lines = _head(path, skipped + 2)
    _check_rows(path, lines)
    first = _cells("".join(lines[skipped : skipped + 1]), delimiter)
    header = _has_header(path, first, detected, columns, label)
    if not header and (titles := [line for line in lines[:skipped] if line.strip()]):
        _check_title(path, _cells(titles[-1], delimiter), first, delimiter)

    settled = f"header={header}, skip={skipped}, buffer_size={_BUFFER_BYTES}"
    table = connection.sql(f"FROM read_csv({pattern}, {settled}, {_OPTIONS})")
    types = dict(zip(table.columns, map(str, table.types), strict=True))
    index_columns = len(list(itertools.takewhile(lambda cell: not cell, first))) if header else 0
    if label is not None and label in types and columns == [label]:
        return _labels(table, _quoted(label), types[label])
    others = [name for name in list(types)[index_columns:] if name != label]
    names = others if columns is None else list(dict.fromkeys(columns))
    blanks = len(types) == 1 and not fill_zero and "DOUBLE" in types.values()
    suspects = [name for name in names if types.get(name) == "VARCHAR" or (blanks and name in types)]
    if "VARCHAR" in map(types.get, names) or not set(names).issubset(types):
        _check_rows(path, _head(path, _SAMPLE_LINES))
    if not names or not set(names).issubset(types):
        return table  # The core lists the columns that there are.
    wordy = _check_text(path, table, suspects, blanks)
    casts = (_quoted(name) + ("" if name in wordy else f"::DOUBLE AS {_quoted(name)}") for name in names)
    return table.select(", ".join(casts))


def read(path: str, columns: list[str] | None, fill_zero: bool, label: str | None) -> Any:
    """An Arrow stream of the file's feature columns."""
    duckdb = optional_module("duckdb", "csv")
    optional_module("pyarrow", "csv")
    threads = min(len(os.sched_getaffinity(0)), _MAX_THREADS)
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": "", "threads": threads}
    )
    try:
        connection.execute("SET enable_progress_bar = false").fetchall()
        table = _features(connection, path, columns, fill_zero, label)
        return table.to_arrow_reader(max(_BATCH_VALUES // len(table.columns), 1))
    except duckdb.Error as error:
        _check_rows(path, _head(path, _SAMPLE_LINES))
        cause = " ".join(str(error).split("\n\n")[0].split("The search space")[0].split())
        raise FileFormatError(
            f"{path}: it cannot be read as CSV ({cause}); save it as UTF-8, with one delimiter and one kind "
            "of line end"
        ) from None
