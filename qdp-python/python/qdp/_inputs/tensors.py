"""PyTorch's tensors, whose memory is only ever borrowed for one call.

An export keeps a tensor alive, but not its memory: `share_memory_`, `resize_` and a `DataLoader` with spawned
workers move it. So whatever outlives a call keeps the tensor, and borrows from it again in the next.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._extension import native
from qdp._inputs import arrays

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

GRADIENT_REFUSAL = (
    "the tensor requires grad, and the engine would drop its gradient; use qdp.torch.encode or "
    "qdp.torch.measure, or detach it"
)
#: `torch.Tensor` and its usual layout, once one has been seen. In a small call, a lookup matters.
PLAIN: set[type] = set()
STRIDED: object = None


def is_torch(kind: type) -> bool:
    """No framework is imported here: a tensor's own framework already has been."""
    return kind in PLAIN or issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_sparse(data: Any) -> bool:
    return is_torch(type(data)) and "sparse" in str(data.layout) and not is_wrapper(data)


def is_dense(data: Any) -> bool:
    """Whether it is a torch tensor, and no sparse one."""
    return is_torch(type(data)) and (data.layout is sys.modules["torch"].strided or not is_sparse(data))


def is_wrapper(tensor: Tensor) -> bool:
    """Whether it is of a subclass that gives its own meaning to every operation, as `DTensor` does."""
    global STRIDED
    plain = sys.modules["torch"].Tensor
    if type(tensor) is plain:
        STRIDED = sys.modules["torch"].strided
        PLAIN.add(plain)
    return type(tensor).__torch_dispatch__ is not plain.__torch_dispatch__


def no_storage(tensor: Tensor) -> UnsupportedTypeError:
    return UnsupportedTypeError(
        f"this {type(tensor).__name__} has no plain memory of its own that holds its values: it is masked, "
        "fake, distributed, sparse, nested or inside a torch.func transform, or its storage was freed; give "
        "a dense tensor"
    )


def check_storage(tensor: Tensor) -> int:
    """Fails unless every value lies in the tensor's own storage just now. Returns the storage's address."""
    try:
        if (type(tensor) not in PLAIN and is_wrapper(tensor)) or tensor.is_nested or tensor.is_quantized:
            raise no_storage(tensor)
        storage, end = tensor.untyped_storage(), tensor.nbytes
        if end and (not tensor.is_contiguous() or tensor.storage_offset()):
            end = span(tensor)[1]
        address = storage.data_ptr()
    except RuntimeError:
        raise no_storage(tensor) from None
    if end and (not address or end > storage.nbytes()):
        raise no_storage(tensor)
    return address


def refuse_freed(tensor: Tensor) -> None:
    """For PyTorch's own operations, which take any kind of tensor but trust the size of a storage."""
    try:
        storage = None if is_wrapper(tensor) or tensor.is_meta else tensor.untyped_storage()
        has_memory = storage is not None and (storage.data_ptr() or not storage.nbytes())
    except RuntimeError:
        return
    if has_memory:
        check_storage(tensor)


def refuse_gradient(tensor: Tensor) -> None:
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise InvalidInputError(GRADIENT_REFUSAL)


def kept(tensor: Tensor) -> Tensor:
    """What to keep between calls: a view that follows the storage, and keeps its shape if `tensor` is
    resized."""
    refuse_gradient(tensor)
    check_storage(tensor)
    return tensor.detach()


def is_lazy(tensor: Tensor) -> bool:
    """DLPack knows nothing of PyTorch's lazy conjugation and negation."""
    return tensor.is_neg() or tensor.is_conj()


def borrow_own(tensor: Tensor) -> native.Array:
    """A plain tensor that we have just made."""
    try:
        array = native.Array.from_exchange(tensor, getattr(type(tensor), "__dlpack_c_exchange_api__", None))
    except Exception as error:
        raise arrays.refusal(tensor, error) from None
    return array or arrays.from_dlpack(tensor.detach())


def borrow_values(tensor: Tensor) -> native.Array:
    """The values, whatever becomes of the gradient."""
    check_storage(tensor)
    return borrow_own(tensor.resolve_conj().resolve_neg() if tensor.is_neg() or tensor.is_conj() else tensor)


def is_usual(tensor: Tensor) -> bool:
    """Whether it is dense, of a plain kind, and within its storage. The general checks would be a fifth of a
    small call, and they name the cause where it is not."""
    try:
        storage = tensor.untyped_storage()
        return (
            (type(tensor) in PLAIN or not is_wrapper(tensor))
            and tensor.is_contiguous()
            and tensor.nbytes + tensor.storage_offset() * tensor.itemsize <= storage.nbytes()
            and storage.data_ptr() != 0
            and not (tensor.is_neg() or tensor.is_conj())
        )
    except Exception:
        return False


def borrow(tensor: Tensor, *_: object) -> native.Array:
    if tensor.requires_grad:
        refuse_gradient(tensor)
    return borrow_own(tensor) if is_usual(tensor) else borrow_values(tensor)


def span(tensor: Tensor) -> tuple[int, int]:
    """Its first byte in its storage, and the one after its last."""
    steps, start = zip(tensor.shape, tensor.stride(), strict=True), int(tensor.storage_offset())
    return start * tensor.itemsize, (
        start + 1 + sum((size - 1) * step for size, step in steps)
    ) * tensor.itemsize


def borrow_out(out: Tensor) -> native.Array:
    check_out(out)
    return borrow_own(out)


def check_out(out: Tensor) -> None:
    """Before it is written."""
    torch = sys.modules["torch"]
    check_storage(out)
    if out.requires_grad and torch.is_grad_enabled():
        raise InvalidInputError("out requires grad; give a plain tensor, or use qdp.torch.encode")
    if is_lazy(out):
        raise InvalidInputError("out is a conjugated or negated view; give a plain tensor")
    # Autograd then notices if it had saved the old values.
    torch.autograd.graph.increment_version(out)


def on_host(array: Any) -> NDArray[Any]:
    """Any framework's array as NumPy's."""
    if is_torch(type(array)):
        check_storage(array)
        array = (array.float() if "bfloat16" in str(array.dtype) else array).numpy(force=True)
    return np.asarray(
        array.get() if hasattr(array, "__cuda_array_interface__") and hasattr(array, "get") else array
    )
