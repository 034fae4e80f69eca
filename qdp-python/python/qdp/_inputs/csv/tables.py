"""The CSV files of one source. The core opens each several times, so a small one is parsed only once."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator

import pyarrow as pa

from qdp._errors import BadRow
from qdp._inputs.csv.values import COLUMN_BYTES, Table
from qdp._inputs.paths import CsvFile
from qdp._inputs.selection import Selection

#: The most that is kept of layouts and of small files.
_KEPT_BYTES = 64 << 20


def _size(batch: pa.RecordBatch) -> int:
    return int((8 * len(batch) + COLUMN_BYTES) * batch.num_columns)


class Tables:
    """The core notices if a file changes."""

    def __init__(self, options: CsvFile | None, selection: Selection) -> None:
        self._options, self._selection = options, selection
        #: Finding one takes a pass over the file.
        self._label_types: dict[str, pa.DataType] = {}
        self._kept: dict[tuple[object, ...], list[pa.RecordBatch]] = {}
        #: Those that will be opened again. The labels of a small one come after its features.
        self._known: dict[str, Table] = {}
        self._room = _KEPT_BYTES

    def batches(
        self, path: str, columns: list[str] | None, excluded: list[str], as_labels: bool
    ) -> Iterator[pa.RecordBatch]:
        if kept := self._kept.get(key := (path, as_labels, columns and (*columns,), *excluded)):
            return iter(kept)
        if table := self._known.pop(path, None):
            self._room += table.kept_bytes
        table = table or Table(path, self._options or CsvFile(path), self._selection)
        label = str(self._selection.label)
        awaits_labels = self._selection.label is not None and not as_labels
        if (awaits_labels or not table.is_small) and self._room > 0:
            self._known[path] = table
            self._room -= table.kept_bytes
        read: Callable[[], Iterator[pa.RecordBatch]] = functools.partial(table.features, columns, excluded)
        if as_labels:
            if path not in self._label_types:
                self._label_types[path] = table.label_type(label)
            read = functools.partial(table.labels, label, self._label_types[path])
        if table.is_small and self._room > 0:
            with contextlib.suppress(BadRow):  # It is raised again when its turn comes.
                types, *rest = read()
                self._kept[key] = kept = rest if rest and rest[0].schema == types.schema else [types, *rest]
                self._room -= sum(map(_size, kept))
                return iter(kept)
        return self._keeping(key, read()) if table.is_moderate else read()

    def _keeping(
        self, key: tuple[object, ...], batches: Iterator[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        """A loader counts the rows before it reads them. They are kept after a whole pass, if there is
        room."""
        kept, size = list[pa.RecordBatch](), 0
        for batch in batches:
            size += _size(batch)
            kept.append(batch)
            yield batch
            if size > self._room:  # Other files may free room later, but this pass is no longer whole.
                kept.clear()
                yield from batches
                return
        if size <= self._room:
            self._kept[key], self._room = kept, self._room - size
