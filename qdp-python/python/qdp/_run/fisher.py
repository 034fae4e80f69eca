"""The quantum Fisher information by a circuit's weights."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from qdp import _backend, _methods
from qdp._arguments import choice
from qdp._circuit.data_maps import host_angles
from qdp._circuit.program import Program
from qdp._errors import InvalidInputError, renumbering
from qdp._inputs import sequences
from qdp._inputs.tensors import is_torch, on_host
from qdp._run import arrays
from qdp._run.derivatives import Point, Rules
from qdp._run.executable import executable_for

#: So many amplitudes of derivatives are held at a time, twice over, unless one state has more.
_AMPLITUDES = 1 << 24

#: The states of rows with their weights, and their derivative along a direction of the weights.
_Passes = tuple[Callable[[Any, Any], Any], Callable[..., Any]]


def _in_numpy(program: Program, x: Any, weights: Any) -> tuple[Any, Any, _Passes]:
    x, weights = np.atleast_2d(x), np.asarray(weights)
    executable = executable_for(program, None, x.shape[1], None)
    executable.check_values(np.iscomplexobj(x), np.iscomplexobj(weights))
    executable.check_weights(weights.shape, len(x))
    real = np.result_type(x.real, weights, np.float32)
    x = x.astype(np.result_type(x, real))
    if executable.has_data_map:
        x, executable = (
            np.hstack([x, host_angles(executable.program, x.astype(float))]),
            executable.without_data_map,
        )
    rules = Rules(
        np,
        lambda rows, own, each: arrays.forward(each, rows, own, "auto", False),
        NotImplemented,
        np.concatenate,
        np.asarray,
    )
    return (
        x,
        weights.astype(x.real.dtype),
        (
            lambda rows, own: arrays.forward(executable, rows, own, "auto", True),
            lambda rows, own, along: rules.tangent(executable, Point(rows, own), Point(None, along)),
        ),
    )


def _in_torch(program: Program, x: Any, weights: Any) -> tuple[Any, Any, _Passes]:
    from qdp._torch import calls, operators

    x, weights, executable = calls.prepared(x, calls.as_weights(weights, x), None, program, None)

    def tangent(rows: Any, own: Any, along: Any) -> Any:
        if calls.is_native(rows) and not executable.has_data_map:
            return operators.RULES.tangent(executable, Point(rows, own), Point(None, along))
        return sys.modules["torch"].func.jvp(
            lambda at: calls.call(rows, at, None, program, None, False), (own,), (along,)
        )[1]

    return x, weights, (lambda rows, own: calls.call(rows, own, None, program, None, True), tangent)


def _of_rows(xp: Any, passes: _Passes, x: Any, weights: Any, step: int) -> Any:
    """A matrix for each row. Its blocks have up to `step` weights on each side."""
    states, (rows, count) = passes[0](x, weights)[:, None], weights.shape
    places = xp.arange(count, device=weights.device)

    def slopes(first: int) -> Any:
        """Without their parts along the states."""
        along = xp.zeros_like(weights)[:, None] + (places[first : first + step, None] == places)
        size = along.shape[1]
        repeated = (xp.tile(each, (1, size)).reshape(rows * size, each.shape[1]) for each in (x, weights))
        own = passes[1](*repeated, along.reshape(-1, count)).reshape(rows, size, -1)
        return (own - (own @ states.conj().mT) * states).view(weights.dtype)

    starts, blocks = range(0, count, step), {}
    for line in starts:
        left = slopes(line)
        for column in starts[line // step :]:
            block = 4 * (left @ (left if column == line else slopes(column)).mT)
            blocks[line, column], blocks[column, line] = block, block.mT
    return xp.concatenate(
        [xp.concatenate([blocks[line, column] for column in starts], 2) for line in starts], 1
    )


def quantum_fisher(x: Any, circuit: Any, weights: Any, *, reduction: str = "mean") -> Any:
    """The quantum Fisher information of a circuit's states by its weights: 4 Re(⟨∂ᵢψ|∂ⱼψ⟩ − ⟨∂ᵢψ|ψ⟩⟨ψ|∂ⱼψ⟩).

    That is four times the metric of the natural gradient. The result is a tensor if `x` is one, and else a
    NumPy array.

    Args:
        x: One row of features, or a 2-D batch. A circuit without features takes `[]`.
        weights: Of shape `(num_weights,)` or `(rows, num_weights)`.
        reduction: "mean" gives the mean over the rows, of shape `(num_weights, num_weights)`, and "none" a
            matrix for each row.
    """
    is_mean, program = (
        choice("reduction", reduction, {"mean": True, "none": False}),
        _methods.program_of(circuit),
    )
    if program.is_noisy:
        raise InvalidInputError(f"{program.name} has noise, and quantum_fisher takes only pure states")
    if not program.weights:
        raise InvalidInputError(
            f"{program.name} has no weights without values, so it has no Fisher information"
        )
    if not is_torch(type(x)):
        x, weights = (
            each if np.size(each) == 0 else sequences.to_array(on_host(each), False, False)
            for each in (x, weights)
        )
        if _backend.wants_pytorch():
            tensors = map(importlib.import_module("torch").tensor, (x, weights))
            return quantum_fisher(next(tensors), circuit, next(tensors), reduction=reduction).numpy()
    xp = sys.modules["torch"] if is_torch(type(x)) else np
    x, weights, passes = (_in_numpy if xp is np else _in_torch)(program, x, weights)
    room, count = max(_AMPLITUDES >> (program.qubits or 0), 1), program.weights
    step, weights = max(room // count, 1), xp.broadcast_to(weights, (len(x), count))

    def part(first: int) -> Any:
        with renumbering(first.__add__):
            return _of_rows(xp, passes, x[first : first + step], weights[first : first + step], room)

    parts = map(part, range(0, len(x), step))
    return sum(each.sum(0) for each in parts) / len(x) if is_mean else xp.concatenate([*parts])
