"""The kernel matrix, a tile at a time. Each is finished on the device that made it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from qdp._gram import results
from qdp._gram.device import Device
from qdp._gram.features import Features
from qdp._gram.sides import rows_of
from qdp._inputs.sources import Source
from qdp._inputs.tensors import is_torch
from qdp._progress import progress_bar

#: A block of rows is held while tiles of columns go by. Of the room, it may take half and they an eighth.
_BLOCK_SHARE, _TILE_SHARE = 2, 8
#: The multiplications in a tile on a GPU and on the host, which keep a progress bar and Ctrl-C alive.
_WORK = {True: 1 << 44, False: 1 << 38}
#: A side is a multiple of the cores' own tiles.
_UNIT = 384
#: The longest side of a tile that goes to the host, and of one from PyTorch's products.
_SENT_SIDE, _LIBRARY_SIDE = 3840, 2048


def pieces(span: range, size: int) -> list[range]:
    return [span] if 0 < len(span) <= size else [span[at : at + size] for at in range(0, len(span), size)]


def _part(matrix: Any, rows: range, columns: range) -> Any:
    if (len(rows), len(columns)) == matrix.shape:
        return matrix
    return matrix[rows.start : rows.stop, columns.start : columns.stop]


def _cut(features: Any, first: int, rows: range) -> Any:
    return features if len(rows) == len(features) else features[rows.start - first : rows.stop - first]


def _tiles(rows: range, columns: range, side: int, is_symmetric: bool) -> Iterator[tuple[range, range]]:
    """With `is_symmetric`, the two spans are the same, and the tiles cover the upper triangle."""
    for down in pieces(rows, side):
        for across in pieces(range(down.start, columns.stop) if is_symmetric else columns, side):
            yield down, across


class _Writer:
    """Makes tiles in the result if that is on their device. Otherwise each crosses while the next is made."""

    def __init__(self, device: Device, features: Features, result: Any, is_symmetric: bool) -> None:
        self._device, self._features, self._is_symmetric = device, features, is_symmetric
        if is_torch(type(result)) and result.is_cpu and result.device != device.name:
            result = result.numpy()
        elif device.name is not None and device.name.type == "cpu" and not is_torch(type(result)):
            result = device.torch.from_numpy(result)
        self._result = result
        self.is_in_place = device.name == (result.device if is_torch(type(result)) else None)
        self._pending: Callable[[], object] = lambda: None

    def _fill(self, left: Any, right: Any, out: Any, mirror: Any) -> None:
        if self._device.compare(self._features, left, right, out, mirror):
            return
        from qdp._gram import products

        side = _LIBRARY_SIDE // (self._features.bond or 1)
        other, mirror = (left, out) if right is None else (right, mirror)
        for rows, columns in _tiles(range(len(left)), range(len(other)), side, right is None):
            is_diagonal = right is None and rows == columns
            products.fill(
                self._features,
                _cut(left, 0, rows),
                None if is_diagonal else _cut(other, 0, columns),
                _part(out, rows, columns),
                None if is_diagonal or mirror is None else _part(mirror, columns, rows),
            )

    def write(self, rows: range, columns: range, left: Any, right: Any, is_last: bool) -> None:
        """Without `right`, the tile is on the diagonal."""
        device, out = self._device, _part(self._result, rows, columns)
        mirror = _part(self._result, columns, rows) if self._is_symmetric and right is not None else None
        #: What has been made elsewhere, with its place and that of its transpose.
        crossing: list[tuple[Any, Any, Any]] = []
        if self.is_in_place:
            self._fill(left, right, out, mirror)
        else:
            # The bus carries a mirror image faster than the host makes one.
            places = (
                [(out, None), (mirror, None)] if device.is_gpu and mirror is not None else [(out, mirror)]
            )
            made = [left.new_empty(own.shape, dtype=left.dtype.to_real()) for own, _ in places]
            self._fill(left, right, made[0], made[1] if made[1:] else None)
            if not is_torch(type(out)):
                made = [values.to("cpu", non_blocking=device.is_gpu) for values in made]
            crossing = [(values, *place) for values, place in zip(made, places, strict=True)]
        if not crossing and is_last:
            return
        done = device.torch.cuda.current_stream(device.name).record_event() if device.is_gpu else None
        before, self._pending = self._pending, functools.partial(self._deliver, done, crossing)
        before()
        if is_last:
            self._pending()

    def _deliver(self, done: Any, crossing: list[tuple[Any, Any, Any]]) -> None:
        if done is not None:
            done.synchronize()
        for values, out, mirror in crossing:
            if is_torch(type(out)):
                results.place(None, values.to(out.device), out, mirror)
            else:
                results.place(self._device.engine._threads, values.numpy(), out, mirror)


def block_sizes(device: Device, features: Features, rows: int, copies: int = 1) -> tuple[int, int]:
    """How many rows may be held, and how many may go by, where there are `rows` at most."""
    row_bytes = copies * features.working_reals * device.itemsize
    fitting = device.room(_TILE_SHARE * rows * row_bytes) // row_bytes
    return max(fitting // _BLOCK_SHARE, 1), max(fitting // _TILE_SHARE, 1)


def fill(
    result: Any,
    sides: tuple[Source, Source | None],
    features: Features,
    device: Device,
    progress: bool = False,
    starts: tuple[int, int] = (0, 0),
) -> None:
    """Errors count the rows of the two sides from `starts`."""
    (x, y), (height, width) = sides, result.shape
    writer, most = _Writer(device, features, result, y is None), max(height, width)
    side = (
        max(math.isqrt(_WORK[device.is_gpu] // (features.reals * (features.bond or 1))) // _UNIT, 1) * _UNIT
    )
    side = side if writer.is_in_place else min(side, _SENT_SIDE)
    held_rows, passing_rows = block_sizes(device, features, most)
    left_over = height * (height + 1) // 2 if y is None else height * width

    def make(which: int, rows: range) -> Any:
        return device.make(
            features, rows_of(y if which and y else x, rows), starts[which and y is not None] + rows.start
        )

    if most <= min(side, passing_rows) and not progress:  # The loops would be a tenth of a small call.
        writer.write(range(height), range(width), make(0, range(height)), y and make(1, range(width)), True)
        return
    with progress_bar(progress, left_over, "pair") as advance:

        def write(rows: range, columns: range, left: Any, right: Any) -> None:
            nonlocal left_over
            left_over -= (
                pairs := len(rows) * (len(rows) + 1) // 2 if right is None else len(rows) * len(columns)
            )
            writer.write(rows, columns, left, right, not left_over)
            advance(pairs)

        for held in pieces(range(height), held_rows):
            left = make(0, held)
            for rows, columns in _tiles(held, held, side, True) if y is None else ():
                write(
                    rows,
                    columns,
                    _cut(left, held.start, rows),
                    None if rows == columns else _cut(left, held.start, columns),
                )
            for columns in pieces(range(held.stop if y is None else 0, width), min(passing_rows, side)):
                right = make(1, columns)
                for rows in pieces(held, side):
                    write(rows, columns, _cut(left, held.start, rows), right)
                del right
            del left  # Two blocks would not fit.
