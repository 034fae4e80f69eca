"""Counted rows that can be read in any order: in the core where it can, and else by indexing in Python."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from qdp import _inputs
from qdp._errors import InvalidInputError
from qdp._extension import FAILURE, native
from qdp._inputs import files, sequences

if TYPE_CHECKING:
    from numpy.typing import NDArray


Rows: TypeAlias = "NDArray[np.int64]"
Blocks: TypeAlias = list[tuple[int, int]]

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


def on_host(array: Any) -> NDArray[Any]:
    """Any framework's array as NumPy's."""
    if _inputs.is_torch(type(array)):
        array = (array.float() if "bfloat16" in str(array.dtype) else array).numpy(force=True)
    return np.asarray(
        array.get() if hasattr(array, "__cuda_array_interface__") and hasattr(array, "get") else array
    )


class NativeSource:
    """A host array, a table or files, opened by the core."""

    def __init__(
        self, data: Any, columns: list[str] | None, fill_zero: bool, label: str | None, batch: bool = True
    ) -> None:
        wanted = columns if columns is None or label is None else [*columns, label]
        self.dataset = native.Dataset(
            _inputs.borrow_data(data, wanted, fill_zero, batch), columns, fill_zero, label, batch
        )
        self._rows, self.row_bytes, self.access, self.is_stored = self.dataset.describe()

    def __len__(self) -> int:
        return self._rows

    def read(self, rows: Rows, blocks: Blocks | None) -> tuple[Any, NDArray[Any] | None]:
        features, labels = self.dataset.read(rows.tobytes(), blocks)
        return _array(features), None if labels is None else as_labels(labels)


class IndexedSource:
    """An array on a GPU, or any array where there is no core. Its own framework picks the rows."""

    access, is_stored, row_bytes = "random", False, 0

    def __init__(self, data: Any, fill_zero: bool) -> None:
        is_tensor = hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray)
        self._data = data if is_tensor else sequences.to_array(data, fill_zero, True)
        if self._data.ndim == 0 or not len(self._data):
            raise InvalidInputError("the data has no rows; give at least one")

    def __len__(self) -> int:
        return len(self._data)

    def read(self, rows: Rows, blocks: Blocks | None) -> tuple[Any, None]:
        consecutive = bool((np.diff(rows) == 1).all())
        return self._data[int(rows[0]) : int(rows[-1]) + 1] if consecutive else self._data[rows], None


Source: TypeAlias = NativeSource | IndexedSource


def opened(data: Any, columns: list[str] | None, fill_zero: bool, label: str | None) -> Source:
    if FAILURE and _inputs.is_path(data) and label is None:
        data, columns = files.load_without_extension(data, columns), None
    is_array = not (_inputs.is_path(data) or _inputs.is_table(type(data)))
    if is_array and (columns is not None or label is not None):
        raise InvalidInputError(
            "a plain array has no named columns; leave columns out, and give labels as an array"
        )
    if is_array and (
        FAILURE or (hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] not in _HOST_DEVICES)
    ):
        return IndexedSource(data, fill_zero)
    return NativeSource(data, columns, fill_zero, label)


def stretch(source: Source, start: int, stop: int) -> Any:
    """The features of consecutive rows."""
    return source.read(np.arange(start, stop), [(start, stop)])[0]
