"""Anything with the Arrow PyCapsule interface."""

from __future__ import annotations

import sys
from typing import Any

from qdp._errors import QdpError, UnsupportedTypeError
from qdp._extension import native
from qdp._inputs.selection import Selection


def is_table(kind: type) -> bool:
    return hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__")


def _is_frame(table: object, library: str) -> bool:
    return isinstance(table, getattr(sys.modules.get(library), "DataFrame", ()))


def _from_polars(frame: Any, selection: Selection) -> Any:
    """Polars exports some types in forms of its own, which fail the whole table."""
    polars = sys.modules["polars"]
    lists = [name for name, kind in frame.schema.items() if isinstance(kind, polars.List | polars.Array)]
    if selection.columns is not None or len(lists) == 1:
        wanted = {*map(str, selection.names), *(lists if selection.columns is None else [])}
        frame = frame.select(polars.selectors.by_name(wanted)) if wanted <= {*frame.columns} else frame
    odd = [name for name, kind in frame.schema.items() if str(kind) in ("Null", "Int128", "UInt128")]
    exact = {name: polars.Int64 if name == str(selection.label) else polars.Float64 for name in odd}
    return frame.cast(exact, strict=False) if exact else frame


def _chosen(table: Any, selection: Selection) -> Any:
    """A frame converts every column on its way to Arrow, so the others are left behind first."""
    if _is_frame(table, "polars"):
        return _from_polars(table, selection)
    if selection.columns is None or not _is_frame(table, "pandas"):
        return table
    names, wanted = [str(label) for label in table.columns], {*map(str, selection.names)}
    return table.loc[:, [name in wanted for name in names]] if wanted.issubset(names) else table


def from_arrow(table: Any, selection: Selection) -> native.Table:
    try:
        if hasattr(table, "__arrow_c_stream__"):
            return native.Table.from_stream(_chosen(table, selection).__arrow_c_stream__())
        return native.Table.from_chunks(iter([table]))
    except QdpError:
        raise
    except (ValueError, TypeError, NotImplementedError) as error:
        raise UnsupportedTypeError(
            f"this {type(table).__name__} cannot be read as Arrow data: {error}; make its columns numeric, "
            "or choose others with columns"
        ) from error
