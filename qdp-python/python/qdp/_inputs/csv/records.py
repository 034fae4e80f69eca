"""Cuts text into records and cells. Python's `csv` module parses, and text without quotes is only split."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, TextIO

from qdp._errors import FileFormatError

if TYPE_CHECKING:
    import pyarrow as pa

MAX_LINE, _MAX_CELL, _BLOCK = 1 << 24, 1 << 21, 1 << 21


def _blanks(delimiter: str) -> str:
    return " \r\n" + "\t" * (delimiter != "\t")


def read_line(file: TextIO) -> str:
    if len(line := file.readline(MAX_LINE)) == MAX_LINE:
        raise FileFormatError(
            f"a line has more than {MAX_LINE} characters; save such rows as .npy or Parquet"
        )
    return line


def _parsed(lines: list[str], delimiter: str, strict: bool) -> Iterator[tuple[int, list[str] | None]]:
    """Each record, or None for a blank line, with the number of lines up to its end."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
    blanks = _blanks(delimiter)
    text = (line.replace("\t", " ").strip() + "\n" for line in lines) if delimiter == " " else lines
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict)
    return (
        (reader.line_num, cells if lines[reader.line_num - 1].strip(blanks) else None) for cells in reader
    )


def stripped(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """The same without blank lines, and with no space around a cell."""
    blanks = _blanks(delimiter)
    found: Iterator[tuple[int, list[str] | None]] = (
        _parsed(lines, delimiter, False)
        if delimiter == " " or '"' in "".join(lines)
        else ((end, line.split(delimiter)) for end, line in enumerate(lines, 1) if line.strip(blanks))
    )
    return [(end, [*map(str.strip, cells)]) for end, cells in found if cells is not None]


def _quoted_records(text: str, file: TextIO, delimiter: str) -> list[list[str] | None]:
    """The records of `text`, which grows if it ends inside quotes."""
    is_mended = False
    while True:
        try:
            return [cells for _, cells in _parsed(io.StringIO(text, newline="").readlines(), delimiter, True)]
        except csv.Error as error:
            if "end of data" in str(error) and (more := file.read(_BLOCK) + read_line(file)):
                text, is_mended = text + more, False
            elif (
                not is_mended
            ):  # Two habits that RFC 4180 rules out: Spark's \" and spaces after a closing quote.
                padding = rf'" +(?=[\r\n{re.escape(delimiter.strip(" "))}]|\Z)'
                text, is_mended = re.sub(padding, '"', text.replace('\\"', '""')), True
            else:
                raise FileFormatError(
                    f"a quote is misplaced or never closed ({error}); write a quote inside quotes twice, or "
                    "check CsvFile's delimiter and skip_rows"
                ) from None


def blocks(file: TextIO, head: list[str], delimiter: str) -> Iterator[pa.ListArray]:
    """The records of `head` and of the rest of the file, many at a time. A blank line is a null."""
    import pyarrow as pa
    import pyarrow.compute as pc

    for start in itertools.chain(["".join(head)], itertools.repeat("")):
        if not (text := start + file.read(_BLOCK) + read_line(file)):
            return
        if '"' in text:
            yield pa.array(_quoted_records(text, file, delimiter), pa.list_(pa.string()))
            continue
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        blanks, found = _blanks(delimiter), text.removesuffix("\n").split("\n")
        lines = pa.array([line.strip(blanks) or None for line in found], pa.string())
        yield pc.ascii_split_whitespace(lines) if delimiter == " " else pc.split_pattern(lines, delimiter)


def _filled_length(block: pa.ListArray) -> int:
    """Up to its last record that is neither a blank line nor delimiters alone."""
    import pyarrow.compute as pc

    if (last := block[-1].as_py()) is not None and (len(last) == 1 or "".join(last).strip()):
        return len(block)
    filled = pc.list_parent_indices(block).filter(pc.not_equal(pc.utf8_trim_whitespace(block.flatten()), ""))
    single = pc.indices_nonzero(pc.equal(pc.list_value_length(block), 1))
    return max((each[-1].as_py() + 1 for each in (filled, single) if len(each)), default=0)


def without_blank_end(blocks: Iterator[pa.ListArray]) -> Iterator[pa.ListArray]:
    """A spreadsheet writes the empty rows below a table as records of delimiters alone."""
    import pyarrow as pa

    held: list[pa.ListArray] = []
    for block in blocks:
        if length := _filled_length(block):
            yield from held
            yield block[:length]
            held = []
        if length < len(block):
            held.append(pa.concat_arrays([block[length:]]))
