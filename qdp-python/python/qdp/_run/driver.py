"""Runs an engine's calls in the Rust core."""

from __future__ import annotations

import atexit
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from qdp import _methods
from qdp._capture import watch_pytorch
from qdp._circuit.measurements import Readout
from qdp._circuit.program import Program
from qdp._errors import InvalidInputError, renumbering
from qdp._extension import native
from qdp._inputs import arrays, tensors
from qdp._inputs.borrowing import borrow_data, borrow_out
from qdp._inputs.selection import EVERYTHING, Selection
from qdp._run.executable import executable_for, for_any_width
from qdp._tensor import QuantumTensor, TorchStates
from qdp._weak import tied
from qdp.encodings import EncodingMethod

if TYPE_CHECKING:
    from collections.abc import Generator

    from torch import Tensor

#: The encoding, which is not yet checked, the qubit count and the columns.
Request: TypeAlias = tuple[EncodingMethod | Program, int | None, Selection]

#: Of shots: the seed, and the number of the first row.
Seed: TypeAlias = tuple[int, int]

#: The forms of a call: `encode`, `encode_batch` and `encode_batch_tc`.
SAMPLE, BATCH, TENSOR_CORES = range(3)
#: The number of pages, and what makes one.
Pages: TypeAlias = tuple[int, Callable[[int], QuantumTensor]]

_streams: dict[int, weakref.ref[native.Stream | native.Feed]] = {}


def _close_at_exit(stream: native.Stream | native.Feed) -> None:
    _streams[id(stream)] = tied(stream, _streams, id(stream))


@atexit.register
def _close_streams() -> None:
    """A stream's thread may call into Python, and must stop while it still can."""
    for reference in _streams.copy().values():
        if (stream := reference()) is not None:
            stream.close()


def compiled(method: object, qubits: int | None, width: int) -> tuple[native.Program, int | None]:
    """The core's form of an `encoding_method`, and the qubit count to tell it."""
    program = _methods.program_of(method)
    if program.fits_any_width:
        return for_any_width(program), qubits
    return executable_for(program, None, width, qubits).options[:2]


def _batches(stream: native.Stream) -> Generator[QuantumTensor, None, None]:
    # No batch is held here while the caller works, so its memory is free for the next one.
    yield from map(QuantumTensor, iter(stream.next_batch, None))


class NativeDriver:
    def __init__(
        self, gpu: int | None, double: bool, threads: native.Threads | None, cache_limit: int | None
    ) -> None:
        self._core = native.Engine(gpu, double, threads or native.Threads(None), cache_limit)
        self._on_gpu = gpu is not None
        if self._on_gpu:
            watch_pytorch()

    def _prepared(
        self, data: Any, request: Request, batch: bool, readout: Readout | None = None
    ) -> tuple[Any, Any, bool]:
        """The data as the core takes it, the options for one of its calls, and whether it is an array."""
        method, qubits, selection = request
        program = _methods.program_of(method)
        is_tensor = type(data) in tensors.PLAIN and data.layout is tensors.STRIDED
        borrowed: Any = tensors.borrow(data) if is_tensor else borrow_data(data, selection, batch)
        is_array, chosen = (
            type(borrowed) is native.Array,
            None if selection is EVERYTHING else selection.for_core(),
        )
        if program.fits_any_width and readout is None:
            return borrowed, (for_any_width(program), qubits, chosen), is_array
        if is_array and getattr(data, "ndim", 0) == 2 and (shape := data.shape)[0]:
            width = shape[1]
        else:
            borrowed, width = self._core.open(borrowed, chosen, batch)
        executable = executable_for(program, readout, width, qubits)
        return borrowed, (executable.core, executable.stated, chosen), is_array

    def encode(self, data: Any, request: Request, form: int, out: Any, validate: bool) -> QuantumTensor:
        if self._on_gpu:
            watch_pytorch()
        data, options, _ = self._prepared(data, request, form != SAMPLE)
        if out is None:
            return QuantumTensor(self._core.encode(data, options, form, None, validate, None))
        states = self._core.encode(data, options, form, borrow_out(out), validate, None)
        return TorchStates(out, states) if tensors.is_torch(type(out)) else QuantumTensor(states)

    def stream(self, data: Any, request: Request, size: int | None) -> Generator[QuantumTensor, None, None]:
        if tensors.is_dense(data):
            tensor = tensors.kept(data)
            tensor = tensor if tensor.ndim else tensor[None]
            default = self._core.default_batch_size(*self._prepared(tensor[:1], request, True)[:2])
            return self._slices(tensor, request, size or default)
        borrowed, options, _ = self._prepared(data, request, True)
        stream = self._core.stream(borrowed, options, size, True, True)
        _close_at_exit(stream)
        return _batches(stream)

    def _slices(self, tensor: Tensor, request: Request, size: int) -> Generator[QuantumTensor, None, None]:
        """Each batch is made when it is asked for, since the tensor's memory may move between calls."""
        for start in range(0, len(tensor), size):
            tensors.check_storage(tensor)
            with renumbering(start.__add__):
                made = [self.encode(tensor[start : start + size], request, BATCH, None, True)]
            yield made.pop()

    def measure(
        self,
        data: Any,
        request: Request,
        readout: Readout,
        weights: Any,
        validate: bool,
        seed: Seed | None = None,
    ) -> Iterator[QuantumTensor]:
        """The read-out of each row, flat and in parts. Any `weights` are a host array with a row for each."""
        if self._on_gpu:
            watch_pytorch()
        borrowed, options, is_array = self._prepared(data, request, False, readout)
        options = options if seed is None else (options[0].seeded(*seed), *options[1:])
        if weights is None and not is_array:
            _close_at_exit(stream := self._core.stream(borrowed, options, None, False, validate))
            yield from _batches(stream)
        else:
            lent = None if weights is None else arrays.from_numpy(weights)
            yield QuantumTensor(self._core.encode(borrowed, options, SAMPLE, None, validate, lent))

    def pages(self, data: Any, request: Request, page_qubits: int) -> Pages:
        if (program := _methods.program_of(request[0])).has_gates:
            raise InvalidInputError(
                f"{program.name} cannot be made in pages, since its gates need whole states"
            )
        tensor = tensors.kept(data) if tensors.is_dense(data) else None

        @functools.lru_cache(maxsize=1)
        def opened(address: int) -> native.Pages:
            """The core reads only during a call, so it is enough to start again if the memory has moved."""
            return self._core.pages(
                *self._prepared(data if tensor is None else tensor, request, False)[:2], page_qubits
            )

        def current() -> native.Pages:
            return opened(0 if tensor is None else tensors.check_storage(tensor))

        return current().count, lambda number: QuantumTensor(current().page(number))

    def feed(
        self,
        method: EncodingMethod | None,
        qubits: int | None,
        width: int,
        size: int,
        prefetch: int,
        from_files: bool,
    ) -> native.Feed:
        """Without a method, it gives the rows themselves."""
        feed = self._core.feed(
            None if method is None else (*compiled(method, qubits, width), None),
            size,
            prefetch,
            from_files,
        )
        _close_at_exit(feed)
        return feed

    def fidelities(self, are_points: bool, bond: int | None, parts: Iterable[Any]) -> bool:
        """The parts are those of the core's method, as arrays or tensors of ours on its device."""
        borrow = tensors.borrow_own if self._on_gpu else arrays.from_numpy
        return self._core.fidelities(
            are_points, bond, [None if part is None else borrow(part) for part in parts]
        )

    def memory_stats(self) -> tuple[int, int, int]:
        return self._core.memory_stats()

    def empty_cache(self) -> None:
        self._core.empty_cache()
