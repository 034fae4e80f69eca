"""Labels that are given as an array."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._errors import InvalidInputError
from qdp._inputs import tensors
from qdp._inputs.readers import Rows
from qdp._inputs.sequences import is_masked, is_masked_array
from qdp._inputs.tensors import on_host

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _has_null(item: Any) -> bool:
    """Whether a label that NumPy holds as an object is a null, or has one."""
    if isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.dtype == object):
        return any(map(_has_null, item))
    is_missing = "pandas" in sys.modules and (
        item is sys.modules["pandas"].NA or item is sys.modules["pandas"].NaT
    )
    return item is None or is_missing or is_masked(item)


def _nulls(labels: Any) -> Any:
    """Which labels are null, by the rules of the library that holds them."""
    if is_masked_array(labels):
        return np.ma.getmaskarray(labels)
    if hasattr(labels, "isna"):  # pandas
        return labels.isna()
    if hasattr(labels, "is_null"):  # pyarrow or Polars, whose nulls inside lists NumPy would turn into NaN
        is_nested = labels.dtype.is_nested() if hasattr(labels, "dtype") else labels.type.num_fields
        return (
            [*map(_has_null, labels.to_list() if hasattr(labels, "dtype") else labels.to_pylist())]
            if is_nested
            else labels.is_null()
        )
    if hasattr(labels, "__arrow_c_stream__") and hasattr(labels, "columns"):
        columns = labels.get_columns() if hasattr(labels, "get_columns") else labels.columns
        return np.column_stack([np.asarray(_nulls(column)) for column in columns])
    is_objects = isinstance(labels, list | tuple) or (
        isinstance(labels, np.ndarray) and labels.dtype == object and labels.ndim
    )
    return [*map(_has_null, labels)] if is_objects else []


def checked(labels: Any) -> Any:
    """A NumPy array, or a torch tensor on the host, whose memory may move and so is never viewed for long."""
    if len(nulls := np.argwhere(np.asarray(_nulls(labels), bool))):
        row = int(nulls[0, 0]) if nulls.shape[1] else 0
        raise InvalidInputError(f"row {row}: the label is null; fill it, or leave the row out", row)
    is_host_tensor = tensors.is_torch(type(labels)) and labels.is_cpu
    if is_host_tensor:
        tensors.check_storage(labels)
    array = labels.detach() if is_host_tensor else on_host(labels)
    if array.ndim == 0:
        raise InvalidInputError(f"labels must be a name or have an entry for each row, not {labels!r}")
    return array


def taken(labels: Any, rows: Rows) -> NDArray[Any]:
    if isinstance(labels, np.ndarray):
        return labels[rows]
    tensors.check_storage(labels)
    return on_host(labels[rows.tolist()])


def beside(rows: Any, labels: Any) -> Any:
    """Numeric labels as a tensor on the device of `rows`, and any others as they are."""
    if not isinstance(labels, np.ndarray) or labels.dtype.kind not in "biufc":
        return labels
    own = labels.astype(labels.dtype.newbyteorder("="))
    return sys.modules["torch"].from_numpy(own).to(rows.device, non_blocking=True)
