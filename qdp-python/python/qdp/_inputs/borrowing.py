"""Recognises the kinds of data, and lends each to the core without a copy wherever it can."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from qdp._arguments import optional_module
from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._extension import native
from qdp._inputs import arrays, files, items, sequences, tables, tensors
from qdp._inputs.images import unwrapped
from qdp._inputs.paths import is_path
from qdp._inputs.readers import Reader, ScipySparse, Sliced, TorchSparse
from qdp._inputs.selection import Selection

Borrowed: TypeAlias = "native.Array | native.Picked | native.Table | native.Files | native.Lent"
#: Takes the data, the selection, and whether flat data is a batch.
Adapter: TypeAlias = Callable[[Any, Selection, bool], Borrowed]


def is_stored(data: Any) -> bool:
    """Whether it names files."""
    return is_path(unwrapped(data)[0])


def refuse_names(selection: Selection) -> None:
    if selection.columns is not None or selection.label is not None:
        raise InvalidInputError(
            "a plain array has no named columns; leave columns out, and give labels as an array"
        )


def reader_for(data: Any, selection: Selection) -> Reader | None:
    """For what a user holds, and only Python can read."""
    if type(data) is np.ndarray or is_stored(data):
        return None
    source, images = unwrapped(data)
    if items.is_iterable_dataset(source) or (
        isinstance(source, Iterator) and not tables.is_table(type(source))
    ):
        raise UnsupportedTypeError(
            f"this {type(source).__name__} can be read only once and in order; use stream or measure, or "
            "gather it in an array"
        )
    if images is not None:
        is_table = tables.is_table(type(source)) and not items.is_dataset(source)
        return items.Items(
            optional_module("pyarrow", "csv").table(source) if is_table else source, selection, images
        )
    if items.is_dataset(data):
        return items.Items(data, selection)
    if tables.is_table(type(data)):
        return None
    if tensors.is_sparse(data):
        reader: Reader = TorchSparse(data)
    elif ScipySparse.takes(data):
        reader = ScipySparse(data)
    elif Sliced.takes(data):
        reader = Sliced(data, selection.fill_zero)
    else:
        return None
    refuse_names(selection)
    return reader


def _other(data: Any, selection: Selection, batch: bool) -> Borrowed:
    if isinstance(data, Reader):
        return data.lent(True)
    if reader := reader_for(data, selection):
        return reader.lent(True)
    if is_stored(data):
        return files.borrow(data, selection)
    # A pyarrow array has DLPack too, but only Arrow's protocol tells of nulls and lists.
    if tables.is_table(type(data)):
        return tables.from_arrow(data, selection)
    return _numbers(data, selection, batch)


def _numbers(data: Any, selection: Selection, batch: bool) -> Borrowed:
    return arrays.from_numpy(sequences.to_array(data, selection.fill_zero, batch))


def _tensor(data: Any, selection: Selection, batch: bool) -> Borrowed:
    return tensors.borrow(data) if tensors.is_dense(data) else _other(data, selection, batch)


@functools.lru_cache(maxsize=256)
def _adapter(kind: type) -> Adapter:
    if tensors.is_torch(kind):
        return _tensor
    if issubclass(kind, np.ndarray) or kind in (list, tuple):
        return _numbers
    if hasattr(kind, "__dlpack__") and not tables.is_table(kind):
        return lambda data, *_: arrays.from_dlpack(data)
    if kind is getattr(native, "Picked", None):
        return lambda data, *_: data
    return _other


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
