"""The core's forward and backward passes on plain tensors, outside autograd. Rows are 2-D, and so are
results."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from qdp._extension import native
from qdp._inputs.tensors import borrow_own, borrow_values, check_storage
from qdp._run.engines import core_for
from qdp._run.executable import Executable

_KEPT_BYTES = 256 << 20
_DOUBLES = (torch.float64, torch.complex128)
_DTYPES = ((torch.float32, torch.complex64), _DOUBLES)


def empty_result(x: Tensor, executable: Executable) -> Tensor:
    return x.new_empty(
        (x.shape[0], executable.values), dtype=_DTYPES[x.dtype in _DOUBLES][executable.is_complex]
    )


def room_for_states(x: Tensor, executable: Executable) -> Tensor | None:
    """Where a read-out's states are worth keeping, which saves a fifth of a step."""
    size = x.shape[0] * (16 if x.dtype in _DOUBLES else 8) << executable.qubits
    if size <= _KEPT_BYTES and executable.measurement is not None and not executable.is_product:
        return x.new_empty((x.shape[0], 1 << executable.qubits), dtype=_DTYPES[x.dtype in _DOUBLES][True])
    return None


def empty_gradients(x: Tensor, weights: Tensor | None, by_x: bool, by_weights: bool) -> tuple[Tensor, Tensor]:
    """One that is not wanted has no values."""

    def like(tensor: Tensor | None) -> Tensor:
        return (
            x.new_empty(0)
            if tensor is None
            else torch.empty_like(tensor, memory_format=torch.contiguous_format)
        )

    return like(x if by_x else None), like(weights if by_weights else None)


@functools.cache
def _on(device: torch.device, double: bool) -> tuple[native.Engine, Callable[[int], native.Array] | None]:
    """The core, and what gives it working space. That must be PyTorch's for a CUDA graph to hold it."""
    if device.type != "cuda":
        return core_for(None, double), None
    return core_for(device.index, double), lambda size: borrow_own(
        torch.empty(size, dtype=torch.uint8, device=device)
    )


def _options(executable: Executable, x: Tensor) -> tuple[native.Program, int | None, None]:
    if executable.bound is not None and x.is_cuda and torch.cuda.is_current_stream_capturing():
        executable = executable.with_constants
    return executable.options


def _dense(tensor: Tensor | None) -> native.Array | None:
    if tensor is None or tensor.is_contiguous():
        return None if tensor is None else borrow_values(tensor)
    check_storage(tensor)
    return borrow_values(tensor.contiguous())


def forward(
    x: Tensor, weights: Tensor | None, executable: Executable, validate: bool, kept: Tensor | None = None
) -> Tensor:
    result, (core, allocate) = empty_result(x, executable), _on(x.device, x.dtype in _DOUBLES)
    arrays = borrow_values(x), borrow_own(result), _dense(weights), None if kept is None else borrow_own(kept)
    core.forward(_options(executable, x), arrays, validate, allocate)
    return result


def backward(
    gradient: Tensor,
    x: Tensor,
    states: Tensor | None,
    weights: Tensor | None,
    executable: Executable,
    by_x: bool,
    by_weights: bool,
) -> tuple[Tensor, Tensor]:
    (of_x, of_weights), (core, allocate) = (
        empty_gradients(x, weights, by_x, by_weights),
        _on(x.device, x.dtype in _DOUBLES),
    )
    rows = x if x.is_floating_point() or x.is_complex() else x.double()
    result, kept = (states, None) if executable.measurement is None else (None, states)
    arrays = _dense(rows), _dense(result), _dense(weights), _dense(gradient), _dense(kept)
    outs = borrow_own(of_x) if by_x else None, borrow_own(of_weights) if by_weights else None
    core.backward(_options(executable, x), arrays, outs, allocate)
    return of_x, of_weights
