"""Listing, counting, appending, inverting, drawing and exporting circuits."""

import json
import math
import pickle

import numpy as np
import pytest

import qdp
from qdp import encodings, readouts
from qdp._circuit import text
from qdp._extension import native
from qdp._run.executable import executable_for
from testing.circuits import inputs, random_spec, readouts_for
from testing.conftest import ROOT


def states(circuit, x, weights=None):
    bound = circuit if weights is None else circuit.bind(weights)
    return qdp.QdpEngine(backend="cpu", precision="float64").encode(x, None, bound).to_numpy()


def test_operations_are_as_they_were_written():
    circuit = qdp.Circuit(3, 1, 4, start=encodings.AngleEmbedding())
    x, w = circuit.features, circuit.weights
    circuit.ry(0.5 * x[0] + w[3], 0).cx(0, 1).x(2, controls=[1]).mcx([0, 2], 1).rz(2, 0)
    circuit.pauli_rotation(w[0], "Z2 X0").unitary([[0, 1j], [1j, 0]], 1)
    assert [(*each[:3], *map(str, each.parameters)) for each in circuit.operations] == [
        ("ry", (0,), (), "0.5*x[0] + w[3]"),
        ("cx", (0, 1), ()),
        ("x", (2,), (1,)),
        ("mcx", (0, 2, 1), ()),
        ("rz", (0,), (), "2.0"),
        ("pauli_rotation", (0, 2), (), "w[0]", "X0 Z2"),
        ("unitary", (1,), (), "((0j, 1j), (1j, 0j))"),
    ]
    copied = pickle.loads(pickle.dumps(circuit))
    assert copied.operations == circuit.operations
    assert len({*copied.operations, *circuit.operations}) == 7
    assert copied.operations[0] != circuit.bind([1, 2, 3, 4]).operations[0]
    assert circuit.bind([1, 2, 3, 4]).operations[5].parameters == (1.0, "X0 Z2")
    with pytest.raises(AttributeError):
        circuit.operations[0].name = "rx"


@pytest.mark.parametrize(
    "written",
    [
        "x[0] - (x[1] - w[0])",
        "(x[0] + x[1])*w[0]",
        "x[0]/(x[1]*w[0])",
        "x[0]/x[1]*w[0]",
        "-(x[0] + 2)",
        "(-x[0])**2",
        "-x[0]**2",
        "(x[0]**x[1])**w[0]",
        "x[0]**x[1]**w[0]",
        "(-2)**x[0]*-1.5",
        "sin(x[0])*abs(w[0] - 1e-20)",
    ],
)
def test_an_angle_prints_as_its_formula(written):
    circuit = qdp.Circuit(1, 2, 1)
    circuit.rx(eval(written, {"x": circuit.features, "w": circuit.weights, "sin": np.sin}), 0)
    assert str(circuit.operations[0].parameters[0]) == written


def test_a_formula_of_shared_parts_is_cut_short():
    [angle] = qdp.Circuit(1, 1).features
    for _ in range(200):
        angle = angle * angle
    assert repr(angle).endswith("…")
    assert len(repr(angle)) < 20_000


def test_counts_and_depth_are_qiskits():
    random = pytest.importorskip("qiskit.circuit.random")
    gates = ["h", "x", "rz", "u", "cx", "crx", "ccx", "rzz", "cswap", "swap"]
    for seed in range(5):
        theirs = random.random_clifford_circuit(5, 30, ["h", "s", "cx", "cz", "swap"], seed=seed)
        theirs.ccx(0, 3, 1), theirs.rzz(1, 2, 4), theirs.mcx([0, 1, 2], 3)
        ours = qdp.Circuit.from_qiskit(theirs)
        assert (dict(ours.count_ops()), ours.depth()) == (dict(theirs.count_ops()), theirs.depth())
        ours = random_spec(5, 30, seed, gates).circuit()
        assert [*ours.count_ops().values()] == sorted(ours.count_ops().values(), reverse=True)
        assert sum(ours.count_ops().values()) == len(ours)
    assert (qdp.Circuit(2).count_ops(), qdp.Circuit(2).global_phase(1).depth()) == ({}, 0)
    assert qdp.Circuit(3).z(0, controls=[1, 2]).x(0, controls=1).cx(1, 2).count_ops() == {"cx": 2, "ccz": 1}


def test_an_array_of_angles_goes_with_a_list_of_qubits():
    together, apart = qdp.Circuit(3, 3), qdp.Circuit(3, 3)
    together.ry(together.features, range(3)).crz([1, 2], 0, [1, 2]).u(np.ones(2), 0.5, (1, 2), [0, 2])
    for k in range(3):
        apart.ry(apart.features[k], k)
    assert together == apart.crz(1, 0, 1).crz(2, 0, 2).u(1, 0.5, 1, 0).u(1, 0.5, 2, 2)
    for angles, qubits in [([1, 2], range(3)), ([1, 2], 0), ([1], range(2)), ([1, math.nan], range(2))]:
        with pytest.raises(qdp.InvalidInputError, match="angle"):
            together.rx(angles, qubits)
    assert together == apart


@pytest.mark.parametrize("seed", range(4))
def test_a_circuit_and_its_inverse_do_nothing(seed):
    spec = random_spec(4, 60, seed)
    (x, weights), circuit = inputs(spec, 3), spec.circuit()
    inverse = circuit.inverse()
    assert circuit == spec.circuit()
    assert np.allclose(states(inverse.inverse(), x, weights), spec.states(x, weights))
    assert circuit.append(inverse, weights=circuit.weights) is circuit
    np.testing.assert_allclose(states(circuit, x, weights), np.eye(16)[[0, 0, 0]], atol=1e-12)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("order", ["little", "big"])
def test_appending_moves_qubits_and_puts_in_expressions(seed, order):
    spec = random_spec(4, 60, seed)
    (x, weights), qubits = inputs(spec, 3), [2, 0, 3, 1]
    circuit = qdp.Circuit(4, 3, 2, bit_order=order)
    circuit.append(
        spec.circuit(), qubits, features=2 * circuit.features[::-1], weights=[*circuit.weights, *weights[2:]]
    )
    ours = states(circuit, x[:, ::-1] / 2, weights[:2]).reshape(3, 2, 2, 2, 2)
    axes = [
        1 + (qubit if order == "big" else 3 - qubit) for qubit in qubits[:: 1 if spec.order == "big" else -1]
    ]
    np.testing.assert_allclose(ours.transpose(0, *axes).reshape(3, 16), spec.states(x, weights), atol=1e-12)


def test_appending_a_bound_circuit_and_itself():
    block = qdp.Circuit(1, 1, 1)
    block.ry(block.features[0] * np.sqrt(block.weights[0]), 0)
    circuit = qdp.Circuit(2, 2).append(block.bind([4]))
    assert [str(each.parameters[0]) for each in circuit.append(circuit).operations] == ["x[0]*2"] * 2


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda own: own.append(qdp.Circuit(3)), "has 3 qubits"),
        (lambda own: own.append(qdp.Circuit(2).h(0), [1, 1]), "qubit 1 twice"),
        (lambda own: own.append(qdp.Circuit(1).h(0), 2), "qubits are 0 to 1"),
        (lambda own: own.append(qdp.Circuit(1, 2).h(0)), "has 2 features"),
        (lambda own: own.append(qdp.Circuit(1, 0, 1).h(0)), "give weights="),
        (
            lambda own: own.append(other := qdp.Circuit(1, 0, 1).h(0), weights=other.weights),
            "another circuit",
        ),
        (lambda own: own.append(qdp.Circuit(1, 1, start="angle")), "a start cannot follow"),
        (lambda own: own.append("h"), "takes a qdp.Circuit"),
        (lambda own: qdp.Circuit(1, 1, start="angle").inverse(), "only gates have an inverse"),
    ],
)
def test_a_slip_changes_nothing(slip, message):
    circuit = qdp.Circuit(2, 1, 1).h(0)
    with pytest.raises(qdp.QdpError, match=message):
        slip(circuit)
    assert circuit == qdp.Circuit(2, 1, 1).h(0)


def doubled(features):
    return 2 * features[0] + np.sin(features[-1])


STARTS = [
    *((name, np.linspace(0.1, 1, 3)) for name in ("angle", "phase", "iqp-z")),
    ("iqp", np.linspace(0.1, 1, 6)),
    ("amplitude", np.linspace(-1, 2, 5)),
    *(("basis", [index]) for index in (0, 3, 6)),
    (encodings.BasisEmbedding(), [1, 1, 0]),
    (encodings.BasisEmbedding(), [6]),
    (encodings.AmplitudeEmbedding(pad_with=0.5), np.linspace(-1, 2, 5)),
    (encodings.AngleEmbedding(rotation="Y"), [0.3, 0.7]),
    (encodings.IQPEmbedding(n_repeats=2), [0.3, 0.7, 1.1]),
    (encodings.ZZFeatureMap(entanglement="circular"), [0.3, 0.7, 1.1]),
    (encodings.ZZFeatureMap(entanglement="sca", data_map_func=doubled), [0.3, 0.7, 1.1]),
    (encodings.ZZFeatureMap(entanglement={1: [(0,), (0,)], 2: [(2, 1)]}), [0.3, 0.7, 1.1]),
    (encodings.PauliFeatureMap(paulis=["Y", "XZ"]), [0.3, 0.7, 1.1]),
]


@pytest.mark.parametrize(("start", "row"), STARTS)
def test_to_qiskit_writes_a_start_out(start, row):
    pytest.importorskip("qiskit_machine_learning")
    from qiskit.quantum_info import Statevector

    circuit = qdp.Circuit(3, len(row), start=start).cx(0, 2).sx(1)
    theirs = circuit.to_qiskit()
    state = Statevector(theirs.assign_parameters({each: row[each.index] for each in theirs.parameters}))
    expected = state.reverse_qargs() if circuit.bit_order == "big" else state
    np.testing.assert_allclose(states(circuit, [row])[0], expected.data, atol=1e-9)


def test_two_results_of_to_qiskit_compose():
    pytest.importorskip("qiskit")
    first, second = qdp.Circuit(2, 2, start="angle"), qdp.Circuit(2, 1, 1)
    joined = first.to_qiskit().compose(second.rzz(second.features[0] * second.weights[0], 0, 1).to_qiskit())
    assert [each.name for each in joined.parameters] == ["x[0]", "x[1]", "θ[0]"]


def test_a_drawing_has_a_box_for_each_operation():
    pytest.importorskip("qiskit")
    circuit = qdp.Circuit(3, 8, 1, start="amplitude")
    circuit.ry(2 * circuit.weights[0], 0).unitary(np.eye(4), [1, 2], controls=0).pauli_rotation(1, "X0 Y2")
    drawing = str(circuit.draw())
    assert all(drawing.count(each) == 1 for each in ("amplitude", "Ry(2*θ[0])", "Unitary", "Rxy(1)"))
    for seed in range(3):
        assert "q_3" in str(random_spec(4, 80, seed).circuit().draw())
    with pytest.raises(qdp.InvalidInputError, match="output"):
        circuit.draw("png")


def test_a_drawing_as_a_figure():
    pytest.importorskip("qiskit"), pytest.importorskip("pylatexenc")
    assert random_spec(3, 20).circuit().draw("mpl").axes


@pytest.mark.parametrize("start", [None, *(start for start, row in STARTS if len(row) == 3)])
def test_the_text_comes_back_from_the_core(start):
    circuit = random_spec(3, 40, start=start, order=qdp.Circuit(3, 3, start=start).bit_order).circuit()
    for readout in [None, *readouts_for(3), readouts.DensityMatrix([2, 0])]:
        written = executable_for(circuit._program, readout, 3, None).text
        assert text.written(*text.read(written)) == written
        program, measurement = text.read(native.Program.expanded(written, False))
        assert (program.steps, measurement) == ((), text.read(written)[1])


def test_a_later_text_is_refused():
    later = json.dumps(json.loads(text.written(qdp.Circuit(1)._program)) | {"version": 3})
    for read in (text.read, lambda own: native.Program(own, None)):
        with pytest.raises(qdp.InvalidInputError, match="version 3"):
            read(later)


def test_the_text_of_the_manual():
    written = (ROOT / "docs" / "circuit-format.md").read_text().split("```json")[1].split("```")[0]
    circuit = qdp.Circuit(2, 1)
    circuit.ry(2 * circuit.features[0], 0).cx(0, 1)
    own = executable_for(circuit._program, readouts.Expectations("Z0 Z1"), 1, None).text
    assert json.loads(own) == json.loads(written)
