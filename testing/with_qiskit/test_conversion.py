"""Qiskit's circuits as ours and back, also by way of OpenQASM, beside `Statevector`."""

import operator
import pickle

import numpy as np
import pytest

import qdp
from qdp.readouts import Expectations
from testing.circuits import inputs, random_spec

qiskit = pytest.importorskip("qiskit")

from qiskit import QuantumCircuit, qasm2, qasm3  # noqa: E402
from qiskit.circuit import (  # noqa: E402
    AnnotatedOperation,
    ControlModifier,
    InverseModifier,
    Parameter,
    ParameterVector,
    PowerModifier,
    library,
)
from qiskit.circuit.random import random_circuit  # noqa: E402
from qiskit.quantum_info import SparsePauliOp, Statevector  # noqa: E402

from testing.circuit.test_libraries import assert_qiskit  # noqa: E402

A, B, C = map(Parameter, "abc")
STANDARD = library.get_standard_gate_name_mapping()


def after_rotations(operation):
    circuit = QuantumCircuit(operation.num_qubits)
    for qubit in range(circuit.num_qubits):
        circuit.u(1 + qubit, 2, 3 * qubit, qubit)
    circuit.append(operation, circuit.qubits[::-1])
    return circuit


def random_angle(random, depth):
    if not depth:
        return [A, B, C][random.integers(3)]
    inner, choice = random_angle(random, depth - 1), random.integers(9)
    if choice > 5:
        return [-inner, inner.sin(), inner.arctan()][choice - 6]
    other = [random_angle(random, random.integers(depth)), 2, -0.37][random.integers(3)]
    if choice > 3:
        return [(inner.cos() + 2) / (-(A * B) - 1), (1.5 + inner.cos()) ** B][choice - 4]
    return [operator.add, operator.sub, operator.mul, operator.sub][choice](
        *[inner, other][:: 1 - 2 * (choice % 2)]
    )


@pytest.mark.parametrize(
    "angles",
    [
        [A - 2 * B, A / (2 * B), abs(A.exp()), 2 - A, 2 / A, 2**A],
        [A / -(B * C), A / -B * C],  # Qiskit prints both alike.
        [0.5 * A * B - 3 * C + 1, Parameter("a*b") + 1, Parameter("2") * C],
        *([random_angle(random, 4) for _ in range(20)] for random in map(np.random.default_rng, range(5))),
    ],
)
def test_angles(cpu, angles):
    circuit = QuantumCircuit(1)
    for angle in angles:
        circuit.ry(angle, 0), circuit.sx(0)
    assert_qiskit(cpu, circuit)


@pytest.mark.parametrize("term", [operator.mul, lambda x, y: np.sin(x - y)])
def test_a_long_sum(cpu, term):
    circuit, row = QuantumCircuit(1), np.random.default_rng(0).random((2, 1100))
    circuit.ry(sum(map(term, ParameterVector("u", 1100), ParameterVector("v", 1100))), 0)
    assert cpu.measure(row.ravel(), None, circuit) == pytest.approx(np.cos(term(*row).sum()))


def test_an_old_qiskit_is_not_trusted_with_an_angle(monkeypatch):
    monkeypatch.setattr(qiskit, "__version__", "2.3.0")
    with pytest.raises(qdp.UnsupportedTypeError, match=r"2\.6\.3"):
        qdp.Circuit.from_qiskit(after_rotations(library.RYGate(A / (2 * B))))


EVOLUTION = library.PauliEvolutionGate(SparsePauliOp(["X", "Z"]), 0.7)


@pytest.mark.parametrize(
    "operation",
    [
        AnnotatedOperation(EVOLUTION, InverseModifier()),
        AnnotatedOperation(EVOLUTION, [ControlModifier(2, 1), InverseModifier(), ControlModifier(2, 2)]),
        AnnotatedOperation(library.UGate(1, 2, 3), [PowerModifier(0.5), ControlModifier(1)]),
        AnnotatedOperation(library.RXXGate(4), [ControlModifier(3), PowerModifier(-2)]),
        library.PermutationGate([2, 4, 3, 0, 1]),
        library.QFTGate(5),
        library.RVGate(1, 2, 3),
    ],
    ids=lambda operation: operation.name,
)
def test_operations_without_a_plain_definition(cpu, operation):
    circuit = after_rotations(operation)
    state = cpu.encode(np.empty((1, 0)), None, circuit).to_numpy()[0]
    np.testing.assert_allclose(state, Statevector(circuit).data, atol=1e-11)


def test_a_modified_gate_with_a_parameter(cpu):
    modifiers = [InverseModifier(), ControlModifier(1, 0), PowerModifier(2)]
    assert_qiskit(cpu, after_rotations(AnnotatedOperation(library.UGate(A, B, 2 * A), modifiers)))


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (library.RVGate(A, 1, 2), "'rv'"),
        (library.HamiltonianGate(np.diag([1, 2]), A), "'hamiltonian'"),
        (AnnotatedOperation(library.PhaseGate(A), PowerModifier(0.5)), "root"),
        (AnnotatedOperation(library.PauliEvolutionGate(EVOLUTION.operator, A), InverseModifier()), "commute"),
    ],
)
def test_what_has_no_exact_gates_is_refused_by_name(operation, message):
    with pytest.raises(qdp.InvalidInputError, match=message):
        qdp.Circuit.from_qiskit(after_rotations(operation))


def test_a_leading_reset_or_initialize(cpu):
    circuit = QuantumCircuit(3)
    circuit.reset(0), circuit.ry(A, 0), circuit.initialize([0.5, 0.5j, -0.5, 0.5], [2, 1]), circuit.cx(0, 1)
    assert_qiskit(cpu, circuit)


def test_a_raw_feature_vector_is_an_amplitude_start(cpu):
    raw = pytest.importorskip("qiskit_machine_learning.circuit.library").raw_feature_vector(4)
    circuit = QuantumCircuit(3)
    circuit.h(1), circuit.append(raw, [2, 0]), circuit.cx(1, 0)
    assert_qiskit(cpu, circuit)
    with pytest.raises(qdp.InvalidInputError, match="in their order"):
        qdp.Circuit.from_qiskit(raw, features=raw.parameters[::-1])
    with pytest.raises(qdp.InvalidInputError, match="before all gates"):
        qdp.Circuit.from_qiskit(after_rotations(raw.to_instruction()))


def test_an_observable_is_as_wide_as_the_circuit(cpu):
    circuit, observable = QuantumCircuit(3), SparsePauliOp("IIZ")
    circuit.ry(A, 0)
    line = [[k, k + 1] for k in range(4)]
    placed = qiskit.transpile(circuit, coupling_map=line, basis_gates=["u", "cx"], initial_layout=[4, 3, 2])
    for readout in (Expectations(observable), pickle.loads(pickle.dumps(Expectations(["X1", observable])))):
        with pytest.raises(qdp.InvalidInputError, match="apply_layout"):
            cpu.measure([1], None, placed, readout=readout)
    readout = Expectations(observable.apply_layout(placed.layout))
    assert cpu.measure([1], None, placed, readout=readout) == pytest.approx(np.cos(1))


def through_qasm(source, values):
    """The circuits that come back, with these values."""
    pytest.importorskip("qiskit_qasm3_import")
    assert all(step.operation.name in STANDARD for step in source.data)
    bound, back = source.assign_parameters(values), qasm3.loads(qasm3.dumps(source))
    named = {"".join(filter(str.isalnum, each.name)): value for each, value in values.items()}
    yield back.assign_parameters({each: named[each.name.replace("_", "")] for each in back.parameters})
    yield qasm2.loads(qasm2.dumps(bound), custom_instructions=qasm2.LEGACY_CUSTOM_INSTRUCTIONS)


@pytest.mark.parametrize(
    "add",
    [
        lambda circuit, x: circuit.pauli_rotation(x, "Z0 Z1"),
        lambda circuit, x: circuit.pauli_rotation(3 * x, "Y0 X1 Z3"),
        lambda circuit, x: circuit.ry(0.5 * x, 0, controls=[1, 2]),
        lambda circuit, x: circuit.u(x, 2 * x, 1 - x, 0, controls=[1, 2, 3]),
        lambda circuit, x: circuit.rzx(2 * x, 0, 1).ryy(x / 3, 1, 2).rxx(-x, 0, 3).crx(x * 2, 1, 0),
        lambda circuit, x: circuit.rz(1 / (-x * (x + 1)), 0).p(2 * x, 0, controls=[3, 1]),
    ],
)
def test_openqasm_keeps_the_angles(cpu, add):
    circuit = qdp.Circuit(4, 1).u(1, 2, 3, range(4))
    add(circuit, circuit.features[0])
    source, expected = circuit.to_qiskit(), Statevector(cpu.encode([0.8], None, circuit).to_numpy()[0])
    for back in through_qasm(source, {source.parameters[0]: 0.8}):
        assert Statevector(back).equiv(expected, atol=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_circuit_goes_there_and_back(cpu, seed):
    random, source = np.random.default_rng(seed), QuantumCircuit(5)
    for step in random_circuit(5, 6, seed=seed).data:
        angles = [value * A - B / 2 if random.integers(2) else value for value in step.operation.params]
        gate = step.operation.base_class(*angles)
        source.append(gate, step.qubits) if seed % 2 else source.append(
            gate.inverse(annotated=True), step.qubits
        )
    source.crz(A * B, 0, 1)
    row, circuit = [0.7, -1.3], qdp.Circuit.from_qiskit(source)
    expected, written = Statevector(source.assign_parameters(row)), circuit.to_qiskit()
    np.testing.assert_allclose(cpu.encode(row, None, circuit).to_numpy()[0], expected.data, atol=1e-11)
    np.testing.assert_allclose(Statevector(written.assign_parameters(row)).data, expected.data, atol=1e-10)
    for back in through_qasm(written, dict(zip(written.parameters, row, strict=True))):
        assert Statevector(cpu.encode(np.empty((1, 0)), None, back).to_numpy()[0]).equiv(expected, atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_every_gate_of_ours_is_written_in_standard_gates(seed):
    spec = random_spec(5, 60, seed=seed, order="little")
    x, weights = inputs(spec, 1)
    source = spec.circuit().bind(weights).to_qiskit()
    assert all(step.operation.name in STANDARD for step in source.data)
    state = Statevector(source.assign_parameters({each: x[0, each.index] for each in source.parameters})).data
    np.testing.assert_allclose(state, spec.states(x, weights)[0], atol=1e-10)
