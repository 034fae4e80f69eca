"""What stands for a row's state in a kernel: its amplitudes, a point for each qubit of a product state, or a
tensor for each qubit of a matrix product state.

The fidelity of amplitudes is the squared magnitude of their inner product. That of points r and s is the
product over the qubits of max(0, 1 − |r − s|² / 4), since a point is a Bloch vector. A mixed state stands as
its Pauli coefficients, scaled so that their plain inner product is the trace of the two states' product.
"""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Callable
from typing import Any, TypeAlias, assert_never

import numpy as np

from qdp._circuit.measurements import EVERY_WORD, Readout, Sites, StandIn
from qdp._circuit.program import Program
from qdp._circuit.steps import Normalise, OneHot, Zero
from qdp._errors import InvalidInputError, UnsupportedTypeError, renumbering
from qdp._inputs.tensors import is_torch, on_host
from qdp._run.executable import executable_for, outline_for
from qdp.readouts import BlochVectors

#: From rows, a program and a qubit count to the states, or to their read-out.
Simulate: TypeAlias = Callable[[Any, Program, int | None, Readout | None], Any]

_BLOCH = BlochVectors()
_ZERO_PADDED = Program("amplitude", Normalise(pad=0))
#: An index has three digits, each of which is exact in float32.
_DIGIT_BITS = 22


def qubit_count(program: Program, width: int, stated: int | None) -> int:
    """Where no whole state is made, there may be more qubits than a state can have."""
    if program.is_entangled or isinstance(program.start, Normalise):
        return program.fit_qubits(width, stated)
    return program.fit_qubits(width, stated or (64 if program.takes_indices else width))


class Features:
    """Makes them from rows of one width, as a NumPy array or a tensor with a row for each."""

    def __init__(
        self, program: Program, width: int, stated: int | None, are_rows_real: bool, has_core: bool
    ) -> None:
        program = program if program.has_gates else program.fitted(width, stated)
        self.are_mixed = program.is_noisy
        #: That of the matrix product states, where they are used.
        self.bond: int | None = None
        executable = None
        if self.are_mixed:
            executable = executable_for(program, EVERY_WORD, width, stated)
        elif program.is_entangled:
            executable = outline_for(program, width, stated)
            self.bond = executable.bond if has_core and not executable.is_product else None
        self._width, self._qubits = (
            width,
            executable.qubits if executable else qubit_count(program, width, stated),
        )
        self._program, start = program, program.start
        self._make: Callable[[Simulate, Any], Any]
        # Two real amplitudes would be less than the GPU loads at once.
        self._is_real = are_rows_real and self._qubits > 1
        match start:
            case _ if self.are_mixed:
                self._make, self.are_points, self._is_real, count = self._whole, False, True, 4**self._qubits
            case _ if self.bond:
                self._make, self.are_points, self._is_real = self._whole, False, False
                count = 2 * self.bond**2 * self._qubits
            case _ if executable:
                self._is_real &= executable.is_real
                self._make, self.are_points = self._whole, executable.is_product
                count = 3 * self._qubits if self.are_points else 1 << self._qubits
            case Zero() | OneHot(bits=True):
                if program.features is not None:  # That has been checked, and a qubit's row has one value.
                    self._program = dataclasses.replace(program, features=None)
                self._make, self.are_points, count = self._each_qubit, True, 3 * width
            case OneHot():
                self._make, self.are_points, count = self._digits, True, 3
            case Normalise():
                self._is_real &= width > 2
                self._make, self.are_points, count = self._normalised, False, width + 4
            case _:
                assert_never(start)
        #: Whether no amplitude is above one.
        self.are_bounded = not (isinstance(start, Normalise) and start.tolerance == math.inf)
        #: About how many reals a row has, and how many at most while it is being made.
        self.reals = count * (1 if self.are_points or self._is_real else 2)
        self.working_reals = count * (
            2 + self._is_real + 4 * bool(self.bond) if self._make == self._whole else 10
        )

    def of(self, simulate: Simulate, rows: Any, first: int) -> Any:
        """The rows are numbered from `first` in errors."""
        if not first:
            return self._make(simulate, rows)
        with renumbering(first.__add__):
            return self._make(simulate, rows)

    def _amplitudes(self, states: Any) -> Any:
        if not self._is_real:
            return states
        return states.real.contiguous() if is_torch(type(states)) else np.ascontiguousarray(states.real)

    def _whole(self, simulate: Simulate, rows: Any) -> Any:
        if self.are_mixed:
            return simulate(rows, self._program, self._qubits, EVERY_WORD) * 0.5 ** (self._qubits / 2)
        if self.bond:
            return simulate(rows, self._program, self._qubits, StandIn(Sites(self.bond)))
        if self.are_points:
            return simulate(rows, self._program, self._qubits, _BLOCH).reshape(len(rows), -1)
        return self._amplitudes(simulate(rows, self._program, self._qubits, None))

    def _each_qubit(self, simulate: Simulate, rows: Any) -> Any:
        with renumbering(lambda value: value // self._width):
            return simulate(rows.reshape(-1, 1), self._program, 1, _BLOCH).reshape(len(rows), -1)

    def _normalised(self, simulate: Simulate, rows: Any) -> Any:
        """Zeros add nothing to an inner product, and other padding acts as one more feature."""
        pad, padding = getattr(self._program.start, "pad", None), (1 << self._qubits) - self._width
        if pad and padding:
            size = abs(pad) * math.sqrt(padding)
            if is_torch(type(rows)) and rows.requires_grad:
                rows = sys.modules["torch"].nn.functional.pad(rows, (0, 1), value=size)
            else:
                rows = np.column_stack([on_host(rows), np.full(len(rows), size)])
        states = simulate(rows, self._program if pad is None else _ZERO_PADDED, None, None)
        kept = -(-rows.shape[1] // 4) * 4
        return self._amplitudes(states if kept >= states.shape[1] else states[:, :kept])

    def _digits(self, _: Simulate, rows: Any) -> Any:
        """One point, which is at least 2 away from that of any other index."""
        indices = on_host(rows)[:, 0]
        if indices.dtype.kind == "c":
            raise UnsupportedTypeError("basis takes real values; only amplitude encoding takes complex ones")
        limit = 1 << min(self._qubits, 64)
        for row, index in enumerate(indices.tolist()):
            if not (0 <= index < limit and index == int(index)):
                raise InvalidInputError(
                    f"row {row}: the index must be a whole number from 0 to {limit - 1}", row
                )
        shifts = np.arange(3, dtype=np.uint64) * np.uint64(_DIGIT_BITS)
        return 2.0 * ((indices.astype(np.uint64)[:, None] >> shifts) % np.uint64(1 << _DIGIT_BITS))
