"""Turns windows of row numbers into batches of states and labels."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from qdp._errors import renumbering
from qdp._inputs.sources import as_labels
from qdp._tensor import QuantumTensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from qdp._engine import QdpEngine
    from qdp._extension import native
    from qdp._inputs.sources import Rows, Source
    from qdp._loader.order import Window
    from qdp.encodings import EncodingMethod

#: The states, the source's labels if it has a column of them, and the row numbers.
Batch: TypeAlias = "tuple[QuantumTensor, NDArray[Any] | None, Rows]"

#: The core is told of this many windows beyond the current one, so that it never waits for Python.
_WINDOWS_AHEAD = 2


def prefetched(
    feed: native.Feed, windows: Iterator[Window], size: int, keep: Callable[[], object]
) -> Generator[Batch, None, None]:
    """Batches that the core's threads make ahead, from this call on.

    After the last, the feed is idle and `keep` is called. Any other end closes it.
    """

    def submit(window: Window) -> Rows:
        feed.submit(window.rows.tobytes(), window.blocks)
        return window.rows

    def take(rows: Rows) -> Batch:
        states, labels = feed.next_batch()
        return QuantumTensor(states), None if labels is None else as_labels(labels), rows

    def batches() -> Generator[Batch, None, None]:
        try:
            while waiting:
                rows = waiting.popleft()
                waiting.extend(itertools.islice(submitted, _WINDOWS_AHEAD - len(waiting)))
                for start in range(0, len(rows), size):
                    yield take(rows[start : start + size])
        except BaseException:
            feed.close()
            raise
        keep()

    submitted = map(submit, windows)
    waiting = collections.deque(itertools.islice(submitted, 1))
    return batches()


def direct(
    engine: QdpEngine,
    source: Source,
    qubits: int | None,
    method: EncodingMethod,
    windows: Iterator[Window],
    size: int,
) -> Generator[Batch, None, None]:
    """Batches that are made when they are asked for, on the caller's thread and CUDA stream."""
    for rows, blocks in windows:
        features, labels = (None, None) if blocks is None else source.read(rows, blocks)
        for start in range(0, len(rows), size):
            batch = slice(start, start + size)
            taken = (
                source.read(rows[batch], None)
                if features is None
                else (features[batch], labels if labels is None else labels[batch])
            )
            with renumbering(rows[batch].item):
                yield engine.encode_batch(taken[0], qubits, method), taken[1], rows[batch]
