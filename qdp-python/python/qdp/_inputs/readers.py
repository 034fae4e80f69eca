"""The interface of rows that Python reads, and its adapters for arrays that are sliced or sparse."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from qdp._errors import BadRow, InvalidInputError, UnsupportedTypeError, renumbering
from qdp._extension import native
from qdp._inputs import arrays, sequences, tensors

if TYPE_CHECKING:
    from numpy.typing import NDArray

Rows: TypeAlias = "NDArray[np.int64]"
Blocks: TypeAlias = list[tuple[int, int]]


def runs(rows: Rows) -> Blocks:
    """The fewest ascending stretches that hold just these rows."""
    distinct = np.unique(rows)
    last = np.flatnonzero(np.diff(distinct) > 1)
    starts, stops = distinct[np.r_[0, last + 1]], distinct[np.r_[last, -1]] + 1
    return list(zip(starts.tolist(), stops.tolist(), strict=True))


class Reader:
    """An adapter sets `shape` and `dtype`, and defines `stretch`. Errors count rows over the whole source."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    #: So many rows are stored together, and decoded together.
    chunk_rows = 1

    def stretch(self, start: int, stop: int) -> NDArray[Any]:
        raise NotImplementedError

    def pick(self, rows: Rows) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """Any rows, with their labels if they carry some."""
        joined = np.concatenate(
            [self.stretch(*run).copy() for run in runs(rows)]
        )  # Its memory may be reused.
        return joined[np.unique(rows, return_inverse=True)[1]], None

    def lent(self, is_bound: bool) -> native.Lent:
        """For the core. What a user holds `is_bound`: it is read only on their thread, during our calls."""
        is_text = self.dtype.kind == "U"

        def read(start: int, stop: int) -> native.Array | list[str]:
            try:
                values = self.stretch(start, stop)
            except InvalidInputError as error:
                if error.row is None:
                    raise
                raise BadRow(str(error).removeprefix(f"row {error.row}: "), error.row) from None
            if is_text:
                return list(values.ravel().tolist())
            return arrays.from_numpy(values.ravel() if len(self.shape) == 1 else values)

        return native.Lent(read, self.shape, None if is_text else self.dtype.name, self.chunk_rows, is_bound)


class Sliced(Reader):
    """An array that is read by slices, as those of h5py, Zarr, netCDF and Dask are."""

    def __init__(self, array: Any, fill_zero: bool = False) -> None:
        self._array, self._fill_zero = array, fill_zero
        self.shape = tuple(array.shape)
        # What is stored as integers may be scaled as it is read.
        self.dtype = self.stretch(0, 1).dtype if self.shape[0] else array.dtype
        chunks = getattr(array, "chunks", None)
        self.chunk_rows = int(np.max(chunks[0])) if isinstance(chunks, tuple) else 1

    @staticmethod
    def takes(data: Any) -> bool:
        dtype, shape = getattr(data, "dtype", None), getattr(data, "shape", None)
        return (
            isinstance(dtype, np.dtype)
            and dtype.kind in "biufc"
            and isinstance(shape, tuple)
            and bool(shape)
            and all(isinstance(size, int | np.integer) for size in shape)
            and hasattr(data, "__getitem__")
            and not hasattr(data, "__dlpack__")
        )

    def stretch(self, start: int, stop: int) -> NDArray[Any]:
        part = self._array[start:stop]
        with renumbering(lambda row: start + row):
            return sequences.to_array(np.asanyarray(part), self._fill_zero, True)


class ScipySparse(Reader):
    def __init__(self, matrix: Any) -> None:
        self.shape, self.dtype = matrix.shape, matrix.dtype
        flat = matrix if matrix.ndim == 2 else matrix.reshape((self.shape[0], math.prod(self.shape[1:])))
        self._matrix = flat.tocsr()

    @staticmethod
    def takes(data: Any) -> bool:
        return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))

    def stretch(self, start: int, stop: int) -> NDArray[Any]:
        return np.asarray(self._matrix[start:stop].toarray())

    def pick(self, rows: Rows) -> tuple[NDArray[Any], None]:
        return self._matrix[rows].toarray(), None


class TorchSparse(Reader):
    """The stored values are copied, since a tensor's memory may move."""

    def __init__(self, tensor: Any) -> None:
        tensors.refuse_gradient(tensor)
        try:
            entries = tensor.detach().to_sparse_coo().coalesce()
            self._rows, *others = tensors.on_host(entries.indices()).copy()
        except (RuntimeError, ValueError) as error:
            raise UnsupportedTypeError(
                f"this sparse tensor cannot be read ({error}); make it dense"
            ) from None
        self._others, self._values = others, tensors.on_host(entries.values()).copy()
        self.shape, self.dtype = tuple(tensor.shape), self._values.dtype

    def stretch(self, start: int, stop: int) -> NDArray[Any]:
        own = slice(*self._rows.searchsorted([start, stop]))
        dense = np.zeros((stop - start, *self.shape[1:]), self.dtype)
        dense[self._rows[own] - start, *(places[own] for places in self._others)] = self._values[own]
        return dense
