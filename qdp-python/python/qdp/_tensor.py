"""The result of an encoding."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._arguments import check_version, optional_module
from qdp._capture import watch_pytorch
from qdp._errors import UnsupportedTypeError
from qdp._extension import FAILURE, native
from qdp._inputs import arrays
from qdp._inputs.tensors import check_storage, on_host

if TYPE_CHECKING:
    import torch
    from numpy.typing import DTypeLike, NDArray

_PICKLE_VERSION = 1
_HOST = (1, 0)
_CUDA = 2
_LEGACY_STREAM = 1
_NO_WAIT = -1


@functools.cache
def _torch_exchange(on_gpu: bool) -> object | None:
    """PyTorch's table of C functions. Releases before 2.11 have none."""
    torch = optional_module("torch", "torch")
    if on_gpu:
        torch.cuda.init()
        watch_pytorch()
    return getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)


class _OnHost:
    """Lends states to NumPy. Through DLPack, its older releases would make them read-only."""

    __slots__ = ("__array_interface__", "_state")

    def __init__(self, state: native.State) -> None:
        self._state, typestr = state, np.dtype(state.dtype).str
        self.__array_interface__ = {
            "version": 3,
            "shape": state.shape,
            "typestr": typestr,
            "data": (state.address, False),
        }


def _chosen(rows: Any, count: int) -> range | NDArray[np.int64]:
    if isinstance(rows, slice):
        return range(count)[rows]
    if isinstance(rows, tuple | bool) or rows is None or rows is Ellipsis:
        raise UnsupportedTypeError(
            "a QuantumTensor is indexed by its rows alone; use to_torch() or to_numpy()"
        )
    places = on_host(rows)
    if places.dtype == bool and places.shape == (count,):
        return np.flatnonzero(places)
    if places.ndim > 1 or (places.size and places.dtype.kind not in "iu"):
        raise IndexError(
            f"rows are chosen by a number, a slice, a list of numbers or a mask of {count}, not {rows!r:.60}"
        )
    if places.size and not -count <= int(places.min()) <= int(places.max()) < count:
        raise IndexError(f"{rows!r:.60} is out of range for {count} rows")
    places = places.astype(np.int64) % max(count, 1)
    return places if places.ndim else range(places, places + 1)


class QuantumTensor:
    """A batch of state vectors of shape `(samples, 2**num_qubits)`, made by an engine.

    It can be exported any number of times. Exports share its memory, and each keeps that memory alive.
    """

    __slots__ = ("__weakref__", "_state")

    def __init__(self, state: native.State) -> None:
        self._state = state

    @property
    def shape(self) -> tuple[int, int]:
        return self._state.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._state.dtype)

    @property
    def device(self) -> str:
        """`"cpu"`, or for example `"cuda:0"`."""
        gpu = self._state.gpu
        return "cpu" if gpu is None else f"cuda:{gpu}"

    @property
    def num_qubits(self) -> int:
        return self.shape[1].bit_length() - 1

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> QuantumTensor:
        """Some states, still in two dimensions. A row or consecutive rows are a view, and others a copy."""
        chosen = _chosen(rows, len(self))
        if isinstance(chosen, range) and chosen.step == 1 and chosen:
            return self._slice(chosen.start, chosen.stop)
        return self._pick(np.asarray(chosen, np.int64)) if len(chosen) else self._slice(0, 0)

    def _slice(self, start: int, stop: int) -> QuantumTensor:
        return QuantumTensor(self._state.slice(start, stop))

    def _pick(self, rows: NDArray[np.int64]) -> QuantumTensor:
        return QuantumTensor(self._state.pick(rows.tobytes()))

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"version": _PICKLE_VERSION, "values": self.to_numpy(), "device": self.device}
        return QuantumTensor._restored, (state,)

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> QuantumTensor:
        """On the same GPU if there is one, and else on the host."""
        check_version("QuantumTensor", state, _PICKLE_VERSION)
        values, (kind, _, number) = np.ascontiguousarray(state["values"]), state["device"].partition(":")
        if FAILURE:
            return TorchStates(optional_module("torch", "torch").tensor(values))
        gpu = int(number) if kind == "cuda" and int(number) < native.cuda_status()[0] else None
        padded = values if len(values) else np.zeros((1, values.shape[1]), values.dtype)
        return cls(native.State.of(arrays.from_numpy(padded), gpu).slice(0, len(values)))

    def __repr__(self) -> str:
        return (
            f"QuantumTensor(shape={self.shape}, num_qubits={self.num_qubits}, dtype={self.dtype}, "
            f"device={self.device!r})"
        )

    def to_torch(self) -> torch.Tensor:
        """A PyTorch tensor over the same memory, ready for use on PyTorch's current stream."""
        exchange = _torch_exchange(self._state.gpu is not None)
        tensor: torch.Tensor | None = self._state.exchange(exchange)
        if tensor is None:
            tensor = optional_module("torch", "torch").from_dlpack(self)
        return tensor

    def to_numpy(self) -> NDArray[Any]:
        """A NumPy array: over the same memory on the CPU, and a copy from a GPU."""
        return np.asarray(_OnHost(self._state if self._state.gpu is None else self._state.copy(True)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        array = None if copy is False and self.device != "cpu" else self.to_numpy()
        if array is None or (copy is False and dtype is not None and array.dtype != dtype):
            raise ValueError(f"{self!r} cannot become this array without a copy")
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy) and self.device == "cpu")

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._state.gpu
        return _HOST if gpu is None else (_CUDA, gpu)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        own = self.__dlpack_device__()
        target = own if dl_device is None else tuple(dl_device)
        if target not in (own, _HOST):
            raise BufferError(f"states on {self.device} can be exported only to that device or to the host")
        if target != own and copy is False:
            raise BufferError(f"states on {self.device} cannot reach the host without a copy")
        if stream not in (None, _NO_WAIT) and not (own != _HOST and isinstance(stream, int) and stream > 0):
            allowed = "None" if own == _HOST else "None, -1, 1, 2 or a CUDA stream's handle"
            raise BufferError(f"stream must be {allowed} for states on {self.device}, not {stream!r}")
        if own != _HOST:
            watch_pytorch()
        copied = bool(copy) or target != own
        state = self._state.copy(target == _HOST) if copied else self._state
        waiting = None if target == _HOST or stream == _NO_WAIT else stream or _LEGACY_STREAM
        return state.capsule(max_version is not None and max_version[0] >= 1, waiting, copied)


class TorchStates(QuantumTensor):
    """States in a torch tensor, whose memory may move. `pending` is the core's work on it, if there is
    any."""

    __slots__ = ("_pending", "_tensor")

    def __init__(self, tensor: torch.Tensor, pending: native.State | None = None) -> None:
        self._tensor, self._pending = tensor.detach(), pending

    @property
    def shape(self) -> tuple[int, int]:
        return self._tensor.shape[0], self._tensor.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(str(self._tensor.dtype).removeprefix("torch."))

    @property
    def device(self) -> str:
        return str(self._tensor.device)

    def _slice(self, start: int, stop: int) -> QuantumTensor:
        check_storage(self._tensor)
        return TorchStates(self._tensor[start:stop], self._pending and self._pending.slice(start, stop))

    def _pick(self, rows: NDArray[np.int64]) -> QuantumTensor:
        return TorchStates(self.to_torch()[rows])

    def to_torch(self) -> torch.Tensor:
        check_storage(self._tensor)
        if self._pending is not None and self._tensor.is_cuda:
            self._pending.order_before(
                sys.modules["torch"].cuda.current_stream(self._tensor.device).cuda_stream
            )
        return self._tensor.detach()

    def to_numpy(self) -> NDArray[Any]:
        return self.to_torch().numpy(force=True)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if self._pending is None:
            return self.to_torch().__dlpack__(stream=stream, **options)
        if (
            check_storage(self._tensor) + self._tensor.storage_offset() * self._tensor.itemsize
            != self._pending.address
        ):
            return TorchStates(self.to_torch()).__dlpack__(stream=stream, **options)
        return QuantumTensor(self._pending).__dlpack__(stream=stream, **options)
