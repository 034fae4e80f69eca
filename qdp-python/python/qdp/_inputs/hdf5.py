"""HDF5 files, through h5py."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._arguments import optional_module
from qdp._errors import FileFormatError, InvalidInputError, QdpError, UnsupportedTypeError
from qdp._extension import native
from qdp._inputs.readers import Reader

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: Any of our threads may read a stretch, and the C library keeps what each frees below the second size.
#: So all but a small one ask for that much. What is never touched costs nothing.
_SMALL_BYTES, _MAPPED_BYTES = 1 << 20, 33 << 20


@contextlib.contextmanager
def blaming(path: str) -> Iterator[None]:
    """A library's failure is the file's fault."""
    try:
        yield
    except (QdpError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise FileFormatError(f"{path}: the file is damaged, incomplete or not supported ({error})") from None


@contextlib.contextmanager
def opened(path: str, extra: str = "hdf5") -> Iterator[Any]:
    """No file stays open between reads, so it can be rewritten, and a fork inherits none."""
    with blaming(path), optional_module("h5py", extra).File(path, "r") as file:
        yield file


def chosen(path: str, names: list[str], columns: list[str] | None, left_out: list[str]) -> str:
    found = [name for name in names if name not in left_out] if columns is None else columns
    if len(found) != 1 or found[0] not in names:
        raise InvalidInputError(
            f"{path}: the file holds the arrays {names[:40]}; name one of them with columns"
        )
    return found[0]


def _room(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    count = math.prod(shape)
    is_large = count * dtype.itemsize > _SMALL_BYTES
    return np.empty(max(count, is_large * _MAPPED_BYTES // dtype.itemsize), dtype)[:count].reshape(shape)


class Stored(Reader):
    """A data set with its rows on the first axis or, if it `is_transposed`, with all its axes reversed."""

    def __init__(self, path: str, file: Any, name: str, as_labels: bool, is_transposed: bool = False) -> None:
        # A data set's own name may be that in another file, to which a link leads.
        self._path, self._name, self._is_transposed, dataset = path, name, is_transposed, file[name]
        order = -1 if is_transposed else 1
        self.shape, self.dtype = dataset.shape[::order], dataset.dtype
        self.chunk_rows = dataset.chunks[::order][0] if dataset.chunks else 1
        if as_labels and optional_module("h5py", "hdf5").check_string_dtype(self.dtype):
            self.dtype = np.dtype(str)
        elif self.dtype.names == ("real", "imag"):
            self.dtype = np.result_type(self.dtype["real"], np.complex64)
        elif self.dtype.kind not in "biufc":
            raise UnsupportedTypeError(
                f"{path}: {name} holds {self.dtype}, not numbers; choose another with columns"
            )

    def stretch(self, start: int, stop: int) -> NDArray[Any]:
        rows, shape = slice(start, stop), (stop - start, *self.shape[1:])
        where, shape = ((..., rows), shape[::-1]) if self._is_transposed else (rows, shape)
        with opened(self._path) as file:
            dataset = file[self._name]
            if self.dtype.kind == "U":
                values: NDArray[Any] = dataset.asstr("utf-8")[where]
            elif dataset.shape[:: -1 if self._is_transposed else 1] != self.shape:
                raise ValueError("it has changed its shape")
            elif (values := _room(shape, self.dtype)).size:
                parts = [(name, values.real.dtype) for name in dataset.dtype.names or ()]
                dataset.read_direct(values.view(parts) if parts else values, where)
        return values.T if self._is_transposed else values


def _has_rows(item: Any) -> bool:
    return bool(getattr(item, "shape", None))


def _arrays(file: Any, left_out: list[str]) -> list[str]:
    """One name for each, be it in the file itself or behind a link."""
    seen, names, waiting = {file, *map(file.get, left_out)}, [], [("", file)]
    for prefix, group in waiting:
        for key in group:
            if (item := group.get(key)) not in seen and item is not None:
                seen.add(item)
                names += [prefix + key] * _has_rows(item)
                waiting += [(f"{prefix}{key}/", item)] * hasattr(item, "keys")
    return names


def borrow(path: str, columns: list[str] | None, left_out: list[str], as_labels: bool) -> native.Lent:
    with opened(path) as file:
        names = [name for name in columns or () if name and _has_rows(file.get(name))]
        name = chosen(path, names or _arrays(file, [] if columns else [*filter(None, left_out)]), columns, [])
        return Stored(path, file, name, as_labels).lent(False)
