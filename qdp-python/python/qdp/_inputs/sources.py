"""Counted rows that can be read in any order: in the core where it can, and else by indexing in Python."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._errors import InvalidInputError
from qdp._extension import FAILURE, native
from qdp._inputs import files, sequences, tensors
from qdp._inputs.borrowing import borrow_data, is_stored, reader_for, refuse_names
from qdp._inputs.items import Items
from qdp._inputs.paths import is_path
from qdp._inputs.readers import Blocks, Reader, Rows, runs
from qdp._inputs.selection import EVERYTHING, Selection
from qdp._inputs.tables import is_table

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: DLPack's device types for ordinary and pinned host memory.
_HOST_DEVICES = (1, 3)


def _array(values: Any) -> NDArray[Any]:
    if isinstance(values, list):
        return np.array(values)
    dtype, width, raw = values
    return np.frombuffer(raw, dtype).reshape(-1, width)


def as_labels(values: Any) -> NDArray[Any]:
    """What the core gives for a batch's labels, as an array that is flat where each row has one."""
    array = _array(values)
    return array[:, 0] if array.shape[1:] == (1,) else array


class Source:
    """Rows of equal width."""

    #: "random", "blocks" or "sequential".
    access = "random"
    #: Whether the rows are in files.
    is_stored = False
    #: Bytes of features and labels in a row.
    row_bytes = 0
    #: Values in a row, where the core reads them.
    width = 0
    #: The name of each feature, if they are a table's scalar columns.
    names: tuple[str, ...] = ()
    #: The data has one axis, so each row is one value.
    is_flat = False
    #: A row may differ from one read to the next, as under a random transform.
    may_vary = False

    def __len__(self) -> int:
        raise NotImplementedError

    def read(self, rows: Rows, blocks: Blocks | None) -> tuple[Any, NDArray[Any] | None]:
        """The features and any labels of these rows, which lie in `blocks` unless the access is random."""
        raise NotImplementedError

    def lend(self, rows: Rows) -> tuple[Any, NDArray[Any] | None]:
        """As `read` at random, but the features are only good for an engine's next call."""
        return self.read(rows, None)

    def stretch(self, start: int, stop: int) -> Any:
        """The features of consecutive rows."""
        return self.read(np.arange(start, stop), [(start, stop)])[0]

    def sample(self) -> Any:
        """An array with the dtype and the later axes of a stretch. Its values are not to be read."""
        return self.stretch(0, 1)


class NativeSource(Source):
    """A host array, a table or files, opened by the core."""

    def __init__(self, data: Any, selection: Selection, threads: native.Threads, batch: bool = True) -> None:
        self.dataset = native.Dataset(
            borrow_data(data, selection, batch), selection.for_core(), batch, threads
        )
        self._rows, self.row_bytes, self.access, self.is_stored = self.dataset.sizes()
        self.width = self.dataset.width
        names, is_flat, _ = self.dataset.describe()
        self.names, self.is_flat = (
            tuple(names),
            is_flat or (getattr(data, "ndim", None) == 1 and not is_table(type(data))),
        )

    def __len__(self) -> int:
        return self._rows

    def read(self, rows: Rows, blocks: Blocks | None) -> tuple[Any, NDArray[Any] | None]:
        features, labels = self.dataset.read(rows.tobytes(), blocks)
        return _array(features), None if labels is None else as_labels(labels)


class IndexedSource(Source):
    """An array on a GPU, or any array where there is no core. Its own framework picks the rows."""

    def __init__(self, data: Any) -> None:
        self._data = tensors.kept(data) if tensors.is_torch(type(data)) else data
        if self._data.ndim == 0 or not self._data.shape[0]:
            raise InvalidInputError("the data has no rows; give at least one")
        self._rows, self.is_flat = self._data.shape[0], self._data.ndim == 1

    def __len__(self) -> int:
        return self._rows

    def read(self, rows: Rows, blocks: Blocks | None) -> tuple[Any, None]:
        consecutive = bool((np.diff(rows) == 1).all())
        return self._picked(slice(int(rows[0]), int(rows[-1]) + 1) if consecutive else rows), None

    def stretch(self, start: int, stop: int) -> Any:
        if stop - start == self._rows and tensors.is_torch(type(self._data)):
            tensors.check_storage(self._data)
            return self._data
        return self._picked(slice(start, stop))

    def sample(self) -> Any:
        return self._data

    def _picked(self, rows: Rows | slice) -> Any:
        if tensors.is_torch(type(self._data)):
            tensors.check_storage(self._data)
        return self._data[rows]


class TensorSource(IndexedSource):
    """A torch tensor on the host. The core picks its rows, and borrows it anew each time."""

    def __init__(self, tensor: Any, threads: native.Threads) -> None:
        super().__init__(tensor if tensor.ndim else tensors.kept(tensor)[None])
        self.width, self._threads = math.prod(self._data.shape[1:]), threads
        self.row_bytes = self.width * tensor.itemsize

    def lend(self, rows: Rows) -> tuple[Any, None]:
        if tensors.is_lazy(self._data):
            tensor, rows = super().read(rows, None)[0], np.arange(len(rows))
        else:
            tensor = self._data
        return native.Picked(tensors.borrow_values(tensor), rows.tobytes()), None

    def read(self, rows: Rows, blocks: Blocks | None) -> tuple[Any, None]:
        return NativeSource(self.lend(rows)[0], EVERYTHING, self._threads).stretch(0, len(rows)), None

    stretch = Source.stretch


class ReaderSource(Source):
    """Rows that Python reads, on the caller's thread."""

    def __init__(self, reader: Reader, threads: native.Threads | None) -> None:
        if not reader.shape[0]:
            raise InvalidInputError("the data has no rows; give at least one")
        self._reader, self.is_flat = reader, len(reader.shape) == 1
        self.row_bytes = math.prod(reader.shape[1:]) * reader.dtype.itemsize
        self.names, self.may_vary = (reader.parser.names, True) if isinstance(reader, Items) else ((), False)
        #: The core keeps a chunk from being decoded again and again.
        self._chunks = (
            NativeSource(reader, EVERYTHING, threads) if threads and reader.chunk_rows > 1 else None
        )

    def __len__(self) -> int:
        return self._reader.shape[0]

    def read(self, rows: Rows, blocks: Blocks | None) -> tuple[Any, NDArray[Any] | None]:
        features, labels = (
            self._reader.pick(rows) if self._chunks is None else self._chunks.read(rows, runs(rows))
        )
        return features.reshape(len(rows), -1), labels

    def stretch(self, start: int, stop: int) -> Any:
        return (self._chunks or self._reader).stretch(start, stop).reshape(stop - start, -1)


def opened(data: Any, selection: Selection, threads: native.Threads | None) -> Source:
    """`threads` are those of the engine that the rows are for. Without the extension there are none."""
    if FAILURE and is_path(data) and selection.label is None:
        data, selection = files.load_without_extension(data, selection), selection._replace(columns=None)
    if reader := reader_for(data, selection):
        return ReaderSource(reader, threads)
    if not (is_stored(data) or is_table(type(data))):
        refuse_names(selection)
        if tensors.is_torch(type(data)):
            return TensorSource(data, threads) if threads and data.is_cpu else IndexedSource(data)
        if not hasattr(data, "__dlpack__") or isinstance(data, np.ndarray):
            data = sequences.to_array(data, selection.fill_zero, True)
        if FAILURE or data.__dlpack_device__()[0] not in _HOST_DEVICES:
            return IndexedSource(data)
    return NativeSource(data, selection, threads or native.Threads(None))


def check_label_count(source: Source, count: int) -> None:
    if count != len(source):
        is_turned = math.prod(source.sample().shape[1:]) == count
        hint = "; the samples seem to be columns, so transpose the features" * is_turned
        raise InvalidInputError(f"there are {len(source)} rows but {count} labels{hint}")


def new_threads(count: int | None = None) -> native.Threads | None:
    return None if FAILURE else native.Threads(count)
