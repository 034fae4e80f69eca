"""Runs an engine's calls in the Rust core."""

from __future__ import annotations

import atexit
import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from qdp import _methods
from qdp._capture import watch_pytorch
from qdp._extension import native
from qdp._inputs import arrays, borrow_data, borrow_out
from qdp._tensor import QuantumTensor
from qdp.encodings import EncodingMethod

if TYPE_CHECKING:
    from collections.abc import Generator

    from torch import Tensor

#: The encoding, the qubit count, the columns, and whether nulls are zeros. All but the first are checked.
Request: TypeAlias = tuple[EncodingMethod, int | None, list[str] | None, bool]

#: The forms of a call: `encode`, `encode_batch` and `encode_batch_tc`.
SAMPLE, BATCH, TENSOR_CORES = range(3)
#: The number of pages, and what makes one.
Pages: TypeAlias = tuple[int, Callable[[int], QuantumTensor]]

_streams: weakref.WeakSet[native.Stream | native.Feed] = weakref.WeakSet()


@atexit.register
def _close_streams() -> None:
    """A stream's thread may call into Python, and must stop while it still can."""
    for stream in list(_streams):
        stream.close()


@functools.lru_cache(maxsize=64)
def _named(name: str) -> native.Encoding:
    return native.Encoding.named(name)


def lower(method: object) -> native.Encoding:
    """The core's form of an `encoding_method`."""
    method = method if isinstance(method, str) else _methods.checked(method)
    return _named(method) if isinstance(method, str) else method._lowered


def _batches(stream: native.Stream) -> Generator[QuantumTensor, None, None]:
    # No batch is held here while the caller works, so its memory is free for the next one.
    yield from map(QuantumTensor, iter(stream.next_batch, None))


class NativeDriver:
    def __init__(self, gpu: int | None, double: bool, threads: int | None, cache_limit: int | None) -> None:
        self._core = native.Engine(gpu, double, threads, cache_limit)
        self._on_gpu = gpu is not None
        if self._on_gpu:
            watch_pytorch()

    def encode(self, data: Any, request: Request, form: int, out: Any, validate: bool) -> QuantumTensor:
        if self._on_gpu:
            watch_pytorch()
        method, qubits, columns, fill_zero = request
        options = lower(method), qubits, columns, fill_zero
        data = borrow_data(data, columns, fill_zero, form != SAMPLE)
        out = None if out is None else borrow_out(out)
        return QuantumTensor(self._core.encode(data, options, form, out, validate))

    def stream(self, data: Any, request: Request, size: int | None) -> Generator[QuantumTensor, None, None]:
        method, qubits, columns, fill_zero = request
        options = lower(method), qubits, columns, fill_zero
        stream = self._core.stream(borrow_data(data, columns, fill_zero, True), options, size)
        _streams.add(stream)
        return _batches(stream)

    def pages(self, data: Any, request: Request, page_qubits: int) -> Pages:
        method, qubits, columns, fill_zero = request
        options = lower(method), qubits, columns, fill_zero
        pages = self._core.pages(borrow_data(data, columns, fill_zero, False), options, page_qubits)
        return pages.count, lambda number: QuantumTensor(pages.page(number))

    def feed(
        self, dataset: native.Dataset, method: EncodingMethod, qubits: int | None, size: int, prefetch: int
    ) -> native.Feed:
        feed = self._core.feed(dataset, (lower(method), qubits, None, False), size, prefetch)
        _streams.add(feed)
        return feed

    def fill(self, x: Tensor, method: EncodingMethod, states: Tensor) -> None:
        """The forward pass of an operator, into a tensor that it has just made."""
        options = lower(method), states.shape[1].bit_length() - 1, None, False
        self._core.encode(arrays.torch_values(x), options, BATCH, arrays.torch_values(states), True)

    def backward(
        self, method: EncodingMethod, x: Tensor, states: Tensor | None, gradient: Tensor, out: Tensor
    ) -> None:
        options = lower(method), gradient.shape[1].bit_length() - 1, None, False
        given, incoming, result = map(arrays.torch_values, (x, gradient, out))
        self._core.backward(
            options, given, None if states is None else arrays.torch_values(states), incoming, result
        )

    def memory_stats(self) -> tuple[int, int, int]:
        return self._core.memory_stats()

    def empty_cache(self) -> None:
        self._core.empty_cache()
