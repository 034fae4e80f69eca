"""Turns windows of row numbers into batches of states and labels."""

from __future__ import annotations

import collections
import contextlib
import itertools
import sys
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from qdp._errors import InvalidInputError, renumbering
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
#: Of a tensor's copies, one is enough.
_WINDOWS_AHEAD = 2
#: By back end, about how much of a tensor is copied at a time, and the largest batch that is copied. A larger
#: one is quicker to encode where it is.
_COPIED_BYTES = {"cpu": (1 << 20, 64 << 10), "cuda": (32 << 20, 32 << 20)}
#: That holds for a smaller one too, if it is in one piece of pinned memory.
_PINNED_BYTES = 1 << 20


def can_prefetch(backend: str, source: Source, size: int, is_shuffled: bool) -> bool:
    if not isinstance(source, TensorSource):
        return isinstance(source, NativeSource)
    batch = source.row_bytes * size
    return batch <= _COPIED_BYTES[backend][1] and (
        batch <= _PINNED_BYTES or is_shuffled or not source.sample().is_pinned()
    )


def _submitted(
    feed: native.Feed, source: Source, windows: Iterator[Window], size: int, backend: str
) -> Iterator[Rows]:
    """The core's threads never see a tensor. Its rows are copied for them when this iterator is advanced."""
    for rows, blocks in windows:
        if isinstance(source, NativeSource):
            feed.submit(source.dataset, rows.tobytes(), blocks)
            yield rows
            continue
        step = max(_COPIED_BYTES[backend][0] // max(source.row_bytes * size, 1), 1) * size
        for start in range(0, len(rows), step):
            feed.submit_copy(source.lend(part := rows[start : start + step])[0])
            yield part


def prefetched(
    feed: native.Feed,
    source: Source,
    windows: Iterator[Window],
    size: int,
    backend: str,
    keep: Callable[[], object],
) -> Generator[Batch, None, None]:
    """Batches that the core's threads make ahead, from this call on.

    Once the last has been made, the feed is idle and `keep` is called. Any other end closes it.
    """

    def take(rows: Rows, start: int) -> Batch:
        try:
            states, labels = feed.next_batch()
        except InvalidInputError:  # A context around every batch would cost a small one time.
            with renumbering(rows.item) if isinstance(source, TensorSource) else contextlib.nullcontext():
                raise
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
                waiting.extend(itertools.islice(submitted, ahead - len(waiting)))
                for start in range(0, len(rows), size):
                    made = [take(rows, start)]
                    if is_idle := not waiting and start + size >= len(rows):
                        keep()
                    yield made.pop()
        finally:
            if not is_idle:
                feed.close()

    ahead = 1 if isinstance(source, TensorSource) else _WINDOWS_AHEAD
    submitted = _submitted(feed, source, windows, size, backend)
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
    from qdp._torch.rows import as_tensor

    torch, is_ours = sys.modules["torch"], isinstance(rows, QuantumTensor)
    tensor = rows.to_torch() if is_ours else as_tensor(rows, False, True).reshape(len(rows), -1)
    real = getattr(torch, engine.precision)
    device = getattr(
        engine._driver, "device", f"cuda:{engine.device_id}" if engine.backend == "cuda" else "cpu"
    )
    return tensor.to(device, real.to_complex() if tensor.is_complex() else real, copy=not is_ours)
