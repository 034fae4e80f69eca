"""Turns windows of row numbers into batches of states and labels."""

from __future__ import annotations

import collections
import contextlib
import itertools
import sys
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from qdp._errors import renumbering
from qdp._inputs.sources import NativeSource, TensorSource, as_labels
from qdp._loader.order import Window
from qdp._tensor import QuantumTensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from qdp._engine import QdpEngine
    from qdp._extension import native
    from qdp._inputs.readers import Rows
    from qdp._inputs.sources import Source

#: The states, the source's labels if it has a column of them, and the row numbers.
Batch: TypeAlias = "tuple[QuantumTensor, NDArray[Any] | None, Rows]"

#: The core is told of this many windows beyond the current one, so that it never waits for Python.
_WINDOWS_AHEAD = 2
#: By back end, about how much of a tensor is copied at a time, and the largest batch that is copied. A larger
#: one is quicker to encode where it is.
COPIED_BYTES = {"cpu": (1 << 20, 64 << 10), "cuda": (8 << 20, 8 << 20)}

#: A data set, what to take of it, and the numbers of those rows in the source.
_Piece: TypeAlias = "tuple[native.Dataset, Window, Rows]"


def _pieces(
    source: NativeSource | TensorSource, windows: Iterator[Window], size: int, copied: int
) -> Iterator[_Piece]:
    """The core's threads never see a tensor. Its rows are copied for them when this iterator is advanced."""
    for rows, blocks in windows:
        if isinstance(source, NativeSource):
            yield source.dataset, Window(rows, blocks), rows
            continue
        step = max(copied // max(source.row_bytes * size, 1), 1) * size
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            yield source.copied(part).dataset, Window(np.arange(len(part)), None), part


def prefetched(
    feed: native.Feed,
    source: NativeSource | TensorSource,
    windows: Iterator[Window],
    size: int,
    copied: int,
    keep: Callable[[], object],
) -> Generator[Batch, None, None]:
    """Batches that the core's threads make ahead, from this call on.

    Once the last has been made, the feed is idle and `keep` is called. Any other end closes it.
    """

    def submit(piece: _Piece) -> Rows:
        dataset, window, rows = piece
        feed.submit(dataset, window.rows.tobytes(), window.blocks)
        return rows

    def take(rows: Rows, start: int) -> Batch:
        with renumbering(rows.item) if isinstance(source, TensorSource) else contextlib.nullcontext():
            states, labels = feed.next_batch()
        return (
            QuantumTensor(states),
            None if labels is None else as_labels(labels),
            rows[start : start + size],
        )

    def batches() -> Generator[Batch, None, None]:
        is_idle = not waiting
        try:
            while waiting:
                rows = waiting.popleft()
                waiting.extend(itertools.islice(submitted, _WINDOWS_AHEAD - len(waiting)))
                for start in range(0, len(rows), size):
                    made = [take(rows, start)]
                    if is_idle := not waiting and start + size >= len(rows):
                        keep()
                    yield made.pop()
        finally:
            if not is_idle:
                feed.close()

    submitted = map(submit, _pieces(source, windows, size, copied))
    waiting = collections.deque(itertools.islice(submitted, 1))
    return batches()


def direct(
    source: Source, windows: Iterator[Window], size: int, encode: Callable[[Any], Any] | None, is_lent: bool
) -> Generator[Batch, None, None]:
    """Batches that are made when they are asked for, on the caller's thread and CUDA stream."""
    for rows, blocks in windows:
        features, labels = (None, None) if blocks is None else source.read(rows, blocks)
        for start in range(0, len(rows), size):
            batch = slice(start, start + size)
            if features is not None:
                taken = features[batch], labels if labels is None else labels[batch]
            else:
                taken = source.lend(rows[batch]) if is_lent else source.read(rows[batch], None)
            with renumbering(rows[batch].item):
                made = [(encode(taken[0]) if encode else taken[0], taken[1], rows[batch])]
            del taken
            yield made.pop()


def as_tensor(engine: QdpEngine, rows: Any) -> Any:
    """Flat rows in the engine's precision, on its device and in memory of their own."""
    from qdp._pytorch.rows import as_tensor

    torch, is_ours = sys.modules["torch"], isinstance(rows, QuantumTensor)
    tensor = rows.to_torch() if is_ours else as_tensor(rows, False, True).reshape(len(rows), -1)
    real = getattr(torch, engine.precision)
    device = getattr(
        engine._driver, "device", f"cuda:{engine.device_id}" if engine.backend == "cuda" else "cpu"
    )
    return tensor.to(device, real.to_complex() if tensor.is_complex() else real, copy=not is_ours)
