"""Recognises the kinds of data, and lends each to the core without a copy wherever it can."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from qdp._errors import UnsupportedTypeError
from qdp._extension import native
from qdp._inputs import arrays, files, sequences, tables

Borrowed: TypeAlias = "native.Array | native.Table | native.Files"
#: Takes the data, the columns, whether nulls are zeros, and whether flat data is a batch.
Adapter: TypeAlias = Callable[[Any, list[str] | None, bool, bool], Borrowed]


def is_torch(kind: type) -> bool:
    """No framework is imported here: a tensor's own framework already has been."""
    return issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def is_table(kind: type) -> bool:
    return hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__")


def _numbers(data: Any, _: object, fill_zero: bool, batch: bool) -> Borrowed:
    return arrays.from_numpy(sequences.to_array(data, fill_zero, batch))


@functools.lru_cache(maxsize=256)
def _adapter(kind: type) -> Adapter:
    if is_torch(kind):
        return arrays.from_torch
    if issubclass(kind, str | os.PathLike):
        return lambda data, *_: native.Files(
            os.path.expanduser(os.fsdecode(data)), files.open_file, files.find_tensor
        )
    # A pyarrow array has both protocols, and only Arrow's tells of nulls and lists.
    if is_table(kind):
        return lambda data, columns, *_: tables.from_arrow(data, columns)
    if hasattr(kind, "__dlpack__") and not issubclass(kind, np.ndarray):
        return lambda data, *_: arrays.from_dlpack(data)
    return _numbers


def borrow_data(data: Any, columns: list[str] | None, fill_zero: bool, batch: bool) -> Borrowed:
    kind: type = type(data)
    return _adapter(kind)(data, columns, fill_zero, batch)


def borrow_out(out: Any) -> native.Array:
    if is_torch(type(out)):
        return arrays.from_torch_out(out)
    if isinstance(out, np.ndarray):
        return arrays.from_numpy(out)
    if hasattr(out, "__dlpack__"):
        return arrays.from_dlpack(out)
    raise UnsupportedTypeError(f"out must be a NumPy array or a DLPack tensor, not {type(out).__name__}")
