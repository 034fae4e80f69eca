"""Reads the chosen columns of a CSV file as Arrow batches of numbers or labels."""

from __future__ import annotations

import contextlib
import decimal
import io
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qdp._errors import BadRow, FileFormatError, InvalidInputError
from qdp._inputs.csv import layout, records
from qdp._inputs.csv.layout import FALSES, NULLS, NUMBER, TRUES
from qdp._inputs.paths import CsvFile
from qdp._inputs.selection import INDEX_PREFIXES, Selection

#: The layout is found in at least this many lines and this many characters.
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 50, 1 << 16
_SMALL_BYTES, _MODERATE_BYTES, _LABEL_BYTES = 1 << 20, 48 << 20, 8 << 20
#: About what a column takes beside its values.
COLUMN_BYTES = 512
_CODECS = {".gz": "gzip", ".zst": "zstd"}
_BLANK_LINE = (
    'it is a blank line, which in a single column is a null; remove it, or set null_handling="fill_zero"'
)
#: Text among so many first rows may be the header, below a title that is as wide as the table.
_TITLE_ROWS = 5
#: Arrow takes longer to compile a pattern than Python takes to match so many.
_FEW_CELLS = 100
_is_class_number = re.compile("0|[1-9][0-9]{0,8}").fullmatch


def _among(cells: pa.Array, words: list[str]) -> Any:
    return pc.is_in(pc.ascii_lower(cells), pa.array(words)).to_numpy(False)


def _has(cells: pa.Array, pattern: str) -> bool:
    if len(cells) <= _FEW_CELLS:
        return any(map(re.compile(pattern, re.ASCII).fullmatch, cells.to_pylist()))
    return bool(pc.any(pc.match_substring_regex(cells, f"^{pattern}$")).as_py())


class Table:
    """One file. Unless it is small, it is opened anew for each pass."""

    def __init__(self, path: str, options: CsvFile, selection: Selection) -> None:
        self._path, self._options, self._selection = path, options, selection
        self._codec = _CODECS.get(os.path.splitext(path)[1].lower())
        with self._opened() as (rest, head):
            self._layout = layout.find(head, options, selection.names)
            is_sampled = sum(map(len, head)) <= _SAMPLE_CHARACTERS or len(head) <= _SAMPLE_LINES
            #: Its records are kept.
            self.is_small = is_sampled or (not self._codec and os.path.getsize(path) <= _SMALL_BYTES)
            #: What is made of its records is worth keeping.
            self.is_moderate = self.is_small or (not self._codec and os.path.getsize(path) <= _MODERATE_BYTES)
            self._kept = [*self._blocks_of(rest, head)] if self.is_small else []
        #: None until a whole pass has been made, and empty if they are too many to keep.
        self._labels: list[pa.Array] | None = None
        self._width = width = len(self._layout.kinds)
        if self._layout.has_spare and not any(
            pc.max(cells).as_py() for _, cells in self._cells([], width - 1, True)
        ):
            self._width -= 1
        self._places: dict[str, int] = {}
        for place, cell in enumerate((self._layout.header or [""] * width)[: self._width]):
            name = cell[1:-1] if len(cell) > 2 and cell[0] == cell[-1] == "'" else cell
            name = name or f"column{place:0{len(str(self._width - 1))}}"
            spellings = itertools.chain([name], (f"{name}_{count}" for count in itertools.count(1)))
            self._places[next(each for each in spellings if each not in self._places)] = place

    @property
    def kept_bytes(self) -> int:
        """At most, once its labels have been read."""
        labels = 0 if self.is_small or self._selection.label is None else _LABEL_BYTES
        return (
            sum(getattr(block, "nbytes", len(block)) for block in self._kept)
            + labels
            + COLUMN_BYTES * self._width
        )

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[records.Text, list[str]]]:
        """The rest of the file, and its first lines."""
        try:
            stream = pa.input_stream(self._path, self._codec) if self._codec else open(self._path, "rb")  # noqa: SIM115
            with io.TextIOWrapper(stream, self._options.text_encoding, newline="") as file:
                lines = iter(lambda: records.read_line(file), "")
                sample = "".join(
                    itertools.islice(lines, skipped := self._options.skip_rows or 0, skipped + 1)
                )
                sample = sample.removeprefix("\ufeff") + file.read(max(_SAMPLE_CHARACTERS - len(sample), 0))
                head = io.StringIO(sample + next(lines, ""), newline="").readlines()
                head += itertools.islice(lines, max(_SAMPLE_LINES + 1 - len(head), 0))
                if head and head[0].count("\0") > len(head[0]) // 4:
                    raise UnicodeError("it is full of zero bytes")
                yield records.Text(file), head
        except UnicodeError as error:
            raise FileFormatError(
                f"{self._path}: it is not {self._options.text_encoding.upper()} text ({error}); name its "
                'encoding, as in CsvFile(path, text_encoding="cp1252") or "utf-16"'
            ) from None
        except FileFormatError as error:
            raise FileFormatError(f"{self._path}: {error}") from None
        except OSError as error:
            if error.errno:
                raise
            raise FileFormatError(f"{self._path}: the file is damaged or incomplete ({error})") from None

    def _blocks_of(self, rest: records.Text, head: list[str]) -> Iterator[records.Block]:
        return records.without_blank_end(
            records.blocks(rest, head[self._layout.top :], self._layout.delimiter)
        )

    def _blocks(self) -> Iterator[tuple[records.Block, Callable[[], None] | None]]:
        """Each with what reads the next, for the time in which it is parsed."""
        if self.is_small:
            yield from zip(self._kept, itertools.repeat(None))
            return
        with self._opened() as (rest, head):
            yield from zip(self._blocks_of(rest, head), itertools.repeat(rest.read_ahead))

    def _cells(
        self, places: list[int], beside: int | None, may_lack_one: bool = False
    ) -> Iterator[tuple[Any, pa.Array]]:
        """For many rows at a time: these columns, one after another, and any column `beside` them. Where the
        former hold only plain numbers, they come as a NumPy array of those."""
        width, delimiter, done, blanks = self._width, self._layout.delimiter, 0, 0
        wanted = np.array(places if beside is None else [*places, beside])[:, None]
        takes_plain = width > 1 and (self._options.decimal == "." or not places)

        def parted(cells: pa.Array, rows: int) -> tuple[pa.Array, pa.Array]:
            # A slice would keep all of them alive.
            return cells[: rows * len(places)], pa.concat_arrays([cells[rows * len(places) :]])

        for own, read_ahead in self._blocks():
            is_plain = takes_plain and isinstance(own, str)
            if both := is_plain and records.columns(own, delimiter, width, places, beside, read_ahead):
                done += sum(map(len, both)) // len(wanted)
                yield both
                continue
            block = records.parsed(own, delimiter)
            if width > 1 and not block.null_count and (np.diff(block.offsets.to_numpy()) == width).all():
                starts = block.offsets.to_numpy()[:-1]
                yield parted(block.values.take((wanted + starts).ravel()), len(block))
                done += len(block)
                continue
            # The last cell is an empty one, for rows that lack a cell.
            cells = pa.concat_arrays([block.values, pa.array([""])])
            ends, filled = block.offsets.to_numpy(), np.flatnonzero(block.is_valid().to_numpy(False))
            starts, lengths = ends[:-1][filled], np.diff(ends)[filled]
            if width == 1 and not len(filled):
                blanks += len(block)
            elif width == 1:  # Blank lines between its rows are nulls.
                starts, lengths = (
                    np.full(blanks + filled[-1] + 1, len(cells) - 1),
                    np.ones(blanks + filled[-1] + 1, int),
                )
                starts[blanks + filled], lengths[blanks + filled] = (
                    ends[:-1][filled],
                    np.diff(ends)[filled],
                )
                first = 0 if done else blanks + filled[0]
                starts, lengths, blanks = starts[first:], lengths[first:], len(block) - 1 - filled[-1]
            has_spare = pc.equal(pc.utf8_trim_whitespace(cells.take(starts + lengths - 1)), "").to_numpy(
                False
            )
            fits = (
                (lengths == width)
                | ((lengths == width + 1) & has_spare)
                | ((lengths == width - 1) & may_lack_one)
            )
            is_blank = (starts == len(cells) - 1) & (not self._selection.fill_zero)
            good = min(np.flatnonzero(~fits | is_blank)[:1].tolist(), default=len(fits))
            if good:
                found = np.where(wanted < lengths[:good], wanted + starts[:good], len(cells) - 1)
                yield parted(cells.take(found.ravel()), good)
            if good < len(fits):
                ragged = (
                    f"it has {lengths[good]} cells where the first line has {width}; rows must be of "
                    "equal length, so correct it, or check CsvFile's delimiter, decimal and skip_rows"
                )
                raise BadRow(_BLANK_LINE if is_blank[good] else ragged, done + good)
            done += good

    def _with_points(self, cells: pa.Array) -> pa.Array:
        if self._options.decimal == ",":  # A point may then part thousands, so it must not be read.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
        return pc.utf8_trim_whitespace(cells)

    def _numbers(self, cells: pa.Array, truths: Any = False) -> tuple[Any, Any]:
        """The values, with NaN for nulls, and which cells are neither. `truths` marks where words may
        stand."""
        cells = self._with_points(cells)
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64()).to_numpy(), np.zeros(len(cells), bool)
        bare = pc.ascii_trim(cells, "'")
        is_number = pc.match_substring_regex(bare, f"^{NUMBER.replace(',', '')}$", ignore_case=True)
        values = pc.if_else(is_number, bare, "nan").cast(pa.float64()).to_numpy().copy()
        others = np.flatnonzero(~is_number.to_numpy(False))
        for value, words in enumerate((FALSES, TRUES)):
            values[
                others[_among(cells.take(others), words) & np.broadcast_to(truths, len(cells))[others]]
            ] = value
        bad = np.isnan(values)
        bad[others[_among(cells.take(others), NULLS)]] = False
        return values, bad

    def _place(self, name: str) -> int:
        positions = {str(each) for each in self._selection.names if isinstance(each, int)}
        has_positions = self._layout.header is None or self._layout.is_comment
        if has_positions and name in positions and 0 <= int(name) < self._width:
            return int(name)
        if name not in self._places:
            shown = [each[:40] for each in self._places][:40]
            raise InvalidInputError(
                f'{self._path}: there is no column "{name}"; the columns are {shown}. If those are wrong, '
                "set CsvFile's header, delimiter or skip_rows"
            )
        return self._places[name]

    def _label_place(self) -> int | None:
        try:
            return None if self._selection.label is None else self._place(str(self._selection.label))
        except InvalidInputError:  # The labels may be in the name of a folder.
            return None

    def _keeping_labels(self, places: list[int], label: int | None) -> Iterator[tuple[Any, pa.Array]]:
        """As `_cells`. The labels are kept after a whole pass, if they are few enough."""
        kept, size = list[pa.Array](), 0
        for both in self._cells(places, label):
            size += both[1].nbytes
            kept = [*kept, both[1]] if size <= _LABEL_BYTES else []
            yield both
        if label is not None:
            self._labels = kept

    def _default_names(self, excluded: list[str]) -> list[str]:
        left_out = {*map(self._place, excluded), self._label_place()}
        index = len(list(itertools.takewhile(lambda cell: not cell, self._layout.header or [])))
        names = [name for name, place in self._places.items() if place >= index and place not in left_out]
        return [name for name in names if not name.startswith(INDEX_PREFIXES)]

    def features(self, columns: list[str] | None, excluded: list[str]) -> Iterator[pa.RecordBatch]:
        names = self._default_names(excluded) if columns is None else list(dict.fromkeys(columns))
        places = [self._place(name) for name in names]
        # Not an array, since NumPy drops a Ctrl-C that arrives while it makes a string scalar.
        kinds = [self._layout.kinds[place] for place in places]
        if self._layout.kinds == ["text"]:
            raise InvalidInputError(
                f"{self._path}: it has only a column of text, {names!r:.80}; if its cells are joined by "
                "some other character, set CsvFile's delimiter"
            )
        done = 0
        # The first batch has no rows. By its types, the core refuses a column of text and lists the others.
        texts, numbers = pa.nulls(0, pa.string()), pa.nulls(0, pa.float64())
        yield pa.RecordBatch.from_arrays([texts if kind == "text" else numbers for kind in kinds], names)
        label = self._label_place() if self._labels is None else None
        for cells, _ in self._keeping_labels(places, label) if places and "text" not in kinds else ():
            rows = len(cells) // len(places)
            values, good, column = cells, rows, 0
            if not isinstance(cells, np.ndarray):
                values, bad = self._numbers(cells, np.repeat([kind != "number" for kind in kinds], rows))
                if bad.any():
                    good, column = divmod(int(bad.reshape(-1, rows).T.argmax()), len(places))
            joined = pa.array(values, from_pandas=bool(np.isnan(values).any()))
            yield pa.RecordBatch.from_arrays(
                [joined.slice(at, good) for at in range(0, len(cells), rows)], names
            )
            if good < rows:
                cell = cells[column * rows + good].as_py().strip()
                problem = f"column {names[column]!r} has the text {cell!r:.40} among numbers"
                raise BadRow(f"{problem}; {self._remedy(cell, done + good)}", done + good)
            done += rows

    def _remedy(self, cell: str, row: int) -> str:
        if layout.is_number(cell):
            mark, name = (",", "commas") if self._options.decimal == "." else (".", "points")
            return f'if the file has decimal {name}, use CsvFile(path, decimal="{mark}")'
        hint = ", or skip a title row with CsvFile's skip_rows, or set its header"
        return "correct it" + hint * (row < _TITLE_ROWS)

    def _label_cells(self, name: str) -> Iterable[pa.Array]:
        return self._labels or (cells for _, cells in self._keeping_labels([], self._place(name)))

    def label_type(self, name: str) -> pa.DataType:
        """The first of bool, int64, uint64, float64 and string that holds every label exactly."""
        if self.is_small and self._layout.kinds[self._place(name)] == "text":
            return pa.string()
        are_truths, are_whole, least, most = True, True, 0, 0
        are_numbers, has_long_integers = True, False
        for cells in map(pc.unique, self._label_cells(name)):
            if are_numbers and len(cells) <= _FEW_CELLS and all(map(_is_class_number, cells.to_pylist())):
                are_truths = False
                continue
            values, bad = self._numbers(cells)
            cells = self._with_points(cells)
            are_truths = are_truths and bool(_among(cells, ["true", "false", *NULLS]).all())
            # Leading zeros mark a code, such as a postal one.
            are_numbers &= not bad.any() and not _has(cells, r"0\d+")
            if not (are_truths or are_numbers):
                return pa.string()
            are_whole &= not (np.isinf(values) | (values > np.floor(values))).any()
            long = self._long_integers(cells, values).values() if are_whole else []
            least, most = min([least, *long, np.nanmin(values, initial=0)]), max([most, *long])
            has_long_integers |= _has(cells, r"[-+]?\d{19,}")
        if not are_numbers:
            return pa.bool_()
        if are_whole and (-(2**63) <= least <= most < 2**63 or 0 <= least <= most < 2**64):
            return pa.int64() if most < 2**63 else pa.uint64()
        return pa.string() if has_long_integers else pa.float64()

    @staticmethod
    def _long_integers(cells: pa.Array, values: Any) -> dict[int, int]:
        """The exact values that a double has rounded, by place."""
        places = np.flatnonzero(np.abs(values) >= 2**53).tolist()
        return {at: int(decimal.Decimal(cells[at].as_py().strip("'"))) for at in places}

    def labels(self, name: str, kind: pa.DataType) -> Iterator[pa.RecordBatch]:
        yield pa.RecordBatch.from_arrays([pa.array([], kind)], [name])
        for cells in self._label_cells(name):
            if kind == pa.string():
                cells = pc.utf8_trim_whitespace(cells)
                labels = pc.if_else(pc.equal(cells, ""), None, cells)
            else:
                values, _ = self._numbers(cells, True)
                long = (
                    self._long_integers(self._with_points(cells), values) if pa.types.is_integer(kind) else {}
                )
                exact = (
                    [
                        long.get(at, None if each != each else int(each))
                        for at, each in enumerate(values.tolist())
                    ]
                    if long
                    else values
                )
                labels = pa.array(exact, kind) if long else pa.array(values, from_pandas=True).cast(kind)
            yield pa.RecordBatch.from_arrays([labels], [name])
