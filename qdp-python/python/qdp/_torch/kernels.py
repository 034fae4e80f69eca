"""The core's forward and backward passes on plain tensors, outside autograd. Rows are 2-D, and so are
results."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from qdp._extension import native
from qdp._inputs.tensors import borrow_own, borrow_values, check_storage, is_usual
from qdp._run.engines import core_for
from qdp._run.executable import KEPT_BYTES, Executable

_DOUBLES = (torch.float64, torch.complex128)
_DTYPES = ((torch.float32, torch.complex64), _DOUBLES)


def empty_result(x: Tensor, executable: Executable) -> Tensor:
    dtype = torch.int64 if executable.is_whole else _DTYPES[x.dtype in _DOUBLES][executable.is_complex]
    return x.new_empty((x.shape[0], executable.values), dtype=dtype)


def room_for_states(x: Tensor, executable: Executable) -> Tensor | None:
    """Where they are worth keeping."""
    rows, dtype = x.shape[0], _DTYPES[x.dtype in _DOUBLES][True]
    if executable.gains_from_states and rows * dtype.itemsize << executable.state_bits <= KEPT_BYTES:
        return x.new_empty((rows, 1 << executable.state_bits), dtype=dtype)
    return None


def _like(tensor: Tensor | None, is_wanted: bool, x: Tensor) -> Tensor:
    return (
        torch.empty_like(tensor, memory_format=torch.contiguous_format)
        if is_wanted and tensor is not None
        else x.new_empty(0)
    )


def empty_gradients(x: Tensor, weights: Tensor | None, by_x: bool, by_weights: bool) -> tuple[Tensor, Tensor]:
    """One that is not wanted has no values."""
    return _like(x, by_x, x), _like(weights, by_weights, x)


@functools.cache
def _on(
    gpu: int, double: bool
) -> tuple[native.Engine, tuple[Callable[[Tensor], native.Array], Callable[[int], Tensor] | None]]:
    """The core, what borrows a tensor for it, and what gives it working space. That must be PyTorch's for a
    CUDA graph to hold it."""
    if gpu < 0:
        return core_for(None, double), (borrow_own, None)
    allocate = functools.partial(torch.empty, dtype=torch.uint8, device=torch.device("cuda", gpu))
    return core_for(gpu, double), (borrow_own, allocate)


def _options(executable: Executable, x: Tensor) -> tuple[native.Program, int | None, None]:
    if executable.bound is not None and x.is_cuda and torch.cuda.is_current_stream_capturing():
        executable = executable.with_constants
    return executable.options


def _dense(tensor: Tensor | None) -> Tensor | native.Array | None:
    if tensor is None or is_usual(tensor):
        return tensor
    check_storage(tensor)
    return borrow_values(tensor.contiguous())


def forward(
    x: Tensor,
    weights: Tensor | None,
    executable: Executable,
    validate: bool,
    kept: Tensor | None = None,
    seeds: Tensor | None = None,
) -> Tensor:
    result, (core, lender) = empty_result(x, executable), _on(x.get_device(), x.dtype in _DOUBLES)
    arrays = x if is_usual(x) else borrow_values(x), result, _dense(weights), kept, _dense(seeds)
    core.forward(_options(executable, x), arrays, validate, lender)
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
    of_x, of_weights = empty_gradients(x, weights, by_x, by_weights)
    core, lender = _on(x.get_device(), x.dtype in _DOUBLES)
    rows = x if x.is_floating_point() or x.is_complex() else x.double()
    result, kept = (_dense(states), None) if executable.measurement is None else (None, _dense(states))
    arrays = _dense(rows), result, _dense(weights), _dense(gradient), kept
    core.backward(
        _options(executable, x), arrays, (of_x if by_x else None, of_weights if by_weights else None), lender
    )
    return of_x, of_weights
