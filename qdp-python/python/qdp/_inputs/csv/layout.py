"""The rule that finds a file's delimiter, title and header in its first lines, as `docs/data-reference.md`
states it."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qdp._errors import FileFormatError
from qdp._inputs.csv.records import columns, is_plain, stripped
from qdp._inputs.paths import CsvFile
from qdp._inputs.selection import Name

NULLS = ["", "na", "n/a", "<na>", "nan", "null", "none", "?"]
FALSES, TRUES = ["false", "f", "no"], ["true", "t", "yes"]
#: With either decimal mark, so that the wrong one is reported and not misread.
NUMBER = r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)"
is_number = re.compile(f"'?{NUMBER}'?", re.IGNORECASE | re.ASCII).fullmatch

#: What people and programs also write for a missing value. It is not read as one, but it is no name either.
_is_placeholder = re.compile(
    r"[\W_]*|#[a-z/0]+[!?]?|n\.? ?[ad]\.?|-nan|nat|nil|missing|undefined|unknown|\\n", re.IGNORECASE
).fullmatch
_is_complex = re.compile(rf"\(?(?:{NUMBER})?(?:{NUMBER})[ij]\)?", re.IGNORECASE | re.ASCII).fullmatch

Record = list[str]


class Layout(NamedTuple):
    delimiter: str
    #: The lines above the first row.
    top: int
    #: Its cells, if there is one.
    header: Record | None
    #: What each column holds in the first rows: "number", "truth", "text" or, if nothing, "null".
    kinds: list[str]
    #: The last column is empty so far, and has no name.
    has_spare: bool
    #: The header is a comment, so the columns have their positions too.
    is_comment: bool = False


def _kind(cell: str) -> str:
    word = cell.lower()
    return (
        "number"
        if is_number(cell)
        else "null"
        if word in NULLS
        else "truth"
        if word in FALSES + TRUES
        else "text"
    )


def _column_kind(cells: tuple[str, ...]) -> str:
    if any(map(is_number, cells)):
        return "number"
    return min({*map(_kind, cells), "null"}, key=["text", "truth", "null"].index)


def _numbers(record: Record) -> int:
    return sum(map(bool, map(is_number, record)))


class _Split(NamedTuple):
    delimiter: str
    #: That of the records that hold the most numbers.
    width: int
    #: Each with the number of lines up to its end.
    records: list[tuple[int, Record]]

    def numbers(self) -> Iterator[int]:
        """In each record of that width. Finding them all takes longer than parsing the file."""
        return (_numbers(record) for _, record in self.records if len(record) == self.width)


def _split(lines: list[str], delimiter: str) -> _Split:
    records = stripped(lines, delimiter)
    counts = collections.Counter(dict.fromkeys((len(record) for _, record in reversed(records)), 0))
    for _, record in records if len(counts) > 1 else ():
        counts[len(record)] += _numbers(record)
    return _Split(delimiter, counts.most_common(1)[0][0] if records else 1, records)


def _best_split(lines: list[str], options: CsvFile) -> _Split:
    text = "".join(lines)
    marks = "\t;|" + "," * (options.decimal == "." or '"' in text)
    splits = [_split(lines, mark) for mark in options.delimiter or marks if mark in text]
    if not (options.delimiter or any(split.width > 1 and any(split.numbers()) for split in splits)):
        splits.append(_split(lines, " "))
    if several := [split for split in splits if split.width > 1]:
        return max(several, key=lambda split: sum(split.numbers())) if several[1:] else several[0]
    return _split(lines, options.delimiter or ("\t" if options.decimal == "," else ","))


def _telling(lines: list[str]) -> list[str]:
    """Where all but the first are rows of plain numbers, a few tell as much as all, once they outweigh the
    first."""
    rest, marks = "".join(lines[1:]), [mark for mark in "\t;|," if mark in lines[-1]] if lines else []
    if len(marks) != 1 or not is_plain(rest, marks[0]):
        return lines
    width = lines[-1].count(marks[0]) + 1
    found = columns(rest, marks[0], width, [*range(width)])
    are_finite = found and np.isfinite(found[0]).all()
    return lines[: 4 + len(lines[0]) // width] if are_finite else lines


def _is_header(first: Record, kinds: list[str], names: list[Name]) -> bool:
    own = [*map(_kind, first)]
    pairs = list(zip(own, kinds, strict=True))
    has_words = any(
        below in ("number", "truth") and cell not in (below, "null", "number") for cell, below in pairs
    )
    positions = [name for name in names if isinstance(name, int) and 0 <= name < len(first)]
    numbered = list(itertools.dropwhile(lambda cell: not cell, first))
    index = first[: len(first) - len(numbered)]
    if index and numbered[:2] == ["0", "1"]:  # pandas may have added named columns to the numbered ones.
        return True
    is_pandas = bool(numbered) and numbered == [*map(str, range(len(numbered)))]
    could_be_names = bool(positions) and {*map(str, positions)} <= {*first}
    is_named = any(
        kind != "null" and not _is_placeholder(cell) for cell, kind in zip(first, own, strict=True)
    )
    if (
        is_named
        and "number" not in own
        and ("truth", "truth") not in pairs
        and (has_words or "null" not in own)
    ):
        return True
    if {str(name) for name in names if name not in positions} & {*first} - {""} or (is_pandas and index):
        return True
    if could_be_names and (is_pandas or has_words):
        return True
    if is_named and has_words and "number" not in own:
        return True
    if has_words or is_pandas or could_be_names:
        raise FileFormatError(
            f"the first line, {','.join(first)!r:.60}, could be a header or a row; say which with "
            "CsvFile(path, header=True) or header=False"
        )
    return False


def _check_title(title: list[Record], first: Record, delimiter: str) -> None:
    """Above a table that has no header of words, a line that could be a row or the header is not skipped."""
    halves = len(first) == 2 and delimiter in ", " and first[1].isdigit() and len(title[-1]) == 1
    for record in title:
        is_comment = record[0] == "#" or record[0].startswith("# ")
        if not is_comment and (_numbers(record) or (record is title[-1] and (halves or len(record) > 1))):
            raise FileFormatError(
                f"the line {delimiter.join(record)!r:.60} has {len(record)} cells, but the rows have "
                f"{len(first)}. If it is a title, set CsvFile's skip_rows; if the rows have decimal commas, "
                'set decimal=","; if they start with an unnamed index, skip it and choose columns by position'
            )


def _padding(table: list[Record], options: CsvFile, names: list[Name]) -> int:
    """How many records above the header are blank lines or titles that a spreadsheet has filled up with
    delimiters. Without a header they are rows."""
    count = len(
        [*itertools.takewhile(lambda each: len(each) > 1 and not any(each[1:]) and not _numbers(each), table)]
    )
    if options.header is False or not 0 < count < len(table):
        return 0
    first, kinds = table[count], [*map(_column_kind, zip(*table[count + 1 :], strict=True))]
    if any(map(any, table[:count])):  # The first could be the header itself, unless the next cannot be a row.
        has_words = ("text", "number") in zip(map(_kind, first), kinds, strict=False)
        is_header = has_words and not _numbers(first) and not all(map(_is_placeholder, first[1:]))
        return count * (is_header and options.skip_rows is None)
    return count * (options.header is True or _is_header(first, kinds or ["null"] * len(first), names))


def _refuse_complex(cells: Record) -> None:
    if cells and all(map(_is_complex, cells)):
        raise FileFormatError(
            f"it holds complex numbers, such as {cells[0]:.60}, which text cannot give; save them as .npy"
        )


def find(lines: list[str], options: CsvFile, names: list[Name]) -> Layout:
    """`names` are the columns that the caller mentions."""
    if lines and re.fullmatch(r"sep=.\s*", lines[0]):  # Excel's note of the delimiter is no record.
        lines = ["\n", *lines[1:]]
    delimiter, width, found = _best_split(_telling(lines), options)
    if not found:
        raise FileFormatError("the file is empty, so it has no rows")
    records = [record for _, record in found]
    has_spare = width > 1 and not any(record[-1] for record in records if len(record) == width)

    def is_row(record: Record) -> bool:
        return (
            len(record) == width
            or (len(record) == width + 1 and not record[-1])
            or (has_spare and len(record) == width - 1)
        )

    # A line of nothing but numbers is never a title.
    start = next(at for at, record in enumerate(records) if is_row(record) or _numbers(record) == len(record))
    if options.skip_rows is not None:
        start = 0
    if not is_row(records[start]):
        width, has_spare = len(records[start]), False
        start = next(at for at, record in enumerate(records) if is_row(record))
    table = [
        (at, record if len(record) == width else [*record, ""][:width])
        for at, record in enumerate(records)
        if at >= start and is_row(record)
    ]
    shown = slice(width - has_spare)
    del table[: _padding([record[shown] for _, record in table], options, names)]
    start, (first, *rest) = table[0][0], [record for _, record in table]
    _refuse_complex(first + (rest[0] if rest else []))
    kinds = [*map(_column_kind, zip(*rest, strict=True))] or ["null"] * width
    has_header = _is_header(first[shown], kinds[shown], names) if options.header == "auto" else options.header
    if (
        start
        and (not has_header or _numbers(first))
        and (options.header is not False or any(map(_numbers, records[:start])))
    ):
        _check_title([record for record in records[:start] if any(record)], first[shown], delimiter)
    if has_header:  # NumPy writes it as a comment.
        name = re.sub(r"^#\s+", "", first[0])
        return Layout(delimiter, found[start][0], [name, *first[1:]], kinds, has_spare, name != first[0])
    kinds = [*map(_column_kind, zip(first, *rest, strict=True))]
    top, (mark, *header) = found[start - 1] if start else (0, [""])
    is_comment = mark == "#" and len(header) == width and not _numbers(header) and options.header == "auto"
    return Layout(delimiter, top, header if is_comment else None, kinds, has_spare, is_comment)
