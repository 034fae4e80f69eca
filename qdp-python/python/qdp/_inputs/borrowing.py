"""Recognises the kinds of data, and lends each to the core without a copy wherever it can."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from qdp._errors import UnsupportedTypeError
from qdp._extension import native
from qdp._inputs import arrays, files, sequences, tables, tensors
from qdp._inputs.selection import Selection

Borrowed: TypeAlias = "native.Array | native.Picked | native.Table | native.Files"
#: Takes the data, the selection, and whether flat data is a batch.
Adapter: TypeAlias = Callable[[Any, Selection, bool], Borrowed]


def _numbers(data: Any, selection: Selection, batch: bool) -> Borrowed:
    return arrays.from_numpy(sequences.to_array(data, selection.fill_zero, batch))


@functools.lru_cache(maxsize=256)
def _adapter(kind: type) -> Adapter:
    if tensors.is_torch(kind):
        return tensors.borrow
    if issubclass(kind, str | os.PathLike):
        return lambda data, selection, _: files.borrow(data, selection)
    # A pyarrow array has both protocols, and only Arrow's tells of nulls and lists.
    if tables.is_table(kind):
        return lambda data, selection, _: tables.from_arrow(data, selection)
    if hasattr(kind, "__dlpack__") and not issubclass(kind, np.ndarray):
        return lambda data, *_: arrays.from_dlpack(data)
    if kind is getattr(native, "Picked", None):
        return lambda data, *_: data
    return _numbers


def borrow_data(data: Any, selection: Selection, batch: bool) -> Borrowed:
    kind: type = type(data)
    return _adapter(kind)(data, selection, batch)


def borrow_out(out: Any) -> native.Array:
    if tensors.is_torch(type(out)):
        return tensors.borrow_out(out)
    if isinstance(out, np.ndarray):
        return arrays.from_numpy(out)
    if hasattr(out, "__dlpack__"):
        return arrays.from_dlpack(out)
    raise UnsupportedTypeError(f"out must be a NumPy array or a DLPack tensor, not {type(out).__name__}")
