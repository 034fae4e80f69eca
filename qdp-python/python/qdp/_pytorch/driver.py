"""Runs an engine's calls in PyTorch, on whatever device it has."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from qdp import _inputs, _methods
from qdp._driver import SAMPLE, TENSOR_CORES, NativeDriver
from qdp._errors import DeviceError, InvalidInputError, OutOfMemoryError
from qdp._extension import FAILURE
from qdp._inputs import arrays, files
from qdp._inputs.sources import NativeSource, stretch
from qdp._pytorch import rows, states
from qdp._tensor import QuantumTensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from qdp._driver import Pages, Request

#: Amplitudes that are worked on at once, which bounds the intermediates of a batch.
_CHUNK = 1 << 23


class _TorchStates(QuantumTensor):
    __slots__ = ("_tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self._tensor.shape[0], self._tensor.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(str(self._tensor.dtype).removeprefix("torch."))

    @property
    def device(self) -> str:
        return str(self._tensor.device)

    def to_torch(self) -> Tensor:
        return self._tensor.detach()

    def to_numpy(self) -> NDArray[Any]:
        return self._tensor.numpy(force=True)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        return self._tensor.__dlpack__(stream=stream, **options)


def _opened(data: Any, columns: list[str] | None, fill_zero: bool, batch: bool) -> Tensor | NativeSource:
    if FAILURE and _inputs.is_path(data):
        data, columns = files.load_without_extension(data, columns), None
    if _inputs.is_path(data) or _inputs.is_table(type(data)):
        return NativeSource(data, columns, fill_zero, None, batch)
    if columns is not None:
        raise InvalidInputError(
            "columns applies to tables and archives, but this is a plain array; leave it out"
        )
    tensor = rows.as_tensor(data, fill_zero, batch)
    arrays.refuse_gradient(tensor)
    return rows.as_samples(tensor.detach(), batch)


def _stretch(source: Tensor | NativeSource, start: int, count: int) -> Tensor:
    if isinstance(source, Tensor):
        return source[start : start + count]
    return torch.from_numpy(stretch(source, start, min(start + count, len(source))))


class TorchDriver:
    def __init__(self, device_id: int, double: bool) -> None:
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
        if result.device != self.device:
            raise DeviceError(f"out is on {result.device}, but the result is on {self.device}")
        if (result.shape, result.dtype, result.requires_grad) != (shape, self._dtype, False):
            raise InvalidInputError(f"out must be a plain {self._dtype} tensor of shape {list(shape)}")
        return result

    def _fill(self, x: Tensor, request: Request, out: Any, validate: bool, first: int) -> QuantumTensor:
        method = _methods.checked(request[0])
        qubits = rows.fit(method, x, request[1])
        result, step = self._result((len(x), 1 << qubits), out), max(_CHUNK >> qubits, 1)
        for start in range(0, len(x), step):
            chunk = x[start : start + step]
            if self.device.type == "mps" and chunk.dtype in (torch.float64, torch.complex128):
                chunk = chunk.to(torch.complex64 if chunk.is_complex() else torch.float32)
            chunk = chunk.to(self.device)
            if validate:
                rows.validate(method, chunk, qubits, first + start)
            result[start : start + step] = states.states(method, chunk, qubits, self._dtype)
        return _TorchStates(result)

    def encode(self, data: Any, request: Request, form: int, out: Any, validate: bool) -> QuantumTensor:
        if form == TENSOR_CORES:
            raise DeviceError('the tensor-core path is part of backend="cuda"; use that, or encode_batch')
        source = _opened(data, request[2], request[3], form != SAMPLE)
        return self._fill(_stretch(source, 0, len(source)), request, out, validate, 0)

    def stream(self, data: Any, request: Request, size: int | None) -> Generator[QuantumTensor, None, None]:
        source = _opened(data, request[2], request[3], True)
        qubits = rows.fit(_methods.checked(request[0]), _stretch(source, 0, 1), request[1])
        step = size or max((64 << 20) // self._dtype.itemsize >> qubits, 1)
        starts = range(0, len(source), step)
        return (self._fill(_stretch(source, start, step), request, None, True, start) for start in starts)

    def pages(self, data: Any, request: Request, page_qubits: int) -> Pages:
        """They are made on the CPU, by the core."""
        core = NativeDriver(None, self._dtype == torch.complex128, None, None)
        count, page = core.pages(data.cpu() if isinstance(data, Tensor) else data, request, page_qubits)
        return count, lambda number: _TorchStates(page(number).to_torch().to(self.device))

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
