"""From the arguments of `qdp.torch` to an executable, and to the code that can run it."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdp import _backend, _methods
from qdp._circuit.data_maps import host_angles
from qdp._circuit.measurements import Readout
from qdp._errors import DeviceError, InvalidInputError, QdpError
from qdp._inputs import tensors
from qdp._run.executable import Executable, check_samples, executable_for
from qdp._torch import drawing, kernels, operators, reference, rows
from qdp._torch.bad_rows import refuse_finite
from qdp._torch.internals import has_tangents, is_transformed
from qdp._torch.states import refuse_tracing

_HALVES = (torch.float16, torch.bfloat16)


def as_weights(weights: Any, x: Tensor) -> Tensor | None:
    if weights is None or isinstance(weights, Tensor):
        return weights
    is_list = isinstance(weights, list | tuple)  # Its floats take the precision of the rows.
    return torch.as_tensor(weights, dtype=rows.state_dtype(x).to_real() if is_list else None, device=x.device)


def refuse_gradient(is_discrete: bool, x: Tensor) -> None:
    has_tangent = has_tangents() and torch.autograd.forward_ad.unpack_dual(x).tangent is not None
    if not has_tangent and not (x.requires_grad and torch.is_grad_enabled()):
        return
    if is_discrete:
        raise InvalidInputError("a basis state cannot be differentiated by its index; detach the input")
    raise InvalidInputError(
        "a data_map_func runs in NumPy and cannot be differentiated; leave it out, detach x, or write it in "
        "a Circuit"
    )


def prepared(
    x: Tensor, weights: Tensor | None, qubits: int | None, method: Any, readout: Readout | None
) -> tuple[Tensor, Tensor | None, Executable]:
    """2-D rows, and weights of their precision."""
    program = _methods.program_of(method)
    if x.ndim != 2 or x.dtype in _HALVES or not x.shape[0]:
        tensors.refuse_freed(x)
        x = rows.as_samples(
            x.float() if x.dtype in _HALVES else x, batch=program.takes_indices and x.ndim == 1
        )
    executable = executable_for(program, readout, int(x.shape[1]), qubits)
    executable.check_values(x.is_complex(), weights is not None and weights.is_complex())
    if executable.is_discrete or executable.has_data_map:
        refuse_gradient(executable.is_discrete, x)
    executable.check_weights(None if weights is None else weights.shape, x.shape[0])
    if weights is None:
        return x, None, executable
    if weights.device != x.device:
        raise DeviceError(f"the weights are on {weights.device}, but x is on {x.device}; move one of them")
    if weights.dtype != x.dtype or x.dtype not in (torch.float32, torch.float64):
        tensors.refuse_freed(x)
        tensors.refuse_freed(weights)
        if weights.dtype == torch.float64:
            x = x.to(torch.complex128 if x.is_complex() else torch.float64)
        weights = weights.to(rows.state_dtype(x).to_real())
    return x, weights if executable.weights else None, executable


def _natively(
    x: Tensor, weights: Tensor | None, executable: Executable, validate: bool | None, seeds: Tensor | None
) -> Tensor:
    run = operators.run if seeds is None else functools.partial(drawing.run, seeds=seeds)
    if not executable.has_data_map:
        return run(x, weights, executable, validate)
    refuse_tracing()
    if not executable.program.has_gates:
        return kernels.forward(x.detach(), None, executable, bool(validate))
    tensors.refuse_freed(x)
    own = x.detach().cpu().double().numpy()
    with_angles = x.new_tensor(np.hstack([own, host_angles(executable.program, own)]), dtype=torch.float64)
    wide = run(
        with_angles, None if weights is None else weights.double(), executable.without_data_map, validate
    )
    return wide.to(kernels.empty_result(x[:0], executable).dtype)


def _in_pytorch(
    x: Tensor, weights: Tensor | None, executable: Executable, validate: bool | None, seeds: Tensor | None
) -> Tensor:
    tensors.refuse_freed(x)
    validate = reference.can_validate(x) and validate
    entropy = None if seeds is None else seeds.tolist().__getitem__
    result = reference.results(executable, x, weights, rows.state_dtype(x), bool(validate), 0, entropy)
    if validate is None:
        refuse_finite(
            result, x, weights, executable, lambda bad, own: _in_pytorch(bad, own, executable, True, seeds)
        )
    return result


def is_native(x: Tensor) -> bool:
    """Whether the core takes it, and not the PyTorch back end."""
    has_kernels = x.is_cpu or (x.is_cuda and not torch.version.hip) or x.is_meta
    return has_kernels and not _backend.wants_pytorch() and operators.can_run()


def _flat(
    x: Tensor,
    weights: Tensor | None,
    executable: Executable,
    validate: bool | None,
    seeds: Tensor | None = None,
) -> Tensor:
    if not is_native(x):
        return _in_pytorch(x, weights, executable, validate, seeds)
    if not tensors.is_wrapper(x):
        return _natively(x, weights, executable, validate, seeds)
    try:
        return _natively(x, weights, executable, validate, seeds)
    except (TypeError, NotImplementedError, AssertionError) as error:  # A subclass may refuse our operator.
        raise (error if isinstance(error, QdpError) else tensors.no_storage(x)) from None


def _drawn(
    x: Tensor, weights: Tensor | None, executable: Executable, validate: bool | None, seed: int | None
) -> Tensor:
    """Its derivatives are those of the exact value."""
    if x.is_cpu and isinstance(x.shape[0], int):
        check_samples(executable, x.shape[0])
    is_trained = torch.is_grad_enabled() and (
        x.requires_grad or (weights is not None and weights.requires_grad)
    )
    is_followed = not executable.is_whole and (is_trained or has_tangents() or is_transformed())
    exact = _flat(x, weights, executable.without_shots, validate) if is_followed else None
    drawn = _flat(x, weights, executable, False if is_followed else validate, drawing.new_seeds(x, seed))
    return drawn if exact is None else drawn + (exact - exact.detach())


def call(
    x: Tensor,
    weights: Tensor | None,
    qubits: int | None,
    method: Any,
    readout: Readout | None,
    validate: bool | None,
    seed: int | None = None,
) -> Tensor:
    """The states, unless there is a read-out. Any shots come from PyTorch's generator, unless there is a
    seed."""
    x, weights, executable = prepared(x, weights, qubits, method, readout)
    if executable.has_shots:
        result = _drawn(x, weights, executable, validate, seed)
    else:
        result = _flat(x, weights, executable, validate)
    return result if len(executable.shape) == 1 else result.unflatten(1, executable.shape)
