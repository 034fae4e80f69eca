"""Python numbers and sequences, and the NumPy arrays that can hold nulls or objects."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._errors import InvalidInputError, OutOfMemoryError, UnsupportedTypeError
from qdp._extension import host_bytes
from qdp._inputs.tensors import GRADIENT_REFUSAL, check_storage, is_torch

if TYPE_CHECKING:
    from numpy.typing import NDArray

_TEXT_OR_OBJECTS = "OSUT"
_MAX_AXES = 64
_ACCEPTED = "give numbers, an array, a table, a data set or a path"


def _null(row: int) -> InvalidInputError:
    return InvalidInputError(f'row {row}: a value is null; fill it, or set null_handling="fill_zero"', row)


def is_masked_array(item: object) -> bool:
    return "numpy.ma" in sys.modules and isinstance(item, np.ma.MaskedArray)


def is_masked(item: Any) -> bool:
    """Whether any of its values is. Naming `np.ma` would import it."""
    return is_masked_array(item) and bool(item.mask.any())


def _is_nested(item: object) -> bool:
    return (isinstance(item, Sequence) and not isinstance(item, str | bytes)) or getattr(item, "ndim", 0) > 0


def _hides_something(data: Any, depth: int = 0) -> bool:
    """Whether lists hold masked values or tensors. NumPy would drop a mask, and take a storage on trust."""
    if not isinstance(data, list | tuple) or depth == _MAX_AXES:
        return False
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())
    kinds: set[type] = set(map(type, data))
    if any(issubclass(kind, masked) or is_torch(kind) for kind in kinds):
        return True
    return any(issubclass(kind, list | tuple) for kind in kinds) and any(
        _hides_something(item, depth + 1) for item in data
    )


def _regular(data: Any) -> NDArray[Any] | None:
    """The data as an array of numbers, if NumPy makes a true one of it."""
    if _hides_something(data):
        return None
    if is_torch(type(data)):
        check_storage(data)
    try:
        array = np.asarray(data)
    except (ValueError, TypeError, RuntimeError):
        return None
    return None if array.dtype.kind in _TEXT_OR_OBJECTS else array


def _leaf(item: Any, row: int) -> NDArray[Any]:
    """Something that NumPy did not take as it stands: a decimal or a huge integer, or else a mistake."""
    if getattr(item, "requires_grad", False):
        raise InvalidInputError(GRADIENT_REFUSAL)
    if not isinstance(item, numbers.Number):
        raise UnsupportedTypeError(
            f"row {row}: {type(item).__name__} {item!r:.40} is not a number; {_ACCEPTED}"
        )
    try:
        return np.asarray(float(item))  # type: ignore[arg-type]
    except OverflowError:
        raise InvalidInputError(f"row {row}: a value is too large for a float; scale it down", row) from None


def _convert(data: Any, fill_zero: bool, batch: bool, row: int | None) -> NDArray[Any] | None:
    """The array for the whole data or, with `row`, for a part of that row. A null gives None."""
    if data is None:
        if fill_zero:
            return None
        raise _null(row or 0)
    if is_masked_array(data):
        if data.ndim == 0 and data.mask:
            return _convert(None, fill_zero, batch, row)
        masked = np.argwhere(np.ma.getmaskarray(data))
        if len(masked) and not fill_zero:
            raise _null(int(masked[0, 0]) if row is None and data.ndim > (not batch) else row or 0)
        data = data.filled(0)
    if (array := _regular(data)) is not None:
        return array
    if getattr(data, "dtype", None) is np.dtype(object):  # Before version 3, a pandas Series is no table.
        data = np.asarray(data)
    if isinstance(data, np.ndarray) and data.ndim == 0:
        return _convert(data.item(), fill_zero, batch, row)
    if not isinstance(data, Sequence | np.ndarray) or not _is_nested(data):
        return _leaf(data, row or 0)

    are_rows = row is None and (batch or any(map(_is_nested, data)))
    parts, shape = [], None
    for index, item in enumerate(data):
        at = index if are_rows else row or 0
        parts.append(part := _convert(item, fill_zero, batch, at))
        if part is not None and part.shape != (shape := part.shape if shape is None else shape):
            message = (
                f"it has the shape {part.shape} where the first has {shape}; rows must be of equal length"
            )
            raise InvalidInputError(f"row {at}: {message}", at)
    return np.array([np.zeros(shape or ()) if part is None else part for part in parts])


def _refuse_huge(data: Any) -> None:
    """A range, or a list that repeats a row, can stand for more than memory holds. NumPy would walk it."""
    count = 1
    for _ in range(_MAX_AXES):
        if not isinstance(data, list | tuple | range) or not data:
            break
        count, data = count * len(data), data[0]
    if count * 8 > host_bytes():
        raise MemoryError(f"it has {count} values")


def to_array(data: Any, fill_zero: bool, batch: bool) -> NDArray[Any]:
    """A plain NumPy array of numbers, which is `data` itself wherever that is one."""
    if type(data) is np.ndarray and data.dtype.kind not in _TEXT_OR_OBJECTS:
        return data
    known = isinstance(data, Sequence | numbers.Number) or hasattr(data, "__array__")
    if not known or isinstance(data, bytes):
        raise UnsupportedTypeError(f"{type(data).__name__} cannot be encoded; {_ACCEPTED}")
    try:
        _refuse_huge(data)
        array = _convert(data, fill_zero, batch, None)
    except (MemoryError, OverflowError) as error:
        raise OutOfMemoryError(
            f"the data does not fit in host memory ({error}); stream it from a file"
        ) from None
    except RecursionError:
        raise InvalidInputError("the data is nested too deeply, or contains itself") from None
    return np.zeros(()) if array is None else array
