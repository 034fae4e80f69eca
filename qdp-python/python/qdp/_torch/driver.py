"""Runs an engine's calls in PyTorch, on whatever device it has."""

from __future__ import annotations

import functools
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from qdp import _methods
from qdp._circuit.measurements import Readout
from qdp._errors import DeviceError, InvalidInputError, OutOfMemoryError
from qdp._extension import FAILURE, host_bytes, native
from qdp._inputs import files, tensors
from qdp._inputs.borrowing import is_stored, reader_for
from qdp._inputs.paths import is_path
from qdp._inputs.selection import Selection
from qdp._inputs.sources import NativeSource, ReaderSource, Source
from qdp._inputs.tables import is_table
from qdp._run.driver import SAMPLE, TENSOR_CORES, NativeDriver
from qdp._run.executable import Executable, executable_for
from qdp._tensor import QuantumTensor, TorchStates
from qdp._torch import reference, rows

if TYPE_CHECKING:
    from qdp._run.driver import Pages, Request, Seed

#: Amplitudes that are worked on at once, which bounds the intermediates of a batch.
_CHUNK = 1 << 23


def _opened(data: Any, selection: Selection, threads: native.Threads | None, batch: bool) -> Tensor | Source:
    if FAILURE and is_path(data):
        data, selection = files.load_without_extension(data, selection), selection._replace(columns=None)
    if reader := reader_for(data, selection):
        if batch or len(reader.shape) == 2:
            return ReaderSource(reader, threads)
        # One sample, or too many axes, which a first row is enough to show.
        is_flat = len(reader.shape) == 1
        data = (
            reader.stretch(0, reader.shape[0]).ravel()
            if is_flat
            else np.broadcast_to(0, reader.shape[1:])[None]
        )
    if is_stored(data) or is_table(type(data)):
        return NativeSource(data, selection, threads or native.Threads(None), batch)
    if selection.columns is not None:
        raise InvalidInputError(
            "columns applies to tables and archives, but this is a plain array; leave it out"
        )
    tensor = tensors.kept(rows.as_tensor(data, selection.fill_zero, batch))
    # Flattening might copy it whole, so that is left to each stretch.
    return tensor if batch and tensor.ndim > 2 and len(tensor) else rows.as_samples(tensor, batch)


def _stretch(source: Tensor | Source, start: int, count: int) -> Tensor:
    if isinstance(source, Tensor):
        tensors.check_storage(source)
        return source[start : start + count].flatten(1)
    return rows.as_tensor(source.stretch(start, min(start + count, len(source))), False, True)


def _entropy(seed: int, first: int, row: int) -> tuple[int, ...]:
    return *divmod(seed, 1 << 32), first + row


class TorchDriver:
    def __init__(self, device_id: int, double: bool, threads: native.Threads | None) -> None:
        self._threads = threads
        self._dtype = torch.complex128 if double else torch.complex64
        self.device = torch.device("cpu")
        if torch.accelerator.is_available() and (accelerator := torch.accelerator.current_accelerator()):
            if device_id >= torch.accelerator.device_count():
                raise DeviceError(f"there is no {accelerator.type} device {device_id}; lower device_id")
            self.device = torch.device(accelerator.type, device_id)

    def _result(self, shape: tuple[int, int], out: Any) -> Tensor:
        if out is None:
            try:
                return torch.empty(shape, dtype=self._dtype, device=self.device)
            except RuntimeError as error:
                raise OutOfMemoryError(
                    f"this needs {shape[0] * shape[1] * self._dtype.itemsize} bytes on {self.device}, which "
                    f"are not free ({error}); use stream() to work in batches"
                ) from None
        if isinstance(out, np.ndarray) and not out.flags.writeable:
            raise InvalidInputError("out is read-only; give a writable tensor")
        result = out if isinstance(out, Tensor) else from_dlpack(out)
        tensors.check_storage(result)
        if result.device != self.device:
            raise DeviceError(f"out is on {result.device}, but the result is on {self.device}")
        if (result.shape, result.dtype, result.requires_grad) != (shape, self._dtype, False):
            raise InvalidInputError(f"out must be a plain {self._dtype} tensor of shape {list(shape)}")
        return result

    def _on_device(self, values: Tensor) -> Tensor:
        if self.device.type == "mps" and values.dtype in (torch.float64, torch.complex128):
            values = values.to(torch.complex64 if values.is_complex() else torch.float32)
        return values.to(self.device)

    def _executable(self, x: Tensor, request: Request, readout: Readout | None = None) -> Executable:
        executable = executable_for(_methods.program_of(request[0]), readout, x.shape[1], request[1])
        executable.check_values(x.is_complex())
        return executable

    def _fill(self, x: Tensor, request: Request, out: Any, validate: bool, first: int) -> QuantumTensor:
        executable = self._executable(x, request)
        result, step = self._result((len(x), executable.values), out), max(_CHUNK >> executable.qubits, 1)
        for start in range(0, len(x), step):
            chunk = self._on_device(x[start : start + step])
            result[start : start + step] = reference.results(
                executable, chunk, None, self._dtype, validate, first + start
            )
        return TorchStates(result)

    def measure(
        self,
        data: Any,
        request: Request,
        readout: Readout,
        weights: Any,
        validate: bool,
        seed: Seed | None = None,
    ) -> Iterator[QuantumTensor]:
        source = _opened(data, request[2], self._threads, False)
        executable = self._executable(_stretch(source, 0, 1), request, readout)
        executable.check_weights(None if weights is None else weights.shape, len(source))
        if (size := 4 * self._dtype.itemsize << executable.qubits) > host_bytes():
            raise OutOfMemoryError(
                f"PyTorch needs {size} bytes for a state of {executable.qubits} qubits; use "
                'backend="cuda" or "cpu"'
            )
        for start in range(0, len(source), step := max(_CHUNK >> executable.qubits, 1)):
            own = (
                None if weights is None else self._on_device(torch.from_numpy(weights[start : start + step]))
            )
            chunk = self._on_device(_stretch(source, start, step))
            entropy = seed and functools.partial(_entropy, seed[0], seed[1] + start)
            yield TorchStates(
                reference.results(executable, chunk, own, self._dtype, validate, start, entropy)
            )

    def encode(self, data: Any, request: Request, form: int, out: Any, validate: bool) -> QuantumTensor:
        if form == TENSOR_CORES:
            raise DeviceError('the tensor-core path is part of backend="cuda"; use that, or encode_batch')
        source = _opened(data, request[2], self._threads, form != SAMPLE)
        return self._fill(_stretch(source, 0, len(source)), request, out, validate, 0)

    def stream(self, data: Any, request: Request, size: int | None) -> Generator[QuantumTensor, None, None]:
        source = _opened(data, request[2], self._threads, True)
        qubits = self._executable(_stretch(source, 0, 1), request).qubits
        step = size or max((64 << 20) // self._dtype.itemsize >> qubits, 1)
        starts = range(0, len(source), step)
        return (self._fill(_stretch(source, start, step), request, None, True, start) for start in starts)

    def pages(self, data: Any, request: Request, page_qubits: int) -> Pages:
        """They are made on the CPU, by the core."""
        core = NativeDriver(None, self._dtype == torch.complex128, self._threads, None)
        count, page = core.pages(
            tensors.kept(data).cpu() if tensors.is_dense(data) else data, request, page_qubits
        )
        return count, lambda number: TorchStates(page(number).to_torch().to(self.device))

    def memory_stats(self) -> tuple[int, int, int]:
        """PyTorch's own figures for the whole device. It keeps none for the CPU."""
        if self.device.type == "cpu":
            return 0, 0, 0
        in_use = torch.accelerator.memory_allocated(self.device)
        cached = torch.accelerator.memory_reserved(self.device) - in_use
        return in_use, cached, torch.accelerator.max_memory_allocated(self.device)

    def empty_cache(self) -> None:
        if self.device.type != "cpu":
            torch.accelerator.empty_cache()
