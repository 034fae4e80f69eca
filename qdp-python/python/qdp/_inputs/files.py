"""Lends files to the core, and reads for it the formats that need a Python library."""

from __future__ import annotations

import os
import warnings
from typing import Any

import numpy as np

from qdp._arguments import optional_module
from qdp._extension import native
from qdp._inputs import tensors
from qdp._inputs.paths import CsvFile, anchored
from qdp._inputs.selection import Selection


class _Opener:
    """What the core calls for each file. The readers are slow to import, and often not needed."""

    def __init__(self, options: CsvFile | None, selection: Selection) -> None:
        self._options, self._selection = options, selection
        self._label = [] if selection.label is None else [str(selection.label)]
        #: Finding one takes a pass over the file. The core notices if the file changes.
        self._label_types: dict[str, Any] = {}

    def find(
        self, file_format: str, path: str, columns: list[str] | None, excluded: list[str], _: bool
    ) -> tuple[int, str, list[int], bool] | None:
        if file_format == "CSV":
            return None
        from qdp._inputs import torch_files

        return torch_files.find(path, columns, self._label + excluded)

    def open(
        self, file_format: str, path: str, columns: list[str] | None, excluded: list[str], as_labels: bool
    ) -> native.Array | native.Table:
        if file_format != "CSV":
            from qdp._inputs import torch_files

            return tensors.borrow(torch_files.load(path, columns, self._label + excluded))
        optional_module("pyarrow", "csv")
        from qdp._inputs.csv.values import Table

        table = Table(path, self._options or CsvFile(path), self._selection)
        if not as_labels:
            return native.Table.from_chunks(table.features(columns, excluded))
        if path not in self._label_types:
            self._label_types[path] = table.label_type(*self._label)
        return native.Table.from_chunks(table.labels(self._label[0], self._label_types[path]))

    def warn(self, message: str) -> None:
        warnings.warn(message, UserWarning, stacklevel=1)


def borrow(path: Any, selection: Selection) -> native.Files:
    base, rest = anchored(path)._parts
    options = path if isinstance(path, CsvFile) else None
    return native.Files(rest, base, options is not None, _Opener(options, selection))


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
