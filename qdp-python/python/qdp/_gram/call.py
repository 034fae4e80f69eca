"""`qdp.fidelity_kernel`: from its arguments to the matrix."""

from __future__ import annotations

import os
import sys
from typing import Any

from qdp import _methods
from qdp._arguments import PRECISIONS, choice, integer_in_range
from qdp._circuit.program import Program
from qdp._engine import QdpEngine, checked_selection
from qdp._errors import DeviceError, InvalidInputError
from qdp._gram import matrix, results
from qdp._gram.device import Device, default_engine
from qdp._gram.shots import sample_matrix
from qdp._gram.sides import aligned, features_for, opened, rows_of
from qdp._inputs import sources
from qdp._inputs.selection import Columns
from qdp._inputs.tensors import is_dense, is_sparse, is_torch, on_host, refuse_freed
from qdp._inputs.weights import host_weights
from qdp.encodings import EncodingMethod


def _is_trained(value: Any) -> bool:
    if value is None or not is_torch(type(value)):
        return False
    torch = sys.modules["torch"]
    if torch.autograd.forward_ad.unpack_dual(value).tangent is not None:
        raise NotImplementedError("fidelity_kernel has no forward-mode derivatives; use backward()")
    return bool(value.requires_grad and torch.is_grad_enabled())


def _detached(value: Any) -> Any:
    return value.detach() if is_torch(type(value)) and value.requires_grad else value


def _bound(program: Program, weights: Any) -> Program:
    if weights is None:
        return program
    values = host_weights(_detached(weights))
    if values.shape != (program.weights,):
        raise InvalidInputError(
            f"{program.name} has {program.weights} weights, which all rows of a kernel share, so weights "
            f"must have the shape ({program.weights},), not {values.shape}"
        )
    return program.bind(values) if program.weights else program


def _engine_for(engine: QdpEngine | None, precision: str | None, out: Any, first: Any) -> QdpEngine:
    precision = None if precision is None else choice("precision", precision, PRECISIONS)
    of_out = None if out is None else PRECISIONS.get(results.dtype_of(out))
    if engine is None:
        placed = out if is_torch(type(out)) else first
        return default_engine(
            precision or of_out or "float32", (is_torch(type(placed)) and placed.device.index) or 0
        )
    if precision not in (None, engine.precision):
        raise InvalidInputError(
            f"precision is {precision}, but the engine's is {engine.precision}; leave one out"
        )
    return engine


def _as_tensor(data: Any, side: sources.Source, device: Any) -> Any:
    """2-D rows that autograd can keep."""
    if is_sparse(data):
        return data.to_dense().reshape(len(side), -1)
    if is_dense(data):
        refuse_freed(data)
        return data.reshape(len(side), -1)
    return sys.modules["torch"].tensor(on_host(rows_of(side, range(len(side)))), device=device)


def fidelity_kernel(
    x: Any,
    y: Any = None,
    encoding_method: EncodingMethod = "amplitude",
    *,
    num_qubits: int | None = None,
    engine: QdpEngine | None = None,
    progress: bool = False,
    columns: Columns = None,
    null_handling: str = "reject",
    precision: str | None = None,
    weights: Any = None,
    shots: int | None = None,
    seed: int | None = None,
    out: Any = None,
) -> Any:
    """The matrix |⟨ψ(x_i)|ψ(y_j)⟩|²: a tensor if `x` is one or a gradient is needed, and else a NumPy array.

    `x` and `y` are anything that `encode_batch` takes. Without `y` the matrix is that of `x` with itself:
    exactly symmetric, with a unit diagonal. With noise an entry is the trace of the product of two density
    matrices, so the diagonal has their purities. The states need not fit in memory together. Columns of the
    same names are matched by name. Flat data is one sample where a batch of single values would mean nothing.
    Gradients flow to those of `x`, `y` and `weights` that are torch tensors.

    Args:
        columns: As in `encode`, for both sides.
        precision: By default that of `engine` or of `out`, and else "float32".
        weights: A circuit's, of shape `(num_weights,)`.
        shots: Makes each entry a binomial estimate from so many draws.
        seed: Of the draws.
        out: A row-major host array, memory map or tensor, which is filled and returned.
    """
    if y is not None and _methods.is_method(y) and not (isinstance(y, str) and os.path.exists(y)):
        raise InvalidInputError(
            f"the second argument is y; write fidelity_kernel(x, encoding_method={y!r:.60})"
        )
    inputs, selection = [x] if y is None else [x, y], checked_selection(columns, null_handling)
    shots = None if shots is None else integer_in_range("shots", shots, 1)
    seed = None if seed is None else integer_in_range("seed", seed, 0, 2**64 - 1)
    trained = [value for value in (x, y, weights) if _is_trained(value)]
    if trained and (shots is not None or out is not None):
        raise InvalidInputError(
            f"a kernel with {'out' if shots is None else 'shots'} has no gradient; leave that out, or detach "
            "the tensors"
        )
    first = trained[0] if trained and not is_torch(type(x)) else x
    device = Device(_engine_for(engine, precision, out, first))
    program = _bound(_methods.program_of(encoding_method), weights)
    sides = aligned(
        [opened(_detached(data), selection, device.engine._threads) for data in inputs], program, num_qubits
    )
    features = features_for(sides, program, num_qubits, device.has_core)
    shape, place = (len(sides[0]), len(sides[1] or sides[0])), first.device if is_torch(type(first)) else None
    if device.name is None and is_torch(type(out)) and not out.is_cpu:
        raise DeviceError(
            f"out is on {out.device}, but this engine works on the CPU; give it an array on the host"
        )

    def forward() -> Any:
        is_small = shape[0] * shape[1] * device.itemsize <= results.WHOLE_BYTES
        is_made_on_gpu = out is None and is_small and device.is_gpu
        if out is None:
            result = results.allocated(
                shape, device.engine.precision, device.name if is_made_on_gpu else place
            )
        else:
            result = results.checked(out, shape, device.engine.precision, inputs)
        matrix.fill(result, sides, features, device, progress)
        if is_made_on_gpu:
            result = result.cpu().numpy() if place is None else result.to(place)
        if shots is not None:
            sample_matrix(result, y is None, shots, seed)
        return result if out is None else out

    if not trained:
        return forward()
    from qdp._gram import gradient
    from qdp._torch.calls import refuse_gradient

    rows = [
        None if side is None else _as_tensor(data, side, place)
        for data, side in zip((x, y), sides, strict=True)
    ]
    for own in rows if _methods.is_discrete(program) or program.data_map else ():
        if own is not None:
            refuse_gradient(_methods.is_discrete(program), own)
    shared = weights if _is_trained(weights) and program.bound is not None else None
    return gradient.Kernel.apply(*rows, shared, gradient.Pass(forward, features, device))
