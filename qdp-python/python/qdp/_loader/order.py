"""The order in which a rank takes the rows of an epoch.

It is made of hashes alone, and not of a random generator whose output may change, so that a checkpoint means
the same rows in every release of qdp and NumPy.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from qdp._inputs.readers import Blocks, Rows

#: A permutation of up to this many is a sorted table. A longer one is computed for each place on its own.
_TABLE = 1 << 20
_FEISTEL_ROUNDS = 6
#: A shuffle buffer holds this many blocks from all over the source.
_BLOCKS_IN_BUFFER = 32
#: Rows in a window that needs no buffer.
_PLAIN_WINDOW = 1 << 16


def _key(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "little")


def _mix(values: NDArray[np.uint64], key: int) -> NDArray[np.uint64]:
    """SplitMix64, which gives different values for different ones."""
    values = values * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values ^ values >> np.uint64(31)


def _table(count: int, key: int) -> Rows:
    return _mix(np.arange(count, dtype=np.uint64), key).argsort()


_recent_table = functools.lru_cache(maxsize=2)(_table)


def permuted(places: Rows, count: int, key: int) -> Rows:
    """What stands at these places in a permutation of `range(count)`."""
    if count <= _TABLE:
        return _recent_table(count, key)[places]
    half = np.uint64(((count - 1).bit_length() + 1) // 2)
    mask = (np.uint64(1) << half) - np.uint64(1)
    values, waiting = places.astype(np.uint64), np.arange(len(places))
    while len(waiting):  # A value that lands beyond the end is permuted again.
        left, right = values[waiting] >> half, values[waiting] & mask
        for turn in range(_FEISTEL_ROUNDS):
            left, right = right, left ^ _mix(right, _key(key, turn)) & mask
        values[waiting] = left << half | right
        waiting = waiting[values[waiting] >= count]
    return values.astype(np.int64)


class Window(NamedTuple):
    """Rows for some consecutive batches, and the stretches of the source to read for them, if any."""

    rows: Rows
    blocks: Blocks | None


@dataclass(frozen=True)
class Order:
    """An epoch is a sequence of all rows. Each rank takes a stretch of it, a window at a time."""

    rows: int
    batch_size: int
    drop_last: bool
    shuffle: bool
    rank: int
    world_size: int
    #: "random", "blocks" or "sequential".
    access: str
    #: The rows that may be held in memory, or None if the source is there already.
    buffer_rows: int | None

    def __len__(self) -> int:
        """Batches in an epoch, which is the same for every rank."""
        least = self.rows // self.world_size
        if self.drop_last or self.batch_size == 1:
            return least // self.batch_size
        return -(-(least + (self.rows % self.world_size > 0)) // self.batch_size)

    def _share(self) -> list[range]:
        """The rank's places in the epoch. A rank that would be a batch short keeps its last row for one."""
        least, extra = divmod(self.rows, self.world_size)
        start = self.rank * least + min(self.rank, extra)
        count = least + (self.rank < extra)
        if count <= (len(self) - 1) * self.batch_size:
            return [range(start, start + count - 1), range(start + count - 1, start + count)]
        return [range(start, start + count)]

    def _blocks(self, places: range, size: int, key: int) -> Blocks:
        """The stretches of the source at these places, where whole blocks are permuted and then rotated."""
        whole, offset = self.rows // size, _key(key, "offset") % self.rows
        numbers = range(places.start // size, (places.stop - 1) // size + 1)
        moved = permuted(np.arange(numbers.start, min(numbers.stop, whole)), whole, key).tolist()
        found = []
        for number, target in zip(numbers, [*moved, whole], strict=False):
            first, last = max(places.start, number * size), min(places.stop, (number + 1) * size)
            start = (first + (target - number) * size + offset) % self.rows
            end = start + last - first
            found += [(start, min(end, self.rows)), *([(0, end - self.rows)] if end > self.rows else [])]
        return sorted(found)

    def _window(self, places: range, size: int, key: int) -> Window:
        if not self.shuffle:
            blocks = None if self.buffer_rows is None else [(places.start, places.stop)]
            return Window(np.arange(places.start, places.stop), blocks)
        held = self.buffer_rows is not None and self.rows <= self.buffer_rows and self.world_size == 1
        if held or self.access == "random":
            rows = permuted(np.arange(places.start, places.stop), self.rows, key)
            return Window(rows, [(0, self.rows)] if held else None)
        blocks = [(places.start, places.stop)]
        if self.access == "blocks":
            blocks = self._blocks(
                places, max(min(size, self.rows // self.world_size) // _BLOCKS_IN_BUFFER, 1), key
            )
        rows = np.concatenate([np.arange(*block) for block in blocks])
        return Window(rows[_table(len(rows), _key(key, places.start))], blocks)

    def windows(self, seed: int, epoch: int, wanted: range) -> Iterator[Window]:
        """The rows of the `wanted` batches. Only the last batch of a window may be short."""
        batches = max((self.buffer_rows or _PLAIN_WINDOW) // self.batch_size, 1)
        size, first = batches * self.batch_size, 0
        for part in self._share():
            for start in range(0, len(part), size):
                if first >= wanted.stop:
                    return
                places = part[start : start + size]
                count = -(-len(places) // self.batch_size)
                chosen = wanted[len(range(wanted.start, first, wanted.step)) :]
                chosen = range(chosen.start - first, min(wanted.stop - first, count), wanted.step)
                first += count
                if len(chosen) == count:
                    yield self._window(places, size, _key(seed, epoch))
                elif chosen:
                    rows, blocks = self._window(places, size, _key(seed, epoch))
                    numbers = np.arange(len(rows)) // self.batch_size - chosen.start
                    keep = (
                        (numbers >= 0) & (numbers < chosen.stop - chosen.start) & (numbers % chosen.step == 0)
                    )
                    yield Window(rows[keep], blocks)
