"""The circuit libraries of Qiskit and PennyLane, against their own simulators."""

import math

import numpy as np
import pytest
from scipy.stats import unitary_group

import qdp
from qdp.encodings import PauliFeatureMap
from testing.circuits import inputs, random_spec

qml, qiskit = pytest.importorskip("pennylane"), pytest.importorskip("qiskit")

from qiskit import QuantumCircuit  # noqa: E402
from qiskit.circuit import AnnotatedOperation, ControlModifier, Gate, Parameter, ParameterVector, library  # noqa: E402
from qiskit.quantum_info import SparsePauliOp, Statevector, random_clifford  # noqa: E402

A, B = Parameter("a"), Parameter("b")
ROW = np.array([0.3, -0.7, 0.9, 0.45])


def assert_qiskit(engine, source, method=None, tolerance=1e-11):
    rows = np.random.default_rng(0).uniform(0.1, 0.9, (2, source.num_parameters))
    actual = engine.encode(rows, None, source if method is None else method).to_numpy()
    assert (
        np.abs(actual - [Statevector(source.assign_parameters(row)).data for row in rows]).max() < tolerance
    )


def after_a_full_state(operation):
    source = QuantumCircuit(operation.num_qubits + 1, global_phase=0.3)
    for k in range(source.num_qubits):
        source.u(1 + k / 3, k, 0.2, k)
    source.append(operation, source.qubits[:0:-1])
    return source


STANDARD = [gate for gate in library.get_standard_gate_name_mapping().values() if isinstance(gate, Gate)]


@pytest.mark.parametrize("gate", STANDARD, ids=lambda gate: gate.name)
def test_qiskits_standard_gates(cpu, gate):
    assert_qiskit(cpu, after_a_full_state(gate))
    constant = gate.base_class(*ROW[: len(gate.params)])
    assert_qiskit(cpu, after_a_full_state(constant.control(2, ctrl_state=1, annotated=False)), tolerance=1e-9)


def named_like_a_standard_gate():
    inner = QuantumCircuit(1, name="h", global_phase=A)
    inner.rx(B, 0)
    return inner.to_gate()


@pytest.mark.parametrize(
    "make",
    [
        lambda: library.zz_feature_map(4),
        lambda: library.z_feature_map(3, reps=3),
        lambda: library.pauli_feature_map(3, paulis=["X", "YZ", "XYZ"]),
        lambda: library.real_amplitudes(4, insert_barriers=True),
        lambda: library.efficient_su2(3, entanglement="sca"),
        lambda: library.excitation_preserving(3, mode="fsim"),
        lambda: library.pauli_two_design(4, seed=0),
        lambda: library.qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ"], [1, -0.5]), reps=2),
        lambda: library.quantum_volume(5, seed=0),
        lambda: library.QFTGate(6),
        lambda: library.MCXGate(5, ctrl_state=9),
        lambda: library.MCPhaseGate(A, 3),
        lambda: library.MCMTGate(library.HGate(), 2, 3),
        lambda: library.UnitaryGate(unitary_group.rvs(16, random_state=0)),
        lambda: library.DiagonalGate(np.exp(1j * np.arange(8))),
        lambda: library.PermutationGate([2, 0, 1]),
        lambda: library.StatePreparation(ROW, normalize=True),
        lambda: library.PauliEvolutionGate(SparsePauliOp(["XXI", "ZZY", "III"], [1, 2, 3]), A),
        lambda: library.PauliEvolutionGate(SparsePauliOp(["XI", "ZZ"]), 0.4),
        lambda: AnnotatedOperation(library.RYGate(0.3), ControlModifier(2, ctrl_state=2)),
        lambda: random_clifford(3, seed=1),
        named_like_a_standard_gate,
        lambda: library.UGate(
            (A * B).sin() / (1 + B**2),
            A.arccos() - abs(B - 2).log(),
            (-A).exp() * B.tan() + 2**A + A.arctan().cos() + B.arcsin(),
        ),
    ],
)
def test_qiskits_library(cpu, make):
    made = make()
    assert_qiskit(
        cpu, made if isinstance(made, QuantumCircuit) else after_a_full_state(made), tolerance=1e-10
    )


def test_features_and_weights_of_qiskit(cpu):
    x, theta = ParameterVector("x", 12), ParameterVector("θ", 2)
    source = QuantumCircuit(2)
    source.rx(x[10] * theta[1], 0)
    source.ry(x[2] + theta[0], 1)
    source.measure_all()
    for options, row in [
        ({}, [0.2, 0.5]),
        ({"features": ["x[10]", x[2]]}, [0.5, 0.2]),
        ({"features": x}, [0, 0, 0.2, *[0] * 7, 0.5, 0]),
    ]:
        circuit = qdp.Circuit.from_qiskit(source, weights=theta, **options)
        assert np.allclose(cpu.measure(row, None, circuit, weights=[1, 3]), np.cos([1.5, 1.2]))
    for options, message in [
        ({"features": x}, "θ.0. is in neither"),
        ({"weights": ["y"]}, "'y'"),
        ({"features": x, "weights": x}, "twice"),
    ]:
        with pytest.raises(qdp.InvalidInputError, match=message):
            qdp.Circuit.from_qiskit(source, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.while_loop((0, 1), QuantumCircuit(1), [1], []), "'while_loop'"),
        (lambda c: c.append(Gate("opaque", 1, []), [0]), "'opaque'"),
        (
            lambda c: c.append(library.PauliEvolutionGate(SparsePauliOp(["XI", "ZZ"]), A), [0, 1]),
            "do not commute",
        ),
        (lambda c: c.rx(A.sign(), 0), "sign"),
    ],
)
def test_what_qiskit_has_besides_gates_is_refused_by_name(change, message):
    change(source := QuantumCircuit(2, 1))
    with pytest.raises(qdp.QdpError, match=message):
        qdp.Circuit.from_qiskit(source)


def test_a_quantum_circuit_is_used_as_it_stands(cpu):
    source = QuantumCircuit(1)
    source.rx(A, 0)
    for change in (
        lambda: None,
        lambda: source.h(0),
        lambda: setattr(source, "global_phase", A),
        lambda: source.assign_parameters({A: 2 * B}, inplace=True),
    ):
        change()
        assert_qiskit(cpu, source)


@pytest.mark.parametrize("order", ["little", "big"])
def test_the_way_back_to_qiskit(cpu, order):
    spec = random_spec(5, 120, order=order)
    (x, weights), circuit = inputs(spec, 1), spec.circuit()
    for source, values in [
        (circuit.to_qiskit(), [*x[0], *weights]),
        (circuit.bind(weights).to_qiskit(), x[0]),
    ]:
        state = Statevector(source.assign_parameters(values))
        assert np.allclose(
            (state.reverse_qargs() if order == "big" else state).data, spec.states(x, weights)[0], atol=1e-9
        )
    with pytest.raises(qdp.InvalidInputError, match="validate_norm=False"):
        qdp.Circuit(1, 2, start=qdp.encodings.AmplitudeEmbedding(validate_norm=False)).to_qiskit()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"paulis": ["X", "Y", "ZY", "XIY", "I"], "alpha": 0.7, "reps": 1},
        *(
            {"paulis": ["Y", "XZ", "ZYX"], "entanglement": name, "reps": 3}
            for name in ("linear", "reverse_linear", "circular", "sca")
        ),
        {"paulis": ["XY"], "entanglement": "pairwise"},
        {"paulis": ["Z", "XY"], "entanglement": {1: [(1,)], 2: [(2, 0), (1, 2)]}},
        {"paulis": ["YZ"], "entanglement": lambda repeat: ["linear", "full"][repeat]},
        {"data_map_func": lambda x: np.sin(x[0]) * x[-1]},
    ],
    ids=lambda options: str([each for each in options.values() if not callable(each)]),
)
def test_the_pauli_feature_map(backend, options):
    for width in (3, 5)[
        : 1 if isinstance(options.get("entanglement"), dict) else 2
    ]:  # Qiskit drops idle features.
        engine = qdp.QdpEngine(backend=backend, precision="float64")
        assert_qiskit(engine, library.pauli_feature_map(width, **options), PauliFeatureMap(**options))


def test_errors_of_the_pauli_feature_map(cpu):
    for options, message in [
        ({"paulis": "ZZ"}, "list of strings"),
        ({"paulis": ["ZZZ"]}, "only 2 values"),
        ({"feature_dimension": 3}, "feature_dimension=3"),
        ({"data_map_func": lambda x: math.sin(x[0])}, "symbols"),
    ]:
        with pytest.raises(qdp.QdpError, match=message):
            cpu.encode([1, 2], None, PauliFeatureMap(**options))


def assert_pennylane(engine, function, shapes=None, rows=(ROW, ROW[::-1] * 2), qubits=4):
    random = np.random.default_rng(0)
    weights = {name: random.normal(size=shape) for name, shape in (shapes or {}).items()}

    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def node(inputs, **given):
        function(inputs, **given)
        return qml.state()

    circuit = qdp.Circuit.from_pennylane(node, qubits, len(rows[0]), shapes)
    flat = np.concatenate([[], *map(np.ravel, weights.values())])
    actual = engine.encode(np.array(rows), None, circuit.bind(flat)).to_numpy()
    assert np.abs(actual - [node(np.array(row), **weights) for row in rows]).max() < 1e-11
    return circuit


def has_plain_arguments(kind):
    return (
        isinstance(getattr(kind, "num_wires", None), int)
        and isinstance(kind.num_params, int)
        and kind.num_wires <= 4
    )


QUBIT_GATES = sorted(
    name
    for name in qml.ops.qubit.__ops__ | qml.ops.op_math.controlled_ops.__dict__.keys()
    if has_plain_arguments(getattr(qml, name, None))
)


@pytest.mark.parametrize("name", QUBIT_GATES)
def test_pennylanes_gates(cpu, name):
    kind = getattr(qml, name)

    def function(x):
        for k in range(5):
            qml.U3(1 + k / 3, k, 0.2, k)
        wires = [2, 0, 3, 1][: kind.num_wires]
        kind(*x[: kind.num_params], wires=wires)
        qml.ctrl(qml.adjoint(kind(*x[1 : kind.num_params + 1], wires=wires)), 4, control_values=[0])

    assert_pennylane(cpu, function, qubits=5)


WIRES = range(4)
TEMPLATES = [
    (lambda x, w: (qml.AngleEmbedding(x, WIRES), qml.StronglyEntanglingLayers(w, WIRES)), (3, 4, 3)),
    (
        lambda x, w: (qml.AngleEmbedding(np.pi * x[:3], WIRES, "Y"), qml.BasicEntanglerLayers(w, WIRES)),
        (2, 4),
    ),
    (lambda x, w: (qml.IQPEmbedding(x, WIRES, 2), qml.RandomLayers(w, WIRES)), (2, 9)),
    (
        lambda x, w: (
            qml.evolve(qml.X(0) @ qml.Z(1) + qml.Y(0), x[0]),
            qml.exp(qml.Y(1) @ qml.X(3), 0.5j * w),
        ),
        (),
    ),
    (lambda x, w: qml.QAOAEmbedding(x, w, WIRES), (2, 8)),
    (lambda x, w: qml.SimplifiedTwoDesign(x, w, WIRES), (2, 3, 2)),
    (
        lambda x, w: (qml.ArbitraryUnitary(w, [3, 1]), qml.QFT(WIRES), qml.MultiRZ(x @ w[:4], [0, 2, 3])),
        (15,),
    ),
    (lambda x, w: (qml.RX(qml.math.sin(x[0]) * w, 0), qml.RY(qml.numpy.arctan(x)[1], 1), qml.Barrier()), ()),
    (lambda x, w: qml.ApproxTimeEvolution(qml.X(0) @ qml.Z(1) + 0.5 * qml.Y(0), x[0] + w, 2), ()),
    (
        lambda x, w: (
            qml.StatePrep(ROW, [1, 2], normalize=True),
            qml.GlobalPhase(w),
            qml.PauliRot(x[0], "XIY", [3, 0, 1]),
        ),
        (),
    ),
    (
        lambda x, w: (
            qml.H(0),
            qml.ControlledQubitUnitary(unitary_group.rvs(4, random_state=0), [0, 3, 1]),
            qml.RX(w, 2) @ qml.S(2),
        ),
        (),
    ),
    (
        lambda x, w: (
            qml.BasisState(np.array([1, 0, 1]), [0, 1, 3]),
            qml.MultiControlledX([0, 1, 3, 2], [1, 0, 1]),
        ),
        (),
    ),
]


@pytest.mark.parametrize(("function", "shape"), TEMPLATES, ids=range(len(TEMPLATES)))
def test_pennylanes_templates(cpu, function, shape):
    assert assert_pennylane(cpu, function, {"w": shape}).start is None


UNIT = np.array([ROW / np.linalg.norm(ROW)])


@pytest.mark.parametrize(
    ("prepare", "qubits", "rows"),
    [
        (lambda x: qml.AmplitudeEmbedding(x, range(2), normalize=True), 2, [ROW]),
        (lambda x: qml.AmplitudeEmbedding(x, range(3), pad_with=0.5), 3, [ROW]),
        (lambda x: qml.AmplitudeEmbedding(x, range(2)), 2, UNIT),
        (lambda x: qml.AmplitudeEmbedding(x, [2, 0], normalize=True), 4, [ROW]),
        (lambda x: qml.StatePrep(x, [1, 0]), 2, [ROW]),
        (lambda x: qml.StatePrep(x / np.linalg.norm(x), range(2)), 2, [ROW]),
        (lambda x: qml.BasisEmbedding(x, [0, 2, 1, 3]), 4, [[1, 1, 0, 0], [0, 0, 1, 0]]),
    ],
)
def test_a_leading_preparation_becomes_the_start(cpu, prepare, qubits, rows):
    def function(x, w):
        prepare(x)
        qml.CRY(w[0] * x[1], [0, 1])
        qml.AngleEmbedding(x[:2], range(2))

    assert assert_pennylane(cpu, function, {"w": (2,)}, rows, qubits).start is not None


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: qml.RX(1, 0) if x[0] > 0 else None, "has no value"),
        (lambda x: qml.RX(x[0], "a"), "qubit 'a'"),
        (lambda x: qml.measure(0, postselect=1), "postselect"),
        (lambda x: qml.BitFlip(1.1, 0), "from 0 to 1"),
        (lambda x: qml.AmplitudeEmbedding(x**2, range(2), normalize=True), "no value|cannot be traced"),
        (
            lambda x: qml.AmplitudeEmbedding(np.roll(x, 1), range(2), normalize=True),
            "no value|cannot be traced",
        ),
    ],
)
def test_what_cannot_be_traced_is_refused(function, message):
    with pytest.raises(qdp.QdpError, match=message):
        qdp.Circuit.from_pennylane(function, 2, 4)
