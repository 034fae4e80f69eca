"""Runs an engine's calls in the Rust core."""

from __future__ import annotations

import atexit
import functools
import weakref
from typing import TYPE_CHECKING, Any, TypeAlias

from qdp import _native
from qdp._errors import InvalidInputError
from qdp._inputs import borrow_data, borrow_out
from qdp._tensor import QuantumTensor
from qdp.encodings import EncodingMethod, _Encoding

if TYPE_CHECKING:
    from collections.abc import Generator

#: The encoding, the qubit count, the columns, and whether nulls are zeros. All but the first are checked.
Request: TypeAlias = tuple[EncodingMethod, int | None, list[str] | None, bool]

_streams: weakref.WeakSet[_native.Stream] = weakref.WeakSet()


@atexit.register
def _close_streams() -> None:
    """A stream's thread may call into Python, and must stop while it still can."""
    for stream in list(_streams):
        stream.close()


@functools.lru_cache(maxsize=64)
def _named(name: str) -> _native.Encoding:
    return _native.Encoding.named(name)


def lower(method: object) -> _native.Encoding:
    """The core's form of an `encoding_method`."""
    if isinstance(method, str):
        return _named(method)
    if isinstance(method, _Encoding):
        return method._lowered
    if isinstance(method, type) and issubclass(method, _Encoding):
        raise InvalidInputError(f"encoding_method must be an object, not a class; write {method.__name__}()")
    raise InvalidInputError(
        f"encoding_method must be one of {', '.join(_native.Encoding.names())}, or an object from "
        f"qdp.encodings, not {method!r}"
    )


def _batches(stream: _native.Stream) -> Generator[QuantumTensor, None, None]:
    # No batch is held here while the caller works, so its memory is free for the next one.
    yield from map(QuantumTensor, iter(stream.next_batch, None))


class NativeDriver:
    def __init__(self, gpu: int | None, double: bool, threads: int | None, cache_limit: int | None) -> None:
        self._core = _native.Engine(gpu, double, threads, cache_limit)

    def encode(self, data: Any, request: Request, batch: bool, out: Any, validate: bool) -> QuantumTensor:
        method, qubits, columns, fill_zero = request
        options = lower(method), qubits, columns, fill_zero
        data = borrow_data(data, columns, fill_zero, batch)
        out = None if out is None else borrow_out(out)
        return QuantumTensor(self._core.encode(data, options, batch, out, validate))

    def stream(self, data: Any, request: Request, size: int | None) -> Generator[QuantumTensor, None, None]:
        method, qubits, columns, fill_zero = request
        options = lower(method), qubits, columns, fill_zero
        stream = self._core.stream(borrow_data(data, columns, fill_zero, True), options, size)
        _streams.add(stream)
        return _batches(stream)

    def memory_stats(self) -> tuple[int, int, int]:
        return self._core.memory_stats()

    def empty_cache(self) -> None:
        self._core.empty_cache()
