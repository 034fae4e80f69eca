"""Iterators, which give their rows once and in order: as batches, or as the items of a data set."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from qdp._errors import InvalidInputError, UnsupportedTypeError, renumbering
from qdp._extension import native
from qdp._inputs import items, sources, tensors
from qdp._inputs.images import Images, unwrapped
from qdp._inputs.paths import is_path
from qdp._inputs.selection import Selection
from qdp._inputs.tables import is_table

#: The items of a data set are joined into batches of so many rows, within so many values.
_JOINED_ROWS, _JOINED_VALUES = 1024, 1 << 21


def is_iterator(data: object) -> bool:
    data, _ = unwrapped(data)
    loader = getattr(sys.modules.get("torch.utils.data"), "DataLoader", ())
    return (isinstance(data, (Iterator, loader)) and not is_table(type(data))) or items.is_iterable_dataset(
        data
    )


def _single_rows(dataset: Any, selection: Selection, options: Images | None) -> Iterator[Any]:
    parser = items.Parser(selection, options)
    return (parser.parsed(item, row)[0][None] for row, item in enumerate(dataset))


def _without_labels(batch: Any) -> Any:
    """`zip` gives a batch and its labels as a tuple, and a `DataLoader` as a list."""
    if not (isinstance(batch, tuple | list) and len(batch) in (1, 2) and getattr(batch[0], "ndim", 0) > 1):
        return batch
    return (
        batch[0]
        if isinstance(batch, tuple) or len(batch) == 1 or np.shape(batch[1]) != batch[0].shape
        else batch
    )


def _batches(
    data: Any, selection: Selection, takes_flat: bool, threads: native.Threads | None
) -> Iterator[Any]:
    done, first = 0, None
    for batch in map(_without_labels, data):
        if is_path(batch) or isinstance(batch, bytes | dict) or getattr(batch, "ndim", None) == 0:
            raise UnsupportedTypeError(f"an iterator must give arrays or tables of rows, not {batch!r:.60}")
        if (
            batch.shape[0] if hasattr(batch, "shape") else len(batch) if hasattr(batch, "__len__") else 1
        ) == 0:
            continue
        with renumbering(done.__add__):
            if tensors.is_dense(batch) and selection.columns is None:
                source: sources.Source = sources.IndexedSource(batch)
            else:
                source = sources.opened(batch, selection, threads)
            rows = source.stretch(0, len(source)).reshape(len(source), -1)
        if source.is_flat and not takes_flat:
            raise InvalidInputError(
                f"row {done}: each array of an iterator is a batch, but this one is flat; write "
                "reshape(1, -1) for one row, or reshape(-1, 1) for rows of one value",
                done,
            )
        if (form := (rows.shape[1], source.names)) != (first := first or form):
            own, usual = (
                f"the columns {[*names]}" if names else f"{width} values" for width, names in (form, first)
            )
            raise InvalidInputError(
                f"row {done}: it has {own}, but the first has {usual}; rows must be alike", done
            )
        done += len(rows)
        yield rows


def _regrouped(batches: Iterator[Any], size: int | None) -> Iterator[Any]:
    held, count = list[Any](), 0
    for batch in batches:
        size = size or min(_JOINED_ROWS, max(_JOINED_VALUES // max(batch.shape[1], 1), 1))
        # The iterator may use its memory again, and a tensor's may move.
        held.append(tensors.on_host(batch).copy())
        if (count := count + len(batch)) >= size:
            joined, whole = np.concatenate(held), count - count % size
            held, count = [joined[whole:].copy()], count - whole
            yield from (joined[start : start + size] for start in range(0, whole, size))
    if count:
        yield np.concatenate(held)


def numbered(
    data: Any, selection: Selection, size: int | None, takes_flat: bool, threads: native.Threads | None
) -> Iterator[tuple[int, Any]]:
    """Two-dimensional batches, each with the number of its first row. With `size` they are regrouped."""
    data, options = unwrapped(data)
    if options or items.is_iterable_dataset(data):
        batches = _regrouped(_single_rows(data, selection, options), size)
    else:
        batches = _batches(data, selection, takes_flat, threads)
        batches = _regrouped(batches, size) if size else batches
    done = 0
    for batch in batches:
        yield done, batch
        done += len(batch)
    if not done:
        raise InvalidInputError("the iterator has no rows, or has been used up; give a new one")
