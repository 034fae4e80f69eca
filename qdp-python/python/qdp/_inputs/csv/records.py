"""Cuts text into records and cells, with the core's parser."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TextIO, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qdp._errors import FileFormatError
from qdp._extension import native

MAX_LINE, _BLOCK, _READS = 1 << 24, 1 << 21, 32
#: The parser takes one byte for the delimiter, so this stands for a longer one.
_SEPARATOR = "\x1f"
_RECORDS = pa.list_(pa.string())

#: Many records, of which a blank line is a null; or plain text, whose cells are taken straight from it if
#: they can be.
Block: TypeAlias = "pa.ListArray | str"


def read_line(file: TextIO) -> str:
    if len(line := file.readline(MAX_LINE)) == MAX_LINE:
        raise FileFormatError(
            f"a line has more than {MAX_LINE} characters; save such rows as .npy or Parquet"
        )
    return line


class _Parsed(NamedTuple):
    cells: pa.StringArray
    #: Where each record starts among them, and the last ends. A blank line has none.
    bounds: Any
    #: For each record, the number of lines up to its end.
    lines: Any
    has_misplaced_quote: bool
    #: The last record's text, if it ends inside quotes.
    unfinished: str

    def records(self) -> pa.ListArray:
        """Those that are whole. A blank line is a null."""
        are_filled = np.packbits(self.bounds[1:] > self.bounds[:-1], bitorder="little")
        count, buffers = (
            len(self.lines) - bool(self.unfinished),
            [*map(pa.py_buffer, (are_filled, self.bounds))],
        )
        return pa.Array.from_buffers(_RECORDS, count, buffers, children=[self.cells])


def _strings(cells: bytes, ends: bytes) -> pa.StringArray:
    return pa.StringArray.from_buffers(len(ends) // 4 - 1, pa.py_buffer(ends), pa.py_buffer(cells))


def _parsed(text: str, delimiter: str) -> _Parsed:
    mark = delimiter if delimiter.isascii() else _SEPARATOR
    text = text.replace("\t" if delimiter == " " else delimiter, mark)
    raw = (text if text.endswith(("\n", "\r")) else text + "\n").encode()
    (values, ends, bounds, lines), is_misplaced, start = native.csv_records(raw, ord(mark))
    cells = _strings(values, ends)
    return _Parsed(
        cells if mark == delimiter else pc.replace_substring(cells, mark, delimiter),
        np.frombuffer(bounds, np.int32),
        np.frombuffer(lines, np.int32),
        is_misplaced,
        "" if start is None else raw[start:].decode(),
    )


def stripped(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """The records that are not blank, each with the number of lines up to its end. Any quoting passes."""
    own = _parsed("".join(lines), delimiter)
    cells = [*map(str.strip, own.cells.to_numpy(False))]
    found = zip(own.lines.tolist(), itertools.pairwise(own.bounds.tolist()), strict=True)
    return [(end, cells[start:stop]) for end, (start, stop) in found if stop > start]


def is_plain(text: str, delimiter: str) -> bool:
    """Whether it has no quotes, and ends with a line of several cells that are not all empty."""
    last = text[text.rfind("\n", 0, -1) + 1 :]
    is_filled = (
        last.endswith("\n")
        and "\r" not in last[:-2]
        and delimiter in last
        and last.replace(delimiter, "").strip()
    )
    return bool(is_filled) and delimiter.isascii() and delimiter != " " and '"' not in text


def parsed(block: Block, delimiter: str) -> pa.ListArray:
    return _parsed(block, delimiter).records() if isinstance(block, str) else block


class Text:
    """The rest of a file, a block of whole lines at a time."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._next: str | Exception | None = None

    def read_ahead(self) -> None:
        """An error is left for its turn. Each large read would get fresh memory from the system, which is
        slow."""
        if self._next is None:
            try:
                pieces = iter(lambda: self._file.read(_BLOCK // _READS), "")
                self._next = "".join([*itertools.islice(pieces, _READS), read_line(self._file)])
            except Exception as error:
                self._next = error

    def read(self) -> str:
        self.read_ahead()
        found, self._next = self._next, None
        if isinstance(found, Exception):
            raise found
        return found or ""


def blocks(rest: Text, head: list[str], delimiter: str) -> Iterator[Block]:
    """The records of `head` and of the rest of the file, many at a time."""
    left = "".join(head)
    while text := left + (more := rest.read()):
        if is_plain(text, delimiter):
            left = ""
            yield text
            continue
        for attempt in range(2):
            # Spark writes a quote inside quotes as \", which RFC 4180 rules out.
            own = _parsed(text.replace('\\"', '""') if attempt else text, delimiter)
            left = own.unfinished
            if not (own.has_misplaced_quote or (left and (not more or len(left) > 2 * MAX_LINE))):
                break
        else:
            raise FileFormatError(
                "a quote is misplaced or never closed; write a quote inside quotes twice, or check CsvFile's "
                "delimiter and skip_rows"
            )
        if len(records := own.records()):
            yield records


def columns(
    text: str,
    delimiter: str,
    width: int,
    places: list[int],
    beside: int | None = None,
    meanwhile: Callable[[], None] | None = None,
) -> tuple[Any, pa.StringArray] | None:
    """Of plain text, the numbers of these columns, one after another, and the cells of any column `beside`
    them. None unless each line has so many cells, and the former are all plain numbers."""
    found = native.csv_columns(text, ord(delimiter), width, places, beside, meanwhile)
    return None if found is None else (np.frombuffer(found[0]), _strings(*found[1:]))


def _filled_length(block: pa.ListArray) -> int:
    """Up to its last record that is neither a blank line nor delimiters alone."""
    if (last := block[-1].as_py()) is not None and (len(last) == 1 or "".join(last).strip()):
        return len(block)
    filled = pc.list_parent_indices(block).filter(pc.not_equal(pc.utf8_trim_whitespace(block.flatten()), ""))
    single = pc.indices_nonzero(pc.equal(pc.list_value_length(block), 1))
    return max((each[-1].as_py() + 1 for each in (filled, single) if len(each)), default=0)


def without_blank_end(blocks: Iterator[Block]) -> Iterator[Block]:
    """A spreadsheet writes the empty rows below a table as records of delimiters alone."""
    held: list[pa.ListArray] = []
    for block in blocks:
        if length := len(block) if isinstance(block, str) else _filled_length(block):
            yield from held
            yield block[:length]
            held = []
        if length < len(block):
            held.append(pa.concat_arrays([block[length:]]))
