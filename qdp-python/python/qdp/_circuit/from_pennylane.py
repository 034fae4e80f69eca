"""PennyLane's quantum functions as our circuits. A function is called with symbols, and its operations are
kept."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from qdp._arguments import integer_in_range, optional_module
from qdp._circuit.builder import Builder
from qdp._circuit.pennylane_start import Probe, leading_start, probe_sets
from qdp._circuit.unitary import MAX_UNITARY_QUBITS
from qdp._errors import InvalidInputError, QdpError, UnsupportedTypeError
from qdp._program.expressions import Imaginary, Symbol

qml = optional_module("pennylane", "pennylane")
# PennyLane then computes with a symbol as with a NumPy scalar.
for _kind in (Symbol, Imaginary):
    optional_module("autoray", "pennylane").register_backend(_kind, "numpy")

B = TypeVar("B", bound=Builder)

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
_PREPARATIONS = (qml.StatePrep, qml.BasisState)


def _is_constant(operation: Any) -> bool:
    return not any(
        isinstance(value, Symbol | Imaginary | Probe) or getattr(value, "dtype", None) == np.object_
        for value in operation.data
    )


def _add_evolution(circuit: Builder, generator: Any, angle: Any, controls: Sequence[Any]) -> None:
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
            "pauli_rotation", [-2 * coefficient * angle], [list(word)], controls, "".join(word.values())
        )
    if basis is not None:
        circuit.unitary(basis, wires)


def _parts(operation: Any) -> list[Any]:
    with qml.QueuingManager.stop_recording():
        # Their own adjoints take remainders of their angles.
        if isinstance(operation, qml.ops.Adjoint) and isinstance(operation.base, qml.U2 | qml.U3):
            return [qml.adjoint(part) for part in operation.base.decomposition()[::-1]]
        return list(operation.decomposition())


def add_operation(circuit: Builder, operation: Any, controls: Sequence[Any] = ()) -> None:
    wires = list(operation.wires)
    # A function that is written for batches is given one row.
    angles = [each.item() if getattr(each, "shape", None) == (1,) else each for each in operation.data]
    if type(operation) in _GATES:
        circuit._add(_GATES[type(operation)], angles, [wires], controls)
    elif isinstance(operation, qml.GlobalPhase):
        circuit._add("global_phase", [-angles[0]], [()], controls)
    elif isinstance(operation, qml.MultiRZ | qml.PauliRot):
        letters = operation.hyperparameters.get("pauli_word", "Z" * len(wires))
        word = {wire: letter for wire, letter in zip(wires, letters, strict=True) if letter != "I"}
        circuit._add("pauli_rotation", angles, [list(word)], controls, "".join(word.values()))
    elif isinstance(operation, qml.ops.Controlled):
        zeros = [
            wire
            for wire, value in zip(operation.control_wires, operation.control_values, strict=True)
            if not value
        ]
        circuit.x(zeros)
        add_operation(circuit, operation.base, [*controls, *operation.control_wires])
        circuit.x(zeros)
    elif isinstance(operation, _IGNORED):
        return
    elif 0 < len(wires) <= MAX_UNITARY_QUBITS and operation.has_matrix and _is_constant(operation):
        circuit.unitary(operation.matrix(), wires, controls=controls)
    elif isinstance(operation, qml.ops.Exp):
        _add_evolution(circuit, operation.base, -1j * operation.coeff, controls)
    elif operation.has_decomposition:
        for part in _parts(operation):
            add_operation(circuit, part, controls)
    elif operation.has_generator and len(operation.data) == 1:
        _add_evolution(circuit, operation.generator(), angles[0], controls)
    else:
        raise InvalidInputError(
            f"the operation {operation.name} is no unitary gate that PennyLane can decompose"
        )


def _operations(
    function: Callable[..., Any], circuit: Builder, inputs: Any, shapes: dict[str, tuple[int, ...]]
) -> list[Any]:
    parts = np.split(circuit.weights, np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=int))
    weights = {
        name: part.reshape(shape).copy()[()]
        for (name, shape), part in zip(shapes.items(), parts, strict=False)
    }
    with qml.queuing.AnnotatedQueue() as queue:
        function(inputs, **weights)
    return list(qml.tape.QuantumScript.from_queue(queue).operations)


def _shape(name: str, shape: Any) -> tuple[int, ...]:
    """As `TorchLayer` reads it."""
    sizes = (
        shape
        if isinstance(shape, Iterable)
        else ()
        if isinstance(shape, numbers.Integral) and shape == 1
        else (shape,)
    )
    return tuple(integer_in_range(f"a size of {name}", size, 0) for size in sizes)


def traced(kind: type[B], function: Any, qubits: int, features: int, weight_shapes: Mapping[str, Any]) -> B:
    function = function.func if isinstance(function, qml.QNode) else function
    shapes = {name: _shape(name, shape) for name, shape in weight_shapes.items()}
    sizes = qubits, features, sum(map(math.prod, shapes.values()))

    def with_start(probe: Any) -> B | None:
        """PennyLane checks the values of a state that it prepares, so the function is given numbers for
        that."""
        draft = kind(*sizes, bit_order="big")
        first, *rest = _operations(function, draft, Probe.of(probe, draft.features), shapes) or [None]
        if not isinstance(first, _PREPARATIONS) or (found := leading_start(first, probe, qubits)) is None:
            return None
        start, swaps = found
        for pair in swaps:
            draft.swap(*pair)
        for operation in rest:
            add_operation(draft, operation)
        return draft._with_start(start)

    circuit = kind(*sizes, bit_order="big")
    try:
        for operation in _operations(function, circuit, circuit.features.copy(), shapes):
            add_operation(circuit, operation)
    except Exception as error:
        for probes in probe_sets(qubits, features):
            try:
                first, *others = map(with_start, probes)
            except Exception:  # These rows do not suit its start, or it has none.
                continue
            # An angle that was worked out from the numbers differs between them.
            if first is not None and all(other == first for other in others):
                return first
        if isinstance(error, QdpError):
            raise
        raise UnsupportedTypeError(
            f"the function cannot be traced with symbols ({type(error).__name__}: {error}); it may use "
            "NumPy's arithmetic on them, and may prepare a state only first, from the whole of its inputs"
        ) from error
    return circuit
