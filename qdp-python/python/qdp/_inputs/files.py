"""Lends files to the core, and reads for it the formats that need a Python library."""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._arguments import optional_module
from qdp._cached import cached_property
from qdp._errors import FileFormatError
from qdp._extension import native
from qdp._inputs import arrays, tensors
from qdp._inputs.images import Images, pixels, unwrapped
from qdp._inputs.paths import CsvFile, anchored
from qdp._inputs.selection import Selection

if TYPE_CHECKING:
    from qdp._inputs.csv.tables import Tables


class _Opener:
    """What the core calls for each file. The readers are slow to import, and often not needed."""

    def __init__(self, options: CsvFile | None, images: Images | None, selection: Selection) -> None:
        self._options, self._images, self._selection = options, images, selection
        self._label = [] if selection.label is None else [str(selection.label)]

    @cached_property
    def _tables(self) -> Tables:
        optional_module("pyarrow", "csv")
        from qdp._inputs.csv.tables import Tables

        return Tables(self._options, self._selection)

    def find(
        self, file_format: str, path: str, columns: list[str] | None, excluded: list[str], _: bool
    ) -> tuple[int, str, list[int], bool] | None:
        if file_format != "PyTorch":
            return None
        from qdp._inputs import torch_files

        return torch_files.find(path, columns, self._label + excluded)

    def open(
        self, file_format: str, path: str, columns: list[str] | None, excluded: list[str], as_labels: bool
    ) -> native.Array | native.Lent | native.Table:
        if file_format in ("HDF5", "MATLAB"):
            from qdp._inputs import hdf5, matlab

            borrow = hdf5.borrow if file_format == "HDF5" else matlab.borrow
            return borrow(path, columns, self._label + excluded, as_labels)
        if file_format == "PyTorch":
            from qdp._inputs import torch_files

            return tensors.borrow(torch_files.load(path, columns, self._label + excluded))
        return native.Table.from_chunks(self._tables.batches(path, columns, excluded, as_labels))

    def decode(self, image: str | bytes) -> tuple[native.Array | None, str]:
        """The pixels and words for their form, or else the cause. The core knows the file and the row."""
        try:
            values, form = pixels(image, self._images)
        except FileFormatError as error:
            return None, str(error)
        return arrays.from_numpy(values.ravel()), form

    def warn(self, message: str) -> None:
        warnings.warn(message, UserWarning, stacklevel=1)


def borrow(data: Any, selection: Selection) -> native.Files:
    path, images = unwrapped(data)
    base, rest = anchored(path)._parts
    options = path if isinstance(path, CsvFile) else None
    return native.Files(
        rest, base, options is not None, images is not None, _Opener(options, images, selection)
    )


def load_without_extension(path: Any, selection: Selection) -> Any:
    """The formats that NumPy or PyTorch reads by itself. Others are left for the extension to refuse."""
    name = os.fspath(anchored(path))
    os.stat(name)
    if name.lower().endswith(".npy"):
        return np.load(name, mmap_mode="r")
    if not name.lower().endswith((".pt", ".pth")):
        return path
    from qdp._inputs import torch_files

    return torch_files.load(name, None if selection.columns is None else [*map(str, selection.columns)], [])
