"""The loader's builder, its epochs and its checkpoints."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

from qdp import _backend, _methods
from qdp._arguments import (
    MAX_STATE_QUBITS,
    NULL_HANDLING,
    PRECISIONS,
    check_version,
    choice,
    integer_in_range,
    optional_module,
    qubit_count,
)
from qdp._engine import QdpEngine
from qdp._errors import InvalidInputError, OutOfMemoryError
from qdp._extension import host_bytes
from qdp._inputs import sources
from qdp._inputs.paths import AnchoredPath, anchored, is_path
from qdp._inputs.selection import Columns, Name, Selection, column_name, column_names
from qdp._loader import labels as label_arrays
from qdp._loader import stored
from qdp._loader.batches import Batch, as_tensor, can_prefetch, direct, prefetched
from qdp._loader.epochs import Epochs, Pass, Place, TrainerHook
from qdp._loader.fingerprint import fingerprints
from qdp._loader.order import Order, Window
from qdp._loader.synthetic import synthetic
from qdp._run.driver import NativeDriver
from qdp.encodings import EncodingMethod

if TYPE_CHECKING:
    from torch.utils.data import IterableDataset

T = TypeVar("T")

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
    columns: tuple[Name, ...] | None = None
    label: Name | None = None
    labels: Any = None
    takes_any: bool = False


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
        self._device_id = integer_in_range("device_id", device_id, 0)
        self._given: _Given | None = None
        self._backend: str = "auto"
        self._precision, self._fill_zero = "float32", False
        self._shuffle, self._drop_last, self._yields_rows = False, False, False
        self._buffer_rows: int | None = None
        self._rank, self._world_size, self._prefetch = 0, 1, 2
        self._epochs, self._threads = Epochs(), sources.new_threads()
        self.sampler = TrainerHook(self._epochs)
        #: What has been opened, with the settings that it was opened for and the process that did so.
        self._opened: dict[str, tuple[object, int, Any]] = {}
        self._size = integer_in_range("batch_size", batch_size, 1)
        self.qubits(num_qubits).batches(total_batches).encoding(encoding_method).seed(seed)

    def qubits(self, n: int | None) -> Self:
        self._qubits = qubit_count(n, MAX_STATE_QUBITS)
        return self

    def encoding(self, method: EncodingMethod) -> Self:
        self._method = _methods.kept(method)
        return self

    def batches(self, total: int | None = None, size: int | None = None) -> Self:
        """At most `total` batches in an epoch, of `size` rows each. Without `size`, it stays as it is."""
        self._total, self._size = (
            None if total is None else integer_in_range("total_batches", total, 1),
            self._size if size is None else integer_in_range("batch_size", size, 1),
        )
        return self

    def seed(self, s: int | None = None) -> Self:
        """The seed of the shuffle and of synthetic rows. None is the same as 0, so that ranks agree."""
        self._seed = 0 if s is None else integer_in_range("seed", s, 0, 2**64 - 1)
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
        if data is None or (is_path(data) and not os.fspath(data)):
            raise InvalidInputError(f"the source must be data or a path, not {data!r}")
        named = isinstance(labels, str | numbers.Integral)
        array = None if named or labels is None else label_arrays.checked(labels)
        data = anchored(data) if is_path(data) else data
        self._given = _Given(data, column_names(columns), column_name(labels) if named else None, array)
        return self

    def source_file(self, path: str | os.PathLike[str], streaming: bool = False) -> Self:
        """The same as `source(path)`. Every file is streamed, whatever `streaming` says."""
        if not is_path(path):
            raise InvalidInputError(
                f"path must be a path, not {type(path).__name__}; source() takes other data"
            )
        return self.source(path)

    def source_synthetic(self, total_batches: int | None = None) -> Self:
        """Random rows that are valid for the encoding."""
        self._given = None
        return self if total_batches is None else self.batches(total_batches)

    def shuffle(self, buffer_rows: int | None = None) -> Self:
        """A new order in each epoch. `buffer_rows` bounds the rows that are mixed in a streamed file."""
        self._buffer_rows = None if buffer_rows is None else integer_in_range("buffer_rows", buffer_rows, 1)
        self._shuffle = True
        return self

    def shard(self, rank: int, world_size: int) -> Self:
        """Takes one rank's share of the rows. Every rank gets the same number of batches."""
        world_size = integer_in_range("world_size", world_size, 1)
        self._rank, self._world_size = integer_in_range("rank", rank, 0, world_size - 1), world_size
        return self

    def drop_last(self) -> Self:
        """Yields only full batches."""
        self._drop_last = True
        return self

    def rows(self) -> Self:
        """Yields the rows in the place of states, as torch tensors of the loader's precision and device.

        Numeric labels are then tensors on that device too.
        """
        optional_module("torch", "torch")
        self._yields_rows = True
        return self

    def set_epoch(self, n: int) -> Self:
        """Chooses the epoch's order. Until this is first called, each pass moves on by itself."""
        self._epochs.choose(integer_in_range("epoch", n, 0))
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
        if self._qubits or self._given:
            return self._qubits
        program = _methods.program_of(self._method)
        return program.qubits or program.features or _SYNTHETIC_QUBITS

    def _synthetic_rows(self) -> int:
        return (self._total or _SYNTHETIC_BATCHES) * self._size * self._world_size

    def _source(self) -> sources.Source:
        if given := self._given:
            return self._kept("source", (given, self._fill_zero), lambda: self._open(given))
        recipe = (
            self._method,
            self._stated_qubits() or _SYNTHETIC_QUBITS,
            self._synthetic_rows(),
            self._precision,
            self._seed,
        )
        try:
            return self._kept("source", recipe, lambda: self._open(_Given(synthetic(*recipe))))
        except MemoryError as error:
            raise OutOfMemoryError(f"the synthetic rows do not fit ({error}); use fewer qubits") from None

    def _open(self, given: _Given) -> sources.Source:
        selection = Selection(given.columns, self._fill_zero, given.label, takes_any=given.takes_any)
        source = sources.opened(given.data, selection, self._threads)
        if given.labels is not None:
            sources.check_label_count(source, len(given.labels))
        return source

    def _engine(self) -> QdpEngine:
        settings = self._device_id, self._precision, _backend.resolve(self._backend)
        return self._kept("engine", settings, lambda: QdpEngine._sharing(self._threads, *settings))

    def _prepare(self) -> None:
        """Opens now what a pass would open."""
        self._source()
        self._engine()

    def _default_buffer_rows(self, row_bytes: int) -> int:
        window = _SHUFFLED_WINDOW_BYTES if self._shuffle else _WINDOW_BYTES
        return max(window // (row_bytes + _BOOKKEEPING_BYTES), 1)

    def _order(self) -> Order:
        source = self._source()
        rows = len(source) if self._given else self._synthetic_rows()
        if rows < self._world_size:
            raise InvalidInputError(f"{rows} rows cannot be shared among {self._world_size} ranks")
        if self._size == 1 and (left := rows % self._world_size) and not self._drop_last:
            raise InvalidInputError(
                f"{self._world_size} ranks cannot take equally many batches of one row without leaving out "
                f"{left} of the {rows} rows; call drop_last() to allow that, or use larger batches"
            )
        buffer_rows = self._buffer_rows or self._default_buffer_rows(source.row_bytes)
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
        current = self._begin()
        try:
            made = self._made(self._seed, current.epoch, range(current.start, current.length))
        except BaseException:
            self._epochs.abandon(current)
            raise
        batches = self._counted(current, made)
        next(batches)
        return batches

    def _begin(self) -> Pass:
        return self._epochs.begin(len(self), self._world_size > 1, self._shuffle)

    def _counted(self, current: Pass, made: Generator[Any, None, None]) -> Generator[Any, None, None]:
        """Its first item is none of the batches. Taking that makes sure that any end is seen here."""
        epochs = self._epochs

        def counted(batch: Any) -> Any:
            epochs.advance(current)
            return batch

        try:
            yield None
            if not (is_outdated := epochs.is_outdated(current)):
                yield from map(counted, made)
        except BaseException:
            made.close()
            epochs.abandon(current)
            raise
        if is_outdated:
            del made
            epochs.abandon(current)
            yield from self
        else:
            epochs.finish(current)

    def _made(self, seed: int, epoch: int, wanted: range) -> Generator[Any, None, None]:
        """Starts to make these batches of an epoch."""
        source, order = self._source(), self._order()
        if (needed := min(self._size, order.rows) * _BOOKKEEPING_BYTES) > host_bytes():
            raise OutOfMemoryError(
                f"a batch's order needs {needed} bytes of {host_bytes()}; use smaller batches"
            )
        windows = order.windows(seed, epoch, wanted)
        if order.rows > len(source):
            windows = (Window(window.rows % len(source), None) for window in windows)

        engine, qubits = self._engine(), self._stated_qubits()
        if isinstance(engine._driver, NativeDriver) and can_prefetch(
            engine.backend, source, self._size, self._shuffle
        ):
            # Starting threads takes as long as several batches, so a whole pass leaves its own to the next.
            settings = (
                None if self._yields_rows else self._method,
                qubits,
                source.width,
                self._size,
                self._prefetch,
                source.is_stored,
            )
            feed = self._kept("feed", (engine, *settings), functools.partial(engine._driver.feed, *settings))
            keep = functools.partial(self._opened.update, feed=self._opened.pop("feed"))
            made = prefetched(feed, source, windows, self._size, engine.backend, keep)
        else:
            self._kept("feed", (), lambda: None)  # An idle one would hold on to the former engine.
            encode = functools.partial(engine.encode_batch, num_qubits=qubits, encoding_method=self._method)
            is_lent = engine.backend != "pytorch" and not self._yields_rows
            made = direct(source, windows, self._size, None if self._yields_rows else encode, is_lent)
        finish = functools.partial(as_tensor, engine) if self._yields_rows else None
        return _with_labels(made, self._given.labels if self._given else None, finish)

    def _digests(self) -> list[str]:
        source, given = self._source(), self._given
        return (
            self._kept("digests", (source,), lambda: fingerprints(source, given.labels))
            if given
            else ["synthetic"]
        )

    def _identity(self) -> dict[str, Any]:
        """What must be the same for a position to mean the same rows."""
        order = dataclasses.asdict(self._order())
        # All ranks are at the same position, so that one checkpoint serves them all.
        del order["rank"]
        if not self._shuffle or self._source().access == "random":
            order["access"] = order["buffer_rows"] = None
        return {"source": self._digests()[0], **order}

    def state_dict(self) -> dict[str, Any]:
        """Plain data from which `load_state_dict` goes on at the next batch of the newest pass."""
        self._epochs.check_place()
        epoch, batch, announced = self._epochs.place
        place = {"seed": self._seed, "epoch": epoch, "epoch_is_set": self._epochs.is_set, "batch": batch}
        trainer = {} if announced is None else {"trainer_epoch": announced}
        return {"version": stored.CHECKPOINT_VERSION, **place, **trainer, **self._identity()}

    def load_state_dict(self, d: Mapping[str, Any]) -> Self:
        """Makes the next pass start where the checkpoint was taken. Source and settings must be the same."""
        version = d.get("version") if isinstance(d, Mapping) else None
        if version != stored.CHECKPOINT_VERSION:
            raise InvalidInputError(
                f"this is not a loader checkpoint of version {stored.CHECKPOINT_VERSION} (its version is "
                f"{version!r}); give what state_dict() returned, or update qdp"
            )
        own, buffer_rows = self._identity(), self._buffer_rows
        if d.get("source") in self._digests():
            own["source"] = d["source"]
            # Labels that version 0.1.0 read as booleans took 3 bytes less, which made its buffer longer.
            former = self._default_buffer_rows(self._source().row_bytes - 3)
            if own["access"] == "sequential" and buffer_rows is None and d.get("buffer_rows") == former:
                own["buffer_rows"] = buffer_rows = former
        if own["batch_size"] == 1:  # Every batch is full, so it changes no order.
            own["drop_last"] = d.get("drop_last")
        stored.check_identity(d, own)
        seed, epoch = (
            integer_in_range("seed", d.get("seed"), 0, 2**64 - 1),
            integer_in_range("epoch", d.get("epoch"), 0),
        )
        announced = integer_in_range("trainer_epoch", d["trainer_epoch"], 0) if "trainer_epoch" in d else None
        place = Place(epoch, integer_in_range("batch", d.get("batch"), 0, len(self)), announced)
        self._epochs.resume(place, bool(d.get("epoch_is_set")), len(self))
        self._seed, self._buffer_rows = seed, buffer_rows
        return self

    def __getstate__(self) -> dict[str, Any]:
        """The settings and the position, with no private class or name in them."""
        given, epochs = self._given and dict(vars(self._given)), self._epochs
        if given and type(given["data"]) is AnchoredPath:
            given |= {"data": None, "path": given["data"].__getstate__()}
        settings = {name: getattr(self, attribute) for name, attribute in stored.PICKLED.items()}
        position = {
            "epoch": epochs.epoch,
            "epoch_is_set": epochs.is_set,
            "start": epochs.start,
            "place": tuple(epochs.place),
        }
        own = {*stored.PICKLED.values(), "_given", "_epochs", "_threads", "_opened", "sampler"}
        added = {name: value for name, value in vars(self).items() if name not in own}  # As by a subclass.
        return {"version": stored.PICKLE_VERSION, "source": given, "added": added, **settings, **position}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = stored.upgraded(state) if "_given" in state else state
        check_version("loader", state, stored.PICKLE_VERSION)
        QuantumDataLoader.__init__(self)
        self.__dict__.update(
            {attribute: state[name] for name, attribute in stored.PICKLED.items() if name in state},
            **state["added"],
        )
        if state.get("version", 0) < 2 and self._size == 1 < self._world_size:
            self._drop_last = True  # It left rows out unasked.
        if given := state["source"] and dict(state["source"]):
            if "path" in given:
                given["data"] = AnchoredPath._restored(given.pop("path"))
            self._given = _Given(**{"takes_any": True, **given})  # Version 1 lacks that field.
        epochs = self._epochs
        epochs.epoch, epochs.start, epochs.is_set = state["epoch"], state["start"], state["epoch_is_set"]
        epochs.remember(Place(*state["place"]))


def _with_labels(
    made: Generator[Batch, None, None], array: Any, finish: Callable[[Any], Any] | None
) -> Generator[Any, None, None]:
    def item(batch: Batch) -> Any:
        states, labels, rows = batch
        labels = labels if array is None else label_arrays.taken(array, rows)
        if finish:
            states = finish(states)
            labels = label_arrays.beside(states, labels)
        return states if labels is None else (states, labels)

    try:
        yield from map(item, made)
    finally:
        made.close()
