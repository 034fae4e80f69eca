"""HDF5 files, through h5py."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._arguments import optional_module
from qdp._errors import FileFormatError, InvalidInputError, QdpError, UnsupportedTypeError
from qdp._extension import native
from qdp._inputs.readers import Reader

if TYPE_CHECKING:
    from numpy.typing import NDArray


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


class Stored(Reader):
    """A data set with its rows on the first axis or, if it `is_transposed`, with all its axes reversed."""

    def __init__(self, path: str, dataset: Any, as_labels: bool, is_transposed: bool = False) -> None:
        self._path, self._name, self._is_transposed = path, dataset.name, is_transposed
        order = -1 if is_transposed else 1
        self.shape, self.dtype = dataset.shape[::order], dataset.dtype
        self.chunk_rows = dataset.chunks[::order][0] if dataset.chunks else 1
        if as_labels and optional_module("h5py", "hdf5").check_string_dtype(self.dtype):
            self.dtype = np.dtype(str)
        elif self.dtype.names == ("real", "imag"):
            self.dtype = np.result_type(self.dtype["real"], np.complex64)
        elif self.dtype.kind not in "biufc":
            raise UnsupportedTypeError(
                f"{path}: {dataset.name} holds {self.dtype}, not numbers; choose another with columns"
            )

    def stretch(self, start: int, stop: int) -> NDArray[Any]:
        with opened(self._path) as file:
            dataset = file[self._name].asstr("utf-8") if self.dtype.kind == "U" else file[self._name]
            values: NDArray[Any] = dataset[..., start:stop].T if self._is_transposed else dataset[start:stop]
        return values["real"] + 1j * values["imag"] if values.dtype.names else values


def borrow(path: str, columns: list[str] | None, left_out: list[str], as_labels: bool) -> native.Lent:
    def has_rows(item: Any) -> bool:
        return bool(getattr(item, "shape", None))

    with opened(path) as file:
        names = [name for name in columns or () if name and has_rows(file.get(name))]
        if not names:
            file.visititems(lambda name, item: names.append(name) if has_rows(item) else None)
        name = chosen(path, names, columns, [name.lstrip("/") for name in left_out])
        return Stored(path, file[name], as_labels).lent(False)
