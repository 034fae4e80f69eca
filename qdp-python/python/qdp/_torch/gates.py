"""A program's operations and measurement in plain, differentiable PyTorch: gate by gate, in double wherever
the device has it."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from qdp._circuit.expressions import evaluated
from qdp._circuit.measurements import Marginal, Matrix, Measurement, Sums
from qdp._circuit.operations import Operation
from qdp._circuit.program import Program

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "index": lambda x, most: torch.where((x >= 0) & (x <= most) & (x == x.round()), x, math.nan),
    "bit": lambda x, place: (x / 2**place).floor() % 2,
}


def angles_of(program: Program, x: Tensor, weights: Tensor | None) -> list[Tensor]:
    """The value of each entry, for each row or for all."""
    constants: dict[int, float] = {}

    def leaf(name: str, value: float) -> Tensor:
        if name == "constant":
            constants[id(made := x.real.new_full((), value))] = value
            return made
        source = x if name == "feature" else weights
        assert source is not None
        return source[..., int(value)]

    def power(base: Tensor, exponent: Tensor) -> Tensor:
        """With a tensor for an exponent, some second derivatives at zero are NaN."""
        return base ** constants.get(id(exponent), exponent)

    functions = _FUNCTIONS | {"power": power}
    return evaluated(program.entries, leaf, lambda name: functions.get(name) or getattr(torch, name))


def are_finite(program: Program, angles: list[Tensor], start: Tensor) -> Tensor:
    """For each row. An angle of the start that is not has left its mark on the states."""
    places = {place for each in program.operations for place in each.angles}
    return functools.reduce(
        torch.logical_and, (angles[place].isfinite() for place in places), start.detach().isfinite().all(1)
    )


class _Indices:
    """Those of a state's amplitudes."""

    def __init__(self, program: Program, state: Tensor) -> None:
        self.all = torch.arange(state.shape[1], device=state.device)
        self._order = -1 if program.is_big_endian else 1
        #: For each qubit.
        self.bits = range(state.shape[1].bit_length() - 1)[:: self._order]

    def mask(self, qubits: Iterable[int]) -> int:
        return sum(1 << self.bits[qubit] for qubit in qubits)

    def by_values(self, qubits: Sequence[int], order: int = 0) -> Tensor:
        """With a row for each value of these qubits. With an `order` of one, the first is the lowest bit."""
        own = [self.bits[qubit] for qubit in qubits[:: order or self._order]]
        every = [*(bit for bit in sorted(self.bits) if bit not in own), *own]
        moved = torch.stack([(self.all >> place & 1) << bit for place, bit in enumerate(every)])
        return moved.sum(0).view(1 << len(own), -1)

    def times_word(self, word: Iterable[tuple[int, str]], state: Tensor) -> Tensor:
        letters = dict(word)
        source = self.all ^ self.mask(qubit for qubit in letters if letters[qubit] != "Z")
        signs = (source >> self.bits[qubit] & 1 for qubit in letters if letters[qubit] != "X")
        factor: Tensor = (1 - sum(signs, torch.zeros_like(source)) % 2 * 2) * state[:, source]
        return factor * (1, 1j, -1, -1j)[[*letters.values()].count("Y") % 4]


def _turn(angle: Tensor) -> Tensor:
    return torch.complex(angle.cos(), angle.sin())


def _entries(gate: Operation, angles: list[Tensor]) -> Sequence[Any]:
    """Of the matrix of a gate on one qubit, row by row."""
    if (matrix := gate.matrix) is not None:
        entries: list[complex] = matrix.ravel().tolist()
        return entries
    if gate.name == "p":
        return 1, 0, 0, _turn(angles[0])
    cos, sin = (angles[0] / 2).cos(), (angles[0] / 2).sin()
    if gate.name == "u":
        phi, lam = _turn(angles[1]), _turn(angles[2])
        return cos, -lam * sin, phi * sin, phi * lam * cos
    if gate.word == "Z":
        return torch.complex(cos, -sin), 0, 0, torch.complex(cos, sin)
    return (cos, -sin, sin, cos) if gate.word == "Y" else (cos, -1j * sin, -1j * sin, cos)


def _times(matrix: Tensor, source: Tensor, state: Tensor) -> Tensor:
    return (matrix @ state[:, source]).flatten(1)[:, source.flatten().argsort()]


def _without_controls(gate: Operation, angles: list[Tensor], state: Tensor, indices: _Indices) -> Tensor:
    if gate.name == "unitary" and angles:
        parts = torch.cat(torch.broadcast_tensors(*angles), 1).unflatten(1, (1 << len(gate.qubits), -1))
        return _times(torch.complex(parts[..., ::2], parts[..., 1::2]), indices.by_values(gate.qubits), state)
    if len(gate.qubits) == 1:
        zero, one = state.reshape(len(state), -1, 2, indices.mask(gate.qubits)).unbind(2)
        if gate.name == "x":
            return torch.stack([one, zero], 2).flatten(1)
        a, b, c, d = _entries(gate, [angle[..., None] for angle in angles])
        return torch.stack([a * zero + b * one, c * zero + d * one], 2).flatten(1)
    if gate.word is not None:
        other = indices.times_word(zip(gate.qubits, gate.word, strict=True), state)
        turned: Tensor = (angles[0] / 2).cos() * state - 1j * (angles[0] / 2).sin() * other
        return turned
    if (matrix := gate.matrix) is None:
        return _turn(angles[0]) * state
    return _times(state.new_tensor(matrix.tolist()), indices.by_values(gate.qubits), state)


def applied(program: Program, angles: list[Tensor], state: Tensor) -> Tensor:
    indices = _Indices(program, state)
    for gate in map(Operation.as_base, program.operations):
        changed = _without_controls(gate, [angles[at].reshape(-1, 1) for at in gate.angles], state, indices)
        controls = indices.mask(gate.controls)
        state = torch.where(indices.all & controls == controls, changed, state) if controls else changed
    return state


def _overlap(state: Tensor, image: Tensor, indices: _Indices, matrix: Matrix | None = None) -> Tensor:
    """The real part of ⟨state|matrix|image⟩."""
    if matrix is None:
        return (state.conj() * image).real.sum(1)
    source, elements = indices.by_values(matrix.qubits, 1), matrix.decoded()
    lines, columns = (source[source.new_tensor(elements[name].astype(int))] for name in ("line", "column"))
    values = state.new_tensor(elements["value"].copy())[:, None]
    left = state[:, lines].conj() * values
    if matrix.is_projector:
        return (left.sum(1) * (image[:, lines] * values.conj()).sum(1)).real.sum(1)
    return (left * image[:, columns]).real.sum((1, 2))


def measured(program: Program, measurement: Measurement, state: Tensor) -> Tensor:
    """Flat for each row."""
    indices = _Indices(program, state)
    if isinstance(measurement, Sums):
        value = functools.cache(
            lambda word, *own: _overlap(state, indices.times_word(word, state), indices, *own)
        )
        columns = [
            torch.stack([factor * value(word, *own) for word, factor, *own in each]).sum(0)
            for each in measurement.observables
        ]
        return torch.stack(columns, 1)
    assert isinstance(measurement, Marginal)
    lines = state[:, indices.by_values(measurement.qubits)]
    return (lines @ lines.mH).flatten(1) if measurement.is_matrix else (lines * lines.conj()).real.sum(2)
