"""The engine."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from qdp import _backend, _methods, readouts
from qdp._arguments import (
    MAX_QUBITS,
    MAX_STATE_QUBITS,
    NULL_HANDLING,
    PRECISIONS,
    choice,
    integer_in_range,
    qubit_count,
)
from qdp._errors import InvalidInputError, renumbering
from qdp._extension import native
from qdp._inputs import iterators
from qdp._inputs.selection import EVERYTHING, Columns, Selection, column_names
from qdp._inputs.sources import new_threads
from qdp._run.driver import BATCH, SAMPLE, TENSOR_CORES, NativeDriver, Request, compiled
from qdp._run.executable import executable_for
from qdp._run.measure import Batches, measure
from qdp.encodings import EncodingMethod

if TYPE_CHECKING:
    from collections.abc import Generator

    from qdp._circuit.measurements import Readout
    from qdp._tensor import QuantumTensor
    from qdp._torch.driver import TorchDriver

_MAX_THREADS = 1024


class MemoryStats(NamedTuple):
    """An engine's memory on its device."""

    in_use_bytes: int
    cached_bytes: int
    peak_bytes: int


def checked_selection(columns: Columns, null_handling: str) -> Selection:
    fill_zero = choice("null_handling", null_handling, NULL_HANDLING)
    return Selection(column_names(columns), fill_zero)


def _request(qubits: object, method: EncodingMethod, columns: Columns, null_handling: str) -> Request:
    if (
        columns is None
        and null_handling == "reject"
        and (qubits is None or (type(qubits) is int and 0 < qubits <= MAX_QUBITS))
    ):
        return method, qubits, EVERYTHING  # The full checks would be a tenth of a small call.
    if qubits is not None and _methods.is_method(qubits):
        raise InvalidInputError(
            f"the second argument is num_qubits; name the encoding, as in "
            f"encode(data, encoding_method={qubits!r:.60})"
        )
    return method, qubit_count(qubits), checked_selection(columns, null_handling)


class QdpEngine:
    """Turns data into quantum states on one device. It may be shared between threads.

    Args:
        device_id: The GPU's number.
        precision: "float32" for complex64 states, or "float64" for complex128.
        backend: "cuda", "cpu", "pytorch", or "auto" for CUDA where it works and else the CPU.
        threads: Host threads. By default, as many as the process may use.
        cache_limit: The most bytes kept for reuse. By default, an eighth of the device's memory.
    """

    def __init__(
        self,
        device_id: int = 0,
        precision: str = "float32",
        backend: str = "auto",
        *,
        threads: int | None = None,
        cache_limit: int | None = None,
    ) -> None:
        device_id = integer_in_range("device_id", device_id, 0, 2**31 - 1)
        precision = choice("precision", precision, PRECISIONS)
        threads = None if threads is None else integer_in_range("threads", threads, 1, _MAX_THREADS)
        cache_limit = None if cache_limit is None else integer_in_range("cache_limit", cache_limit, 0)
        self._settings: dict[str, Any] = {
            "device_id": device_id,
            "precision": precision,
            "backend": backend,
            "threads": threads,
            "cache_limit": cache_limit,
        }
        self._start(_backend.resolve(backend), new_threads(threads))

    def _start(self, backend: _backend.Backend, threads: native.Threads | None) -> None:
        """`threads` also read the data sets that are opened for this engine."""
        device_id, precision, cache_limit = self.device_id, self.precision, self._settings["cache_limit"]
        self._backend, self._threads = backend.value, threads
        self._driver: NativeDriver | TorchDriver
        if self._backend == "pytorch":
            from qdp._torch import driver

            self._driver = driver.TorchDriver(device_id, precision == "float64", threads)
        else:
            gpu = device_id if self._backend == "cuda" else None
            self._driver = NativeDriver(gpu, precision == "float64", threads, cache_limit)

    @classmethod
    def _sharing(
        cls, threads: native.Threads | None, device_id: int, precision: str, backend: _backend.Backend
    ) -> QdpEngine:
        """An engine on the threads of a data set that is open already."""
        engine = cls.__new__(cls)
        engine._settings = {
            "device_id": device_id,
            "precision": precision,
            "backend": backend.value,
            "threads": None,
            "cache_limit": None,
        }
        engine._start(backend, threads)
        return engine

    @property
    def backend(self) -> str:
        """The back end in use, which is never "auto"."""
        return self._backend

    @property
    def device_id(self) -> int:
        return int(self._settings["device_id"])

    @property
    def precision(self) -> str:
        return str(self._settings["precision"])

    def encode(
        self,
        data: Any,
        num_qubits: int | None = None,
        encoding_method: EncodingMethod = "amplitude",
        *,
        columns: Columns = None,
        null_handling: str = "reject",
        out: Any = None,
        validate: bool = True,
    ) -> QuantumTensor:
        """Encodes one flat sample, or a 2-D batch, into states of shape `(samples, 2**num_qubits)`.

        Args:
            data: Numbers, an array, a table, or the path of a file, a folder or a glob pattern.
            num_qubits: By default, the fewest that fit the row width.
            encoding_method: "amplitude", "angle", "basis", "phase", "iqp-z", "iqp", an object from
                `qdp.encodings`, a `Circuit`, or a Qiskit `QuantumCircuit`.
            columns: A table's list column or its scalar columns, or the key of an archive's array.
            null_handling: "reject" or "fill_zero".
            out: A contiguous, writable tensor of the result's shape, dtype and device, to fill in place.
            validate: If false, values are not checked and the call does not wait for the GPU. A bad row
                then gives an unspecified state.
        """
        request = _request(num_qubits, encoding_method, columns, null_handling)
        return self._driver.encode(data, request, SAMPLE, out, bool(validate))

    def encode_batch(
        self,
        data: Any,
        num_qubits: int | None = None,
        encoding_method: EncodingMethod = "amplitude",
        *,
        columns: Columns = None,
        null_handling: str = "reject",
        out: Any = None,
        validate: bool = True,
    ) -> QuantumTensor:
        """As `encode`, but the first axis is always the samples, and further axes are flattened."""
        request = _request(num_qubits, encoding_method, columns, null_handling)
        return self._driver.encode(data, request, BATCH, out, bool(validate))

    def encode_batch_tc(
        self,
        data: Any,
        num_qubits: int | None = None,
        encoding_method: EncodingMethod = "iqp",
        *,
        columns: Columns = None,
        null_handling: str = "reject",
        out: Any = None,
        validate: bool = True,
    ) -> QuantumTensor:
        """As `encode_batch` for "iqp", `IQPEmbedding` and `ZZFeatureMap`, on tensor cores."""
        request = _request(num_qubits, encoding_method, columns, null_handling)
        return self._driver.encode(data, request, TENSOR_CORES, out, bool(validate))

    def stream(
        self,
        data: Any,
        num_qubits: int | None = None,
        encoding_method: EncodingMethod = "amplitude",
        *,
        batch_size: int | None = None,
        columns: Columns = None,
        null_handling: str = "reject",
    ) -> Generator[QuantumTensor, None, None]:
        """Yields the states of `encode_batch` in order, a batch at a time and in bounded memory.

        Without `batch_size`, a batch is about 64 MiB, or one array of `data` if that is an iterator. Closing
        or dropping the result stops its threads.
        """
        request = _request(num_qubits, encoding_method, columns, null_handling)
        size = None if batch_size is None else integer_in_range("batch_size", batch_size, 1)
        # A circuit is taken as it stands now.
        request = _methods.program_of(encoding_method), *request[1:]
        if iterators.is_iterator(data):
            return self._stream_once(data, request, size)
        return self._driver.stream(data, request, size)

    def _numbered(self, data: Any, request: Request, size: int | None) -> Iterator[tuple[int, Any]]:
        takes_flat = request[1] == 1 or _methods.program_of(request[0]).takes_indices
        return iterators.numbered(data, request[2], size, takes_flat, self._threads)

    def _stream_once(
        self, data: Any, request: Request, size: int | None
    ) -> Generator[QuantumTensor, None, None]:
        for start, rows in self._numbered(data, request, size):
            with renumbering(start.__add__):
                made = [self._driver.encode(rows, (*request[:2], EVERYTHING), BATCH, None, True)]
            yield made.pop()

    def measure(
        self,
        data: Any,
        num_qubits: int | None = None,
        encoding_method: EncodingMethod = "amplitude",
        *,
        readout: Readout | None = None,
        weights: Any = None,
        shots: int | None = None,
        seed: int | None = None,
        columns: Columns = None,
        null_handling: str = "reject",
        validate: bool = True,
        progress: bool = False,
    ) -> Any:
        """Reads values from the states of `encode`, which are made a part at a time.

        The result is a tensor on the data's device for a torch tensor, and else a NumPy array.

        Args:
            readout: An object from `qdp.readouts`. By default, ⟨Z⟩ of each qubit.
            weights: A circuit's, of shape `(num_weights,)` or `(rows, num_weights)`.
            shots: Estimates the values from so many draws. Words that commute qubit by qubit share theirs.
            seed: Of the draws. With one, a row's draws depend only on its number.
        """
        request = _request(num_qubits, encoding_method, columns, null_handling)
        if iterators.is_iterator(data):
            data, request = Batches(self._numbered(data, request, None)), (*request[:2], EVERYTHING)
        return measure(self._driver, data, request, readout, weights, (shots, seed), bool(validate), progress)

    def encode_pages(
        self,
        data: Any,
        num_qubits: int | None = None,
        encoding_method: EncodingMethod = "amplitude",
        *,
        page_qubits: int,
        pages: Iterable[int] | None = None,
        columns: Columns = None,
        null_handling: str = "reject",
    ) -> Generator[QuantumTensor, None, None]:
        """Yields the states of `encode` in slices of shape `(samples, 2**page_qubits)`.

        `pages` gives the numbers of the slices to make, in any order. By default it is all, from 0 up.
        No whole state is ever held. The data must stay as it is until the last page has been made.
        """
        request = _request(num_qubits, encoding_method, columns, null_handling)
        if not isinstance(pages, Iterable | None):
            raise InvalidInputError(f"pages must be a list or a range of page numbers, not {pages!r}")
        count, make = self._driver.pages(
            data, request, integer_in_range("page_qubits", page_qubits, 1, MAX_STATE_QUBITS)
        )

        def checked(number: object) -> int:
            return integer_in_range("each of pages", number, 0, count - 1)

        # Only the numbers of an iterator must wait for their check.
        if isinstance(pages, Collection):
            for number in (*pages[:1], *pages[-1:]) if isinstance(pages, range) else pages:
                checked(number)
        return (make(checked(number)) for number in (range(count) if pages is None else pages))

    def memory_stats(self) -> MemoryStats:
        return MemoryStats(*self._driver.memory_stats())

    def empty_cache(self) -> None:
        """Gives cached memory back to the system."""
        self._driver.empty_cache()

    def __getstate__(self) -> dict[str, Any]:
        return self._settings

    def __setstate__(self, settings: dict[str, Any]) -> None:
        QdpEngine.__init__(self, **settings)

    def __repr__(self) -> str:
        return (
            f"QdpEngine(device_id={self.device_id}, precision={self.precision!r}, backend={self.backend!r})"
        )


def estimate_memory(
    num_qubits: int,
    batch_size: int,
    encoding_method: EncodingMethod = "amplitude",
    precision: str = "float32",
    *,
    backend: str = "auto",
    readout: Readout | None = None,
) -> int:
    """The bytes that an engine takes on its device, at the peak, to encode `batch_size` rows.

    The rows are taken to be contiguous float64 on the host, and as wide as `num_qubits` allows. Naming a
    back end needs no such device. With a `readout`, the figure is that of `measure`, by the method that this
    would take. So it is for a circuit that has no states to encode, since it is noisy or too wide.
    """
    qubits, rows = (
        integer_in_range("num_qubits", num_qubits, 1, MAX_QUBITS),
        integer_in_range("batch_size", batch_size, 1),
    )
    double, taken = choice("precision", precision, PRECISIONS) == "float64", _backend.resolve(backend)
    if taken == "pytorch":
        raise InvalidInputError('PyTorch plans its own memory; give backend="cuda" or "cpu"')
    width = _methods.widths(encoding_method, qubits)[1]
    own = _methods.program_of(encoding_method)
    if readout is not None or own.is_noisy or qubits > MAX_STATE_QUBITS:
        program, stated, _ = executable_for(own, readouts._checked(readout), width, qubits).options
    else:
        program, stated = compiled(encoding_method, qubits, width)
    return native.Engine.estimate_memory(taken == "cuda", double, program, stated, width, rows)
