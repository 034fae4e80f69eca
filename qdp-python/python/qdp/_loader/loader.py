"""The loader's builder, its epochs and its checkpoints."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

from qdp import _backend, _inputs, _methods
from qdp._arguments import (
    HOST_BYTES,
    NULL_HANDLING,
    PRECISIONS,
    Columns,
    choice,
    column_names,
    optional_module,
    qubit_count,
    whole,
)
from qdp._driver import NativeDriver
from qdp._engine import QdpEngine
from qdp._errors import InvalidInputError, OutOfMemoryError
from qdp._inputs import sources
from qdp._loader.batches import Batch, direct, prefetched
from qdp._loader.fingerprint import fingerprint
from qdp._loader.order import Order, Window
from qdp._loader.synthetic import synthetic
from qdp.encodings import EncodingMethod

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch.utils.data import IterableDataset

T = TypeVar("T")

_CHECKPOINT_VERSION = 1
_SYNTHETIC_QUBITS, _SYNTHETIC_BATCHES = 16, 100
#: Files are read this much at a time, and this much when they are shuffled. Two such windows are held.
_WINDOW_BYTES, _SHUFFLED_WINDOW_BYTES = 16 << 20, 96 << 20
#: What keeping track of a row in a window takes.
_BOOKKEEPING_BYTES = 128
#: What a parent process opened. Closing it in a forked child could wait for threads that the child lacks.
_INHERITED: list[object] = []


@dataclasses.dataclass(frozen=True, eq=False)
class _Given:
    """The arguments of `source`."""

    data: Any
    columns: list[str] | None = None
    label: str | None = None
    labels: NDArray[Any] | None = None


class QuantumDataLoader:
    """Batches of states for training, made ahead of the loop that takes them.

    Each setter returns the loader. Iterating yields a `QuantumTensor`, or with labels a pair of one and a
    NumPy array. Without a source, it yields 100 batches of random rows on 16 qubits.
    """

    def __init__(
        self,
        device_id: int = 0,
        num_qubits: int | None = None,
        batch_size: int = 64,
        total_batches: int | None = None,
        encoding_method: EncodingMethod = "amplitude",
        seed: int | None = None,
    ) -> None:
        self._device_id = whole("device_id", device_id, 0)
        self._given: _Given | None = None
        self._backend: str = "auto"
        self._precision, self._fill_zero = "float32", False
        self._shuffle, self._drop_last = False, False
        self._buffer_rows: int | None = None
        self._rank, self._world_size, self._prefetch = 0, 1, 2
        #: The epoch, whether the user counts epochs, the batches that have been yielded, and those to skip.
        self._epoch, self._epoch_is_set, self._position, self._resume = 0, False, 0, 0
        #: What has been opened, with the settings that it was opened for and the process that did so.
        self._opened: dict[str, tuple[object, int, Any]] = {}
        self.qubits(num_qubits).batches(total_batches, batch_size).encoding(encoding_method).seed(seed)

    def qubits(self, n: int | None) -> Self:
        self._qubits = qubit_count(n)
        return self

    def encoding(self, method: EncodingMethod) -> Self:
        self._method = _methods.checked(method)
        return self

    def batches(self, total: int | None = None, size: int = 64) -> Self:
        """At most `total` batches in an epoch, of `size` rows each."""
        self._total, self._size = (
            None if total is None else whole("total_batches", total, 1),
            whole("batch_size", size, 1),
        )
        return self

    def seed(self, s: int | None = None) -> Self:
        """The seed of the shuffle and of synthetic rows. None is the same as 0, so that ranks agree."""
        self._seed = 0 if s is None else whole("seed", s, 0, 2**64 - 1)
        return self

    def null_handling(self, policy: str) -> Self:
        self._fill_zero = choice("null_handling", policy, NULL_HANDLING)
        return self

    def dtype(self, name: str) -> Self:
        """The precision: "float32" or "float64"."""
        self._precision = choice("dtype", name, PRECISIONS)
        return self

    def backend(self, name: str) -> Self:
        self._backend = str(choice("backend", name, _backend.NAMES) or "auto")
        return self

    def source(self, data: Any, *, columns: Columns = None, labels: Any = None) -> Self:
        """Anything that `encode_batch` takes. `labels` is the name of a column or key, or an array."""
        if data is None or (_inputs.is_path(data) and not os.fspath(data)):
            raise InvalidInputError(f"the source must be data or a path, not {data!r}")
        named = isinstance(labels, str | int)
        array = None if named or labels is None else sources.on_host(labels)
        if array is not None and array.ndim == 0:
            raise InvalidInputError(f"labels must be a name or have an entry for each row, not {labels!r}")
        self._given = _Given(data, column_names(columns), str(labels) if named else None, array)
        return self

    def source_file(self, path: str | os.PathLike[str], streaming: bool = False) -> Self:
        """The same as `source(path)`. Every file is streamed, whatever `streaming` says."""
        if not _inputs.is_path(path):
            raise InvalidInputError(
                f"path must be a path, not {type(path).__name__}; source() takes other data"
            )
        return self.source(path)

    def source_synthetic(self, total_batches: int | None = None) -> Self:
        """Random rows that are valid for the encoding."""
        self._given = None
        return self if total_batches is None else self.batches(total_batches, self._size)

    def shuffle(self, buffer_rows: int | None = None) -> Self:
        """A new order in each epoch. `buffer_rows` bounds the rows that are mixed in a streamed file."""
        self._buffer_rows = None if buffer_rows is None else whole("buffer_rows", buffer_rows, 1)
        self._shuffle = True
        return self

    def shard(self, rank: int, world_size: int) -> Self:
        """Takes one rank's share of the rows. Every rank gets the same number of batches."""
        world_size = whole("world_size", world_size, 1)
        self._rank, self._world_size = whole("rank", rank, 0, world_size - 1), world_size
        return self

    def drop_last(self) -> Self:
        """Yields only full batches."""
        self._drop_last = True
        return self

    def set_epoch(self, n: int) -> Self:
        """Chooses the epoch's order. Until this is first called, each finished pass moves on by itself."""
        n = whole("epoch", n, 0)
        if n != self._epoch:
            self._position = self._resume = 0
        self._epoch, self._epoch_is_set = n, True
        return self

    def as_torch_dataset(self) -> IterableDataset[Any]:
        """The batches as torch tensors, for `torch.utils.data.DataLoader(dataset, batch_size=None)`."""
        optional_module("torch", "torch")
        from qdp._loader.torch_dataset import TorchDataset

        return TorchDataset(self)

    def _kept(self, name: str, key: tuple[object, ...], make: Callable[[], T]) -> T:
        """What `make` gives, kept for as long as `key` stays the same."""
        old_key, process, old = self._opened.get(name, (None, None, None))
        # A table in memory may be readable only once, and is safe to use after a fork.
        inherited = process != os.getpid() and getattr(old, "is_stored", True)
        if inherited and old is not None:
            _INHERITED.append(old)
        if inherited or old_key != key:
            self._opened[name] = key, os.getpid(), make()
        kept: T = self._opened[name][2]
        return kept

    def _stated_qubits(self) -> int | None:
        return self._qubits or (None if self._given else _SYNTHETIC_QUBITS)

    def _synthetic_rows(self) -> int:
        return (self._total or _SYNTHETIC_BATCHES) * self._size * self._world_size

    def _source(self) -> sources.Source:
        if given := self._given:
            return self._kept("source", (given, self._fill_zero), lambda: self._open(given))
        recipe = (
            self._method,
            self._qubits or _SYNTHETIC_QUBITS,
            self._synthetic_rows(),
            self._precision,
            self._seed,
        )
        try:
            return self._kept("source", recipe, lambda: self._open(_Given(synthetic(*recipe))))
        except MemoryError as error:
            raise OutOfMemoryError(f"the synthetic rows do not fit ({error}); use fewer qubits") from None

    def _open(self, given: _Given) -> sources.Source:
        source = sources.opened(given.data, given.columns, self._fill_zero, given.label)
        if given.labels is not None and len(given.labels) != len(source):
            raise InvalidInputError(f"there are {len(source)} rows but {len(given.labels)} labels")
        return source

    def _engine(self) -> QdpEngine:
        settings = self._device_id, self._precision, _backend.resolve(self._backend)
        return self._kept("engine", settings, lambda: QdpEngine(*settings))

    def _prepare(self) -> None:
        """Opens now what a pass would open."""
        self._source()
        self._engine()

    def _order(self) -> Order:
        source = self._source()
        rows = len(source) if self._given else self._synthetic_rows()
        if rows < self._world_size:
            raise InvalidInputError(f"{rows} rows cannot be shared among {self._world_size} ranks")
        window = _SHUFFLED_WINDOW_BYTES if self._shuffle else _WINDOW_BYTES
        buffer_rows = self._buffer_rows or max(window // (source.row_bytes + _BOOKKEEPING_BYTES), 1)
        settings = self._size, self._drop_last, self._shuffle, self._rank, self._world_size
        return Order(rows, *settings, source.access, buffer_rows if source.is_stored else None)

    def __len__(self) -> int:
        """Batches in an epoch."""
        return self._batches(self._order())

    def _batches(self, order: Order) -> int:
        count = len(order)
        return min(count, self._total or count)

    def __bool__(self) -> bool:
        """Testing a loader's truth must not open its source."""
        return True

    def __iter__(self) -> Iterator[Any]:
        return self._iterate(0, 1)

    def _iterate(self, worker: int, workers: int) -> Iterator[Any]:
        """Starts a pass over one worker's share of the batches."""
        source, order = self._source(), self._order()
        wanted = range(self._resume, self._batches(order))
        if (needed := min(self._size, order.rows) * _BOOKKEEPING_BYTES) > HOST_BYTES:
            raise OutOfMemoryError(
                f"a batch's order needs {needed} bytes of {HOST_BYTES}; use smaller batches"
            )
        # Taking turns keeps the order through a DataLoader, but in a file each worker would read everything.
        if source.is_stored and not (self._shuffle and source.access == "random"):
            wanted = wanted[len(wanted) * worker // workers : len(wanted) * (worker + 1) // workers]
        else:
            wanted = wanted[worker::workers]
        windows = order.windows(self._seed, self._epoch, wanted)
        if order.rows > len(source):
            windows = (Window(window.rows % len(source), None) for window in windows)

        engine, qubits = self._engine(), self._stated_qubits()
        if isinstance(source, sources.NativeSource) and isinstance(engine._driver, NativeDriver):
            # Starting threads takes as long as several batches, so a whole pass leaves its own to the next.
            settings = source.dataset, self._method, qubits, self._size, self._prefetch
            feed = self._kept("feed", (engine, *settings), functools.partial(engine._driver.feed, *settings))
            keep = functools.partial(self._opened.update, feed=self._opened.pop("feed"))
            made = prefetched(feed, windows, self._size, keep)
        else:
            self._kept("feed", (), lambda: None)  # An idle one would hold on to the former source and engine.
            made = direct(engine, source, qubits, self._method, windows, self._size)
        self._position, self._resume = self._resume, 0
        return self._count(made, self._given.labels if self._given else None)

    def _count(self, made: Generator[Batch, None, None], array: NDArray[Any] | None) -> Iterator[Any]:
        def item(batch: Batch) -> Any:
            states, labels, rows = batch
            self._position += 1
            return (
                states
                if labels is None and array is None
                else (states, labels if array is None else array[rows])
            )

        try:
            yield from map(item, made)
        finally:
            made.close()
        self._position, self._epoch = 0, self._epoch + (not self._epoch_is_set)

    def _identity(self) -> dict[str, Any]:
        """What must be the same for a position to mean the same rows."""
        source, digest = self._source(), "synthetic"
        if given := self._given:
            digest = self._kept("digest", (source,), lambda: fingerprint(source, given.labels))
        order = dataclasses.asdict(self._order())
        # All ranks are at the same position, so that one checkpoint serves them all.
        del order["rank"]
        if not self._shuffle or source.access == "random":
            order["access"] = order["buffer_rows"] = None
        return {"source": digest, **order}

    def state_dict(self) -> dict[str, Any]:
        """Plain data from which `load_state_dict` goes on at the next batch."""
        place = {
            "seed": self._seed,
            "epoch": self._epoch,
            "epoch_is_set": self._epoch_is_set,
            "batch": self._position,
        }
        return {"version": _CHECKPOINT_VERSION, **place, **self._identity()}

    def load_state_dict(self, d: Mapping[str, Any]) -> Self:
        """Makes the next pass start where the checkpoint was taken. Source and settings must be the same."""
        version = d.get("version") if isinstance(d, Mapping) else None
        if version != _CHECKPOINT_VERSION:
            raise InvalidInputError(
                f"this is not a loader checkpoint of version {_CHECKPOINT_VERSION} (its version is "
                f"{version!r}); give what state_dict() returned, or update qdp"
            )
        for name, value in self._identity().items():
            if d.get(name) != value:
                cause = (
                    "another source"
                    if name in ("source", "rows")
                    else f"{name}={d.get(name)!r}, not {value!r}"
                )
                raise InvalidInputError(f"the checkpoint was taken with {cause}; set the loader up as it was")
        seed, epoch = whole("seed", d.get("seed"), 0, 2**64 - 1), whole("epoch", d.get("epoch"), 0)
        self._position = self._resume = whole("batch", d.get("batch"), 0, len(self))
        self._seed, self._epoch, self._epoch_is_set = seed, epoch, bool(d.get("epoch_is_set"))
        return self

    def __getstate__(self) -> dict[str, Any]:
        """The settings and the position, with no private class in them."""
        return self.__dict__ | {"_given": self._given and vars(self._given), "_opened": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(vars(QuantumDataLoader()) | state)
        self._given = state["_given"] and _Given(**state["_given"])
