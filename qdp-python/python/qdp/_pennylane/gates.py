"""PennyLane's operations as our gates. Their parameters may be symbols."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qdp._arguments import optional_module
from qdp._circuit.builder import Builder
from qdp._circuit.expressions import Imaginary, Symbol
from qdp._circuit.unitary import MAX_UNITARY_QUBITS
from qdp._errors import InvalidInputError
from qdp._pennylane.channels import add_channel

qml = optional_module("pennylane", "pennylane")
# PennyLane then computes with a symbol as with a NumPy scalar.
autoray = optional_module("autoray", "pennylane")
for _kind in (Symbol, Imaginary):
    autoray.register_backend(_kind, "numpy")

_GATES = {
    **{
        qml.Hadamard: "h",
        qml.PauliX: "x",
        qml.PauliY: "y",
        qml.PauliZ: "z",
        qml.S: "s",
        qml.T: "t",
        qml.SX: "sx",
    },
    **{
        qml.RX: "rx",
        qml.RY: "ry",
        qml.RZ: "rz",
        qml.PhaseShift: "p",
        qml.U1: "p",
        qml.U3: "u",
        qml.SWAP: "swap",
    },
    **{qml.IsingXX: "rxx", qml.IsingYY: "ryy", qml.IsingZZ: "rzz"},
}
_IGNORED = (qml.Identity, qml.Barrier, qml.Snapshot, qml.WireCut)


def has_no_symbols(operation: Any) -> bool:
    return not any(
        isinstance(value, Symbol | Imaginary) or getattr(value, "dtype", None) == np.object_
        for value in operation.data
    )


def add_evolution(circuit: Builder, generator: Any, angle: Any, controls: Sequence[Any]) -> None:
    """exp(i angle generator), exactly: by its words where they commute, and else in the basis of its
    eigenvectors."""
    wires, sentence, basis = list(generator.wires), generator.pauli_rep, None
    if sentence is None or not all(a.commutes_with(b) for a, b in itertools.combinations(sentence, 2)):
        if len(wires) > MAX_UNITARY_QUBITS:
            raise InvalidInputError(
                f"the terms of {generator!r:.80} do not commute; write its evolution as a product formula"
            )
        values, basis = np.linalg.eigh(qml.matrix(generator, wire_order=wires))
        sentence = qml.pauli_decompose(np.diag(values), wire_order=wires, pauli=True)
        circuit.unitary(basis.conj().T, wires)
    for word, coefficient in sentence.items():
        circuit._add(
            "pauli_rotation", [-2 * coefficient * angle], list(word), controls, "".join(word.values())
        )
    if basis is not None:
        circuit.unitary(basis, wires)


def _add_excitation(
    circuit: Builder, angle: Any, wires: Sequence[Any], between: Sequence[Any], controls: Sequence[Any]
) -> None:
    """A rotation from |01⟩ to |10⟩, or from |0011⟩ to |1100⟩, whose sign each one `between` changes. The
    CNOTs around it cost nothing."""
    first, *others = wires
    pairs = (
        [(first, others[0])]
        if len(wires) == 2
        else [(wires[2], wires[1]), (first, wires[3]), (first, wires[2])]
    )
    pairs += [(wire, first) for wire in between]
    for pair in pairs:
        circuit._add("cx", (), pair)
    circuit._add("ry", [angle], [first], [*controls, *others])
    for pair in reversed(pairs):
        circuit._add("cx", (), pair)


def add_wrapped(
    circuit: Builder, operation: Any, controls: Sequence[Any], add_base: Callable[[Sequence[Any]], object]
) -> None:
    """For a controlled operation or an adjoint. `add_base` is given all controls."""
    if isinstance(operation, qml.ops.Adjoint):
        with circuit._inverting():
            add_base(controls)
        return
    if isinstance(operation.base, qml.operation.Channel):
        raise InvalidInputError(
            f"the channel {operation.base.name} can depend on a measurement, but not on a qubit"
        )
    wires = operation.control_wires
    zeros = [wire for wire, value in zip(wires, operation.control_values, strict=True) if not value]
    circuit.x(zeros)
    add_base([*controls, *wires])
    circuit.x(zeros)


def add_operation(circuit: Builder, operation: Any, controls: Sequence[Any] = ()) -> None:
    wires = list(operation.wires)
    # A function that is written for batches is given one row.
    angles = [each.item() if getattr(each, "shape", None) == (1,) else each for each in operation.data]
    if type(operation) in _GATES:
        circuit._add(_GATES[type(operation)], angles, wires, controls)
    elif isinstance(operation, qml.operation.Channel):
        add_channel(circuit, operation, angles, controls)
    elif isinstance(operation, qml.GlobalPhase):
        circuit._add("global_phase", [-angles[0]], (), controls)
    elif isinstance(operation, qml.MultiRZ | qml.PauliRot):
        letters = operation.hyperparameters.get("pauli_word", "Z" * len(wires))
        word = {wire: letter for wire, letter in zip(wires, letters, strict=True) if letter != "I"}
        circuit._add("pauli_rotation", angles, list(word), controls, "".join(word.values()))
    elif isinstance(operation, qml.ops.Controlled | qml.ops.Adjoint):
        add_wrapped(circuit, operation, controls, lambda own: add_operation(circuit, operation.base, own))
    elif type(operation) in (qml.SingleExcitation, qml.DoubleExcitation):
        _add_excitation(circuit, angles[0], wires, (), controls)
    elif type(operation) is qml.FermionicSingleExcitation:
        _add_excitation(circuit, -angles[0], [wires[0], wires[-1]], wires[1:-1], controls)
    elif type(operation) is qml.FermionicDoubleExcitation:
        (a, *inner, b), (c, *outer, d) = (operation.hyperparameters[name] for name in ("wires1", "wires2"))
        _add_excitation(circuit, angles[0], [a, b, c, d], [*inner, *outer], controls)
    elif isinstance(operation, _IGNORED):
        return
    elif 0 < len(wires) <= MAX_UNITARY_QUBITS and operation.has_matrix and has_no_symbols(operation):
        circuit.unitary(operation.matrix(), wires, controls=controls)
    elif isinstance(operation, qml.ops.Exp):
        add_evolution(circuit, operation.base, -1j * operation.coeff, controls)
    elif isinstance(operation, qml.ops.Pow) and operation.z != round(operation.z):
        raise InvalidInputError(
            f"the operation {operation.name} is a root, whose branch depends on the values; scale its angle "
            "instead"
        )
    elif operation.has_decomposition:
        with qml.QueuingManager.stop_recording():
            parts = operation.decomposition()
        for part in parts:
            add_operation(circuit, part, controls)
    elif operation.has_generator and len(operation.data) == 1:
        add_evolution(circuit, operation.generator(), angles[0], controls)
    else:
        raise InvalidInputError(
            f"the operation {operation.name} is no unitary gate that PennyLane can decompose"
        )
