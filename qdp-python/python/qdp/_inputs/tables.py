"""Anything with the Arrow PyCapsule interface."""

from __future__ import annotations

import sys
from typing import Any

from qdp._errors import QdpError, UnsupportedTypeError
from qdp._extension import native


def _chosen(table: Any, columns: list[str] | None) -> Any:
    """pandas converts every column on its way to Arrow, so the others are left behind first."""
    if (
        columns is None
        or "pandas" not in sys.modules
        or not isinstance(table, sys.modules["pandas"].DataFrame)
    ):
        return table
    names, wanted = [str(label) for label in table.columns], set(columns)
    return table.loc[:, [name in wanted for name in names]] if wanted.issubset(names) else table


def from_arrow(table: Any, columns: list[str] | None) -> native.Table:
    try:
        if hasattr(table, "__arrow_c_stream__"):
            return native.Table.from_stream(_chosen(table, columns).__arrow_c_stream__())
        return native.Table.from_array(*table.__arrow_c_array__())
    except QdpError:
        raise
    except (ValueError, TypeError, NotImplementedError) as error:
        raise UnsupportedTypeError(
            f"this {type(table).__name__} cannot be read as Arrow data: {error}; make its columns numeric, "
            "or choose others with columns"
        ) from error
