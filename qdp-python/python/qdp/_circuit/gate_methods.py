"""A circuit's method for each gate of the table, with Qiskit's names of the arguments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeAlias

from qdp._circuit.expressions import Symbol
from qdp._circuit.measurements import parsed_word
from qdp._circuit.operations import Operation
from qdp._circuit.unitary import checked_unitary
from qdp._errors import InvalidInputError

#: A number, or an expression of the circuit's symbols.
Angle: TypeAlias = Any
#: A qubit's number, or several.
Qubits: TypeAlias = int | Iterable[int]


def listed(qubits: Any) -> tuple[Any, ...]:
    return tuple(qubits) if isinstance(qubits, Iterable) and getattr(qubits, "ndim", None) != 0 else (qubits,)


def _for_each(name: str, angle: Any, count: int) -> Sequence[Angle]:
    if not (isinstance(angle, list | tuple | range) or getattr(angle, "ndim", 0) == 1):
        return [angle] * count
    if len(angle) != count:
        raise InvalidInputError(
            f"{name} is given {len(angle)} angles for {count} gate{'s' * (count != 1)}; give one real "
            "number, or as many angles as there are qubits in the list"
        )
    return [*angle]


class GateMethods:
    """Each returns the circuit. As in Qiskit, lists in place of qubits give a gate for each of their items.
    An array in place of an angle has one for each of those gates."""

    def _operation(
        self,
        name: str,
        angles: Sequence[Angle],
        qubits: Sequence[Any],
        controls: Sequence[Any],
        argument: Any = None,
    ) -> Operation:
        """Checks a gate of the table."""
        raise NotImplementedError

    def _extend(self, added: Sequence[Operation]) -> Self:
        raise NotImplementedError

    def _add(
        self,
        name: str,
        angles: Sequence[Angle],
        qubits: Sequence[Any],
        controls: Sequence[Any] = (),
        argument: Any = None,
    ) -> Self:
        return self._extend([self._operation(name, angles, qubits, controls, argument)])

    def _gate(self, name: str, angles: Sequence[Angle], qubits: Sequence[Any], controls: Any = ()) -> Self:
        """After an error, none of the gates has been added."""
        controls = controls if type(controls) is tuple else listed(controls)
        if {*map(type, qubits)} == {int} and {*map(type, angles)} <= {float, Symbol}:
            return self._add(name, angles, qubits, controls)
        lists = [listed(qubit) for qubit in qubits]
        if len(lengths := {len(each) for each in lists} - {1}) > 1:
            raise InvalidInputError(f"{name} is given lists of qubits of different lengths: {lists}")
        count = min(lengths, default=1)
        columns = [_for_each(name, angle, count) for angle in angles]
        groups = [[each[at % len(each)] for each in lists] for at in range(count)]
        return self._extend(
            [
                self._operation(name, [each[at] for each in columns], own, controls)
                for at, own in enumerate(groups)
            ]
        )

    def h(self, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """The Hadamard gate."""
        return self._gate("h", (), (qubit,), controls)

    def x(self, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """Pauli X."""
        return self._gate("x", (), (qubit,), controls)

    def y(self, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """Pauli Y."""
        return self._gate("y", (), (qubit,), controls)

    def z(self, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """Pauli Z."""
        return self._gate("z", (), (qubit,), controls)

    def s(self, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """diag(1, i)."""
        return self._gate("s", (), (qubit,), controls)

    def sdg(self, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """diag(1, −i)."""
        return self._gate("sdg", (), (qubit,), controls)

    def t(self, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """diag(1, exp(iπ/4))."""
        return self._gate("t", (), (qubit,), controls)

    def tdg(self, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """diag(1, exp(−iπ/4))."""
        return self._gate("tdg", (), (qubit,), controls)

    def sx(self, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """The square root of X."""
        return self._gate("sx", (), (qubit,), controls)

    def sxdg(self, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """The inverse of `sx`."""
        return self._gate("sxdg", (), (qubit,), controls)

    def rx(self, theta: Angle, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """exp(−i theta X / 2)."""
        return self._gate("rx", (theta,), (qubit,), controls)

    def ry(self, theta: Angle, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """exp(−i theta Y / 2)."""
        return self._gate("ry", (theta,), (qubit,), controls)

    def rz(self, phi: Angle, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """exp(−i phi Z / 2)."""
        return self._gate("rz", (phi,), (qubit,), controls)

    def p(self, theta: Angle, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """diag(1, exp(i theta))."""
        return self._gate("p", (theta,), (qubit,), controls)

    def u(self, theta: Angle, phi: Angle, lam: Angle, qubit: Qubits, *, controls: Qubits = ()) -> Self:
        """`p(lam)`, then `ry(theta)`, then `p(phi)`."""
        return self._gate("u", (theta, phi, lam), (qubit,), controls)

    def cx(self, control_qubit: Qubits, target_qubit: Qubits) -> Self:
        """`x` with a control."""
        return self._gate("cx", (), (control_qubit, target_qubit))

    def cy(self, control_qubit: Qubits, target_qubit: Qubits) -> Self:
        """`y` with a control."""
        return self._gate("cy", (), (control_qubit, target_qubit))

    def cz(self, control_qubit: Qubits, target_qubit: Qubits) -> Self:
        """`z` with a control."""
        return self._gate("cz", (), (control_qubit, target_qubit))

    def ch(self, control_qubit: Qubits, target_qubit: Qubits) -> Self:
        """`h` with a control."""
        return self._gate("ch", (), (control_qubit, target_qubit))

    def crx(self, theta: Angle, control_qubit: Qubits, target_qubit: Qubits) -> Self:
        """`rx` with a control."""
        return self._gate("crx", (theta,), (control_qubit, target_qubit))

    def cry(self, theta: Angle, control_qubit: Qubits, target_qubit: Qubits) -> Self:
        """`ry` with a control."""
        return self._gate("cry", (theta,), (control_qubit, target_qubit))

    def crz(self, theta: Angle, control_qubit: Qubits, target_qubit: Qubits) -> Self:
        """`rz` with a control."""
        return self._gate("crz", (theta,), (control_qubit, target_qubit))

    def cp(self, theta: Angle, control_qubit: Qubits, target_qubit: Qubits) -> Self:
        """`p` with a control."""
        return self._gate("cp", (theta,), (control_qubit, target_qubit))

    def ccx(self, control_qubit1: Qubits, control_qubit2: Qubits, target_qubit: Qubits) -> Self:
        """`x` with two controls."""
        return self._gate("ccx", (), (control_qubit1, control_qubit2, target_qubit))

    def mcx(self, control_qubits: Qubits, target_qubit: Qubits) -> Self:
        """`x` with a list of controls."""
        return self._gate("mcx", (), (*listed(control_qubits), target_qubit))

    def swap(self, qubit1: Qubits, qubit2: Qubits) -> Self:
        """Exchanges two qubits."""
        return self._gate("swap", (), (qubit1, qubit2))

    def cswap(self, control_qubit: Qubits, target_qubit1: Qubits, target_qubit2: Qubits) -> Self:
        """`swap` with a control."""
        return self._gate("cswap", (), (control_qubit, target_qubit1, target_qubit2))

    def rxx(self, theta: Angle, qubit1: Qubits, qubit2: Qubits) -> Self:
        """exp(−i theta X₁ X₂ / 2)."""
        return self._gate("rxx", (theta,), (qubit1, qubit2))

    def ryy(self, theta: Angle, qubit1: Qubits, qubit2: Qubits) -> Self:
        """exp(−i theta Y₁ Y₂ / 2)."""
        return self._gate("ryy", (theta,), (qubit1, qubit2))

    def rzz(self, theta: Angle, qubit1: Qubits, qubit2: Qubits) -> Self:
        """exp(−i theta Z₁ Z₂ / 2)."""
        return self._gate("rzz", (theta,), (qubit1, qubit2))

    def rzx(self, theta: Angle, qubit1: Qubits, qubit2: Qubits) -> Self:
        """exp(−i theta Z₁ X₂ / 2)."""
        return self._gate("rzx", (theta,), (qubit1, qubit2))

    def pauli_rotation(self, angle: Angle, word: str) -> Self:
        """exp(−i angle P / 2), for a Pauli word P such as "X0 Z2"."""
        factors = dict(parsed_word(word))
        return self._add("pauli_rotation", (angle,), tuple(factors), (), "".join(factors.values()))

    def unitary(self, matrix: Any, qubits: Qubits, *, controls: Qubits = ()) -> Self:
        """A constant matrix on up to 4 qubits. The first of them is the least or most significant bit of the
        matrix's indices, as the circuit's `bit_order` says."""
        qubits = listed(qubits)
        return self._add("unitary", (), qubits, listed(controls), checked_unitary(matrix, len(qubits)))

    def global_phase(self, angle: Angle) -> Self:
        """Multiplies the state by exp(i angle)."""
        return self._add("global_phase", (angle,), ())
