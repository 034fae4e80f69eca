"""From the arguments of `qdp.torch` to a job, and to the code that can run it."""

from typing import Any

import torch
from torch import Tensor

from qdp import _backend, _methods
from qdp._errors import DeviceError, InvalidInputError, QdpError
from qdp._inputs import tensors
from qdp._program.job import Job, job_for
from qdp._program.readings import Readout
from qdp._pytorch import kernels, operators, reference, rows
from qdp._pytorch.bad_rows import refuse_finite
from qdp._pytorch.internals import has_tangents
from qdp._pytorch.states import refuse_tracing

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
) -> tuple[Tensor, Tensor | None, Job]:
    """2-D rows, and weights of their precision."""
    program = _methods.program_of(method)
    if x.ndim != 2 or x.dtype in _HALVES or not x.shape[0]:
        tensors.refuse_freed(x)
        x = rows.as_samples(
            x.float() if x.dtype in _HALVES else x, batch=program.takes_indices and x.ndim == 1
        )
    job = job_for(program, readout, int(x.shape[1]), qubits)
    job.check_values(x.is_complex(), weights is not None and weights.is_complex())
    if job.is_discrete or job.has_data_map:
        refuse_gradient(job.is_discrete, x)
    job.check_weights(None if weights is None else weights.shape, x.shape[0])
    if weights is None:
        return x, None, job
    if weights.device != x.device:
        raise DeviceError(f"the weights are on {weights.device}, but x is on {x.device}; move one of them")
    if weights.dtype != x.dtype or x.dtype not in (torch.float32, torch.float64):
        tensors.refuse_freed(x)
        tensors.refuse_freed(weights)
        if weights.dtype == torch.float64:
            x = x.to(torch.complex128 if x.is_complex() else torch.float64)
        weights = weights.to(rows.state_dtype(x).to_real())
    return x, weights if job.weights else None, job


def _natively(x: Tensor, weights: Tensor | None, job: Job, validate: bool | None) -> Tensor:
    if not job.has_data_map:
        return operators.run(x, weights, job, validate)
    refuse_tracing()
    if job.mapped is None:
        return kernels.forward(x.detach(), None, job, bool(validate))
    tensors.refuse_freed(x)
    wide = operators.run(
        reference.with_host_angles(job, x),
        None if weights is None else weights.double(),
        job.unmapped,
        validate,
    )
    return wide.to(kernels.empty_result(x[:0], job).dtype)


def _in_pytorch(x: Tensor, weights: Tensor | None, job: Job, validate: bool | None) -> Tensor:
    tensors.refuse_freed(x)
    validate = reference.can_validate(x) and validate
    result = reference.results(job, x, weights, rows.state_dtype(x), bool(validate))
    if validate is None:
        refuse_finite(result, x, weights, job, lambda bad, own: _in_pytorch(bad, own, job, True))
    return result


def call(
    x: Tensor,
    weights: Tensor | None,
    qubits: int | None,
    method: Any,
    readout: Readout | None,
    validate: bool | None,
) -> Tensor:
    """The states, unless there is a read-out."""
    x, weights, job = prepared(x, weights, qubits, method, readout)
    is_native = x.is_cpu or x.is_meta or (x.is_cuda and not torch.version.hip)
    if _backend.wants_pytorch() or not (is_native and operators.can_run()):
        result = _in_pytorch(x, weights, job, validate)
    elif not tensors.is_wrapper(x):
        result = _natively(x, weights, job, validate)
    else:
        try:
            result = _natively(x, weights, job, validate)
        except (
            TypeError,
            NotImplementedError,
            AssertionError,
        ) as error:  # A subclass may refuse our operator.
            raise (error if isinstance(error, QdpError) else tensors.no_storage(x)) from None
    return result if len(job.shape) == 1 else result.unflatten(1, job.shape)
