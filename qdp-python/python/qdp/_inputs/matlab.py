"""MATLAB files. SciPy loads a variable whole, and h5py reads those of version 7.3 a part at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._arguments import optional_module
from qdp._errors import UnsupportedTypeError
from qdp._extension import native
from qdp._inputs import arrays, hdf5
from qdp._inputs.readers import Reader, ScipySparse

if TYPE_CHECKING:
    from numpy.typing import NDArray

_HDF5_VERSION = 2
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
#: The dtype of each numeric class.
_DTYPES = {"double": "float64", "single": "float32", "logical": "bool", **{name: name for name in _INTEGERS}}


class _Texts(Reader):
    def __init__(self, texts: list[str]) -> None:
        self._texts = np.array(texts, str)
        self.shape, self.dtype = self._texts.shape, self._texts.dtype

    def stretch(self, start: int, stop: int) -> NDArray[Any]:
        return self._texts[start:stop]


def _variables(io: Any, path: str) -> Iterator[tuple[str, Any, str]]:
    """SciPy cannot list a file with one of MATLAB's objects, such as a string or a table, but it can list
    each other variable by itself."""
    try:
        yield from io.whosmat(path)
    except TypeError:
        with open(path, "rb") as file:
            for _, alone in io.matlab.varmats_from_mat(file):
                with contextlib.suppress(TypeError):
                    yield from io.whosmat(alone)


def _from_scipy(path: str, columns: list[str] | None, left_out: list[str]) -> tuple[str, str, Any]:
    """The name, the class and the value of the chosen variable. Texts are a list."""
    io = optional_module("scipy.io", "matlab", "scipy")
    kinds = {name: kind for name, _, kind in _variables(io, path) if not name.startswith("__")}
    kind = kinds[name := hdf5.chosen(path, [*kinds], columns, left_out)]
    value = io.loadmat(path, variable_names=[name])[name]
    if kind == "char":
        value = [text.rstrip(" ") for text in value.ravel().tolist()]
    elif (
        kind == "cell"
        and 1 in value.shape
        and all(cell.dtype.kind == "U" and cell.size <= 1 for cell in value.flat)
    ):
        value = ["".join(cell.ravel().tolist()) for cell in value.flat]
    elif kind not in (*_DTYPES, "sparse"):
        value = None
    return name, kind, value


def _characters(dataset: Any) -> list[str]:
    if dataset.attrs.get("MATLAB_empty"):
        return [""]
    return [
        row.astype(f"<u{row.itemsize}").tobytes().decode(f"utf-{8 * row.itemsize}-le")
        for row in dataset[()].T
    ]


def _from_hdf5(
    path: str, columns: list[str] | None, left_out: list[str], as_labels: bool
) -> tuple[str, str, Any]:
    """As `_from_scipy`, but dense features are left in the file."""

    def class_of(item: Any) -> str:
        return str(np.asarray(item.attrs.get("MATLAB_class", "")).astype(str))

    with hdf5.opened(path, "matlab") as file:
        name = hdf5.chosen(path, [name for name in file if not name.startswith("#")], columns, left_out)
        kind, value = class_of(item := file[name]), None
        if "MATLAB_sparse" in item.attrs:
            data, rows = (item[part][()] if part in item else np.zeros(0, int) for part in ("data", "ir"))
            data = data["real"] + 1j * data["imag"] if data.dtype.names else data
            shape = int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1
            value = optional_module("scipy.sparse", "matlab", "scipy").csc_array(
                (data, rows, item["jc"][()]), shape
            )
        elif item.attrs.get("MATLAB_empty"):  # Its values are then its shape.
            value = np.zeros((0, 0))
        elif kind == "char":
            value = [text.rstrip(" ") for text in _characters(item)]
        elif kind == "cell" and 1 in item.shape:
            cells = [file[reference] for reference in item[()].flat]
            if all(class_of(cell) == "char" for cell in cells):
                value = ["".join(_characters(cell)) for cell in cells]
        elif kind in _DTYPES:
            stored = hdf5.Stored(path, file, name, False, is_transposed=True)
            value = stored.stretch(0, stored.shape[0]) if as_labels else stored
    return name, kind, value


def borrow(
    path: str, columns: list[str] | None, left_out: list[str], as_labels: bool
) -> native.Array | native.Lent:
    with hdf5.blaming(path):
        if optional_module("scipy.io.matlab", "matlab", "scipy").matfile_version(path)[0] == _HDF5_VERSION:
            name, kind, value = _from_hdf5(path, columns, left_out, as_labels)
        else:
            name, kind, value = _from_scipy(path, columns, left_out)
        if ScipySparse.takes(value):
            value = value.tocsc()
            value.check_format()  # SciPy trusts the indices.
            value = value.toarray() if as_labels else ScipySparse(value)
    if value is None or (isinstance(value, list) and not as_labels):
        raise UnsupportedTypeError(
            f"{path}: {name} is of class {kind}, not numbers; save a matrix, or choose another with columns"
        )
    if isinstance(value, list | Reader):
        return (_Texts(value) if isinstance(value, list) else value).lent(False)
    if kind in _DTYPES and value.dtype.kind != "c":  # Whole numbers may be stored in a smaller type.
        value = value.astype(_DTYPES[kind], copy=False)
    # MATLAB has no flat arrays, so labels may be a row.
    return arrays.from_numpy(value.T if as_labels and value.shape == (1, value.size) else value)
