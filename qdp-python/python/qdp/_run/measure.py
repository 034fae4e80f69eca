"""`QdpEngine.measure`: cuts the data into parts, and gathers what a driver reads from them."""

from __future__ import annotations

import secrets
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from qdp import _methods, readouts
from qdp._arguments import integer_in_range
from qdp._circuit.program import Program
from qdp._circuit.shots import shot_count, with_shots
from qdp._errors import InvalidInputError, OutOfMemoryError, renumbering
from qdp._extension import host_bytes
from qdp._inputs import tensors
from qdp._inputs.weights import host_weights
from qdp._progress import progress_bar
from qdp._run.executable import check_samples, executable_for

if TYPE_CHECKING:
    from qdp._run.driver import NativeDriver, Request
    from qdp._tensor import QuantumTensor
    from qdp._torch.driver import TorchDriver

#: A part has at most so many values of the result and, where progress is shown, so many amplitudes.
_PART_VALUES, _WATCHED_AMPLITUDES = 1 << 23, 1 << 24


#: Takes rows, any weights for each, and the number of the first.
Read: TypeAlias = Callable[[Any, Any, int], Iterator["QuantumTensor"]]


class Batches(NamedTuple):
    """An iterator's batches, each with the number of its first row."""

    numbered: Iterator[tuple[int, Any]]

    def read(self, read: Read, weights: Any) -> Iterator[QuantumTensor]:
        stop = 0
        for start, rows in self.numbered:
            stop = start + len(rows)
            if weights is not None and stop > len(weights):
                break
            with renumbering(start.__add__):
                yield from read(rows, None if weights is None else weights[start:stop], start)
        if weights is not None and stop != len(weights):
            count = "more" if stop > len(weights) else stop
            raise InvalidInputError(
                f"there are weights for {len(weights)} rows, but the iterator has {count}"
            )


def _with_weights(program: Program, given: Any) -> tuple[Program, Any]:
    """Binds those that all rows share, and returns any others."""
    weights = None if given is None else host_weights(given)
    if weights is not None and (weights.ndim not in (1, 2) or weights.shape[-1] != program.weights):
        raise InvalidInputError(
            f"{program.name} has {program.weights} weights, so weights must have the shape "
            f"({program.weights},) or (rows, {program.weights}), not {weights.shape}"
        )
    if weights is None or not program.weights:
        return program, None
    return (program.bind(weights), None) if weights.ndim == 1 else (program, weights)


def _slices(read: Read, data: Any, weights: Any, step: int) -> Iterator[QuantumTensor]:
    for start in range(0, len(data), step):
        rows = slice(start, start + step)
        with renumbering(start.__add__):
            yield from read(data[rows], None if weights is None else weights[rows], start)


def _joined(parts: Iterator[Any], rows: int | None) -> Any:
    """The parts are NumPy arrays or tensors. Where `rows` is known, only one is held beside the result."""
    first = next(parts)
    if len(first) == rows:
        return first
    is_tensor = tensors.is_torch(type(first))
    if rows is None:
        held = [first, *(part if is_tensor else part.copy() for part in parts)]
        return first if len(held) == 1 else (sys.modules["torch"].cat if is_tensor else np.concatenate)(held)
    shape, done = (rows, first.shape[1]), len(first)
    if not getattr(first, "is_cuda", False) and (size := first[0].nbytes * rows) > host_bytes():
        raise OutOfMemoryError(
            f"the result needs {size} bytes of {host_bytes()}; read fewer values, or give fewer rows"
        )
    result = first.new_empty(shape) if is_tensor else np.empty(shape, first.dtype)
    result[:done] = first
    for part in parts:
        result[done : (done := done + len(part))] = part
    return result


def measure(
    driver: NativeDriver | TorchDriver,
    data: Any,
    request: Request,
    readout: Any,
    weights: Any,
    draws: tuple[Any, Any],
    validate: bool,
    progress: bool,
) -> Any:
    """`draws` are the shots and the seed."""
    (method, qubits, selection), (shots, seed) = request, draws
    program, weights = _with_weights(_methods.program_of(method), weights)
    readout = with_shots(readouts._checked(readout), shot_count(shots))
    seed = shots and secrets.randbits(64) if seed is None else integer_in_range("seed", seed, 0, 2**64 - 1)
    is_tensor = tensors.is_torch(type(data))
    rows = (
        len(data)
        if (tensors.is_dense(data) or type(data) in (np.ndarray, np.memmap)) and data.ndim == 2
        else None
    )

    def read(part: Any, own: Any, first: int) -> Iterator[QuantumTensor]:
        return driver.measure(
            part, (program, qubits, selection), readout, own, validate, shots and (seed, first)
        )

    parts = data.read(read, weights) if isinstance(data, Batches) else read(data, weights, 0)
    if rows:
        executable = executable_for(program, readout, data.shape[1], qubits)
        executable.check_weights(None if weights is None else weights.shape, rows)
        if not getattr(data, "is_cuda", False):
            check_samples(executable, rows)
        step = max(
            min(
                _PART_VALUES // executable.values,
                _WATCHED_AMPLITUDES >> (executable.core.state_bits or 0) if progress else rows,
            ),
            1,
        )
        parts = (
            _slices(read, tensors.kept(data) if is_tensor else data, weights, step) if step < rows else parts
        )

    with progress_bar(progress, rows, "row") as advance:

        def finished(part: QuantumTensor) -> Any:
            values = part.to_torch().to(data.device) if is_tensor else part.to_numpy()
            advance(len(part))
            return values

        result = _joined(map(finished, parts), rows)
    return result.reshape(len(result), *readout._shape(result.shape[1]))
