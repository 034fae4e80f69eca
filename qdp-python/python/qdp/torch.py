"""Differentiable encoding for PyTorch, with native forward and backward passes."""

import qdp._pytorch  # noqa: F401 (it names a missing PyTorch)

# isort: split
import torch
from torch import Tensor

from qdp import _backend, _methods, torch_ref
from qdp._arguments import qubit_count
from qdp._errors import InvalidInputError, QdpError, UnsupportedTypeError
from qdp._inputs import tensors
from qdp._program.program import Program
from qdp._pytorch import operators, rows
from qdp._pytorch.states import refuse_tracing
from qdp.encodings import EncodingMethod

__all__ = ["Encoder", "encode"]


def _refuse_gradient(program: Program) -> None:
    if _methods.is_discrete(program):
        raise InvalidInputError("a basis state cannot be differentiated by its index; detach the input")
    if program.data_map is not None:
        raise InvalidInputError(
            "a data_map_func runs in NumPy and cannot be differentiated; leave it out, or detach x"
        )


def encode(x: Tensor, num_qubits: int | None = None, encoding_method: EncodingMethod = "amplitude") -> Tensor:
    """The states of one sample or a 2-D batch, on the device of `x`. Flat basis indices are a batch.

    They are complex128 for double input, and otherwise complex64. They come from PyTorch's allocator and are
    made on its current stream. First derivatives with respect to `x` work, and so does `torch.compile`.
    """
    if not isinstance(x, Tensor):
        raise UnsupportedTypeError(f"x must be a tensor, not {type(x).__name__}; QdpEngine takes other data")
    method, qubits = _methods.checked(encoding_method), qubit_count(num_qubits)
    program = _methods.program_of(method)
    if x.requires_grad and torch.is_grad_enabled():
        _refuse_gradient(program)
    if (
        _backend.wants_pytorch()
        or x.device.type not in ("cpu", "cuda", "meta")
        or (x.is_cuda and torch.version.hip)
        # PyTorch can work those angles out, with gradients.
        or (program.has_host_angles and program.data_map is None)
    ):
        return torch_ref.encode(x, qubits, method)
    if torch.compiler.is_compiling() or not tensors.is_wrapper(x):
        return _encode(x, qubits, method, program)
    try:
        return _encode(x, qubits, method, program)
    except (TypeError, NotImplementedError, AssertionError) as error:  # A subclass may refuse our operator.
        raise (error if isinstance(error, QdpError) else tensors.no_storage(x)) from None


def _encode(x: Tensor, qubits: int | None, method: EncodingMethod, program: Program) -> Tensor:
    if x.ndim != 2 or x.dtype in (torch.float16, torch.bfloat16):
        if not torch.compiler.is_compiling():
            tensors.refuse_freed(x)
        x = x.float() if x.dtype in (torch.float16, torch.bfloat16) else x
    x = rows.as_samples(x, batch=program.takes_indices and x.ndim == 1)
    if program.data_map is None:
        return operators.encode(x, qubits, method if isinstance(method, str) else method._literal)
    if torch.autograd.forward_ad.unpack_dual(x).tangent is not None:
        _refuse_gradient(program)
    refuse_tracing()
    return operators.run(x.detach(), qubits, program)


class Encoder(torch.nn.Module):
    """`encode` as a module. It has no parameters."""

    def __init__(self, num_qubits: int | None = None, encoding_method: EncodingMethod = "amplitude") -> None:
        super().__init__()
        self.num_qubits = qubit_count(num_qubits)
        self.encoding_method = _methods.checked(encoding_method)

    def forward(self, x: Tensor) -> Tensor:
        return encode(x, self.num_qubits, self.encoding_method)

    def extra_repr(self) -> str:
        return f"num_qubits={self.num_qubits}, encoding_method={self.encoding_method!r}"
