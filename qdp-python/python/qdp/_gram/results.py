"""The array that takes a kernel matrix."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from qdp._errors import InvalidInputError, OutOfMemoryError, UnsupportedTypeError
from qdp._extension import host_bytes, native
from qdp._inputs import arrays, tensors

#: Below this, it is quicker to try than to ask.
_SMALL_BYTES = 64 << 20
#: Up to this, a matrix for the host is quicker to make on the GPU and copy whole. Beyond it, the C library
#: gives only fresh pages.
WHOLE_BYTES = 31 << 20


def allocated(shape: tuple[int, int], dtype: str, device: Any = None) -> Any:
    """A NumPy array, or a tensor on a device."""
    size, is_host = (
        shape[0] * shape[1] * (8 if dtype == "float64" else 4),
        device is None or device.type == "cpu",
    )
    try:
        if is_host and size > _SMALL_BYTES and size > host_bytes():
            raise MemoryError
        if is_host:  # NumPy asks for huge pages, which are much quicker to touch.
            matrix = np.empty(shape, dtype)
            return matrix if device is None else sys.modules["torch"].from_numpy(matrix)
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, dtype), device=device)
    except (MemoryError, getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)):
        raise OutOfMemoryError(
            f"the matrix of {shape[0]} × {shape[1]} fidelities needs {size} bytes, which do not fit in "
            f"{'host memory' if is_host else device}; give a memory map as out=, or use "
            "qdp.sklearn.QuantumFeatures, which needs no matrix"
        ) from None


def dtype_of(out: Any) -> str:
    if not (isinstance(out, np.ndarray) or tensors.is_torch(type(out))):
        raise UnsupportedTypeError(
            f"out must be a NumPy array, a memory map or a tensor, not {type(out).__name__}"
        )
    return str(out.dtype).removeprefix("torch.")


def _host_view(data: Any) -> Any:
    is_plain = (
        tensors.is_torch(type(data)) and data.is_cpu and str(data.dtype) in ("torch.float32", "torch.float64")
    )
    return data.numpy(force=True) if is_plain else data if isinstance(data, np.ndarray) else None


def _overlaps(out: Any, data: Any) -> bool:
    if tensors.is_torch(type(out)) and not out.is_cpu:
        if not tensors.is_torch(type(data)) or tensors.check_storage(data) != tensors.check_storage(out):
            return False
        (start, end), (other_start, other_end) = map(tensors.span, (out, data))
        return start < other_end and other_start < end
    view = _host_view(data)
    return view is not None and bool(np.may_share_memory(_host_view(out), view))


def checked(out: Any, shape: tuple[int, int], dtype: str, inputs: list[Any]) -> Any:
    """A user's `out`, as a plain array or tensor."""
    if (tuple(out.shape), dtype_of(out)) != (shape, dtype):
        raise InvalidInputError(
            f"out must be {dtype} of shape {shape}, but is {dtype_of(out)} of shape {tuple(out.shape)}"
        )
    if tensors.is_torch(type(out)):
        tensors.check_out(out)
        plain, strides = out.detach(), [step * out.itemsize for step in out.stride()]
    else:
        plain, strides = np.asarray(out), out.strides
        if not (plain.flags.writeable and plain.flags.aligned):
            raise InvalidInputError("out is read-only or not aligned; give a writable array")
    if (shape[1] > 1 and strides[1] != out.itemsize) or (
        shape[0] > 1 and strides[0] < shape[1] * out.itemsize
    ):
        raise InvalidInputError("out must be row-major, with the values of each row side by side")
    if any(_overlaps(plain, data) for data in inputs if not tensors.is_sparse(data)):
        raise InvalidInputError("out shares memory with the data; give it memory of its own")
    return plain


def place(threads: native.Threads | None, values: Any, out: Any, mirror: Any) -> None:
    """Copies a tile on the host to its place, and its transpose to any `mirror`."""
    if threads is not None:
        threads.place(
            arrays.from_numpy(values),
            arrays.from_numpy(out),
            None if mirror is None else arrays.from_numpy(mirror),
        )
        return
    out[...] = values
    if mirror is not None:
        mirror[...] = values.T
