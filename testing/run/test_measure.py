"""`engine.measure`: its sources, observables and weights."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import qdp
from qdp import encodings
from qdp.readouts import BlochVectors, DensityMatrix, Expectations, Probabilities
from testing.circuits import distance, inputs, layered_spec, random_spec, readouts_for

SPEC = random_spec(4, 20)
X, WEIGHTS = inputs(SPEC, 50)


@pytest.fixture(params=["cpu", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
def each_engine(request):
    return qdp.QdpEngine(backend=request.param)


@pytest.mark.parametrize("part", [1 << 23, 100])
@pytest.mark.parametrize("is_each_own", [False, True])
def test_every_source(each_engine, tmp_path, monkeypatch, part, is_each_own):
    monkeypatch.setattr("qdp._run.measure._PART_VALUES", part)
    table = pa.table({"label": np.arange(50), **{f"x{k}": X[:, k] for k in range(3)}})
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=7)
    np.savetxt(tmp_path / "rows.csv", X, delimiter=",")
    weights = WEIGHTS + np.arange(50)[:, None] / 50 if is_each_own else WEIGHTS
    expected, columns = SPEC.read(SPEC.states(X, weights), BlochVectors()), ["x0", "x1", "x2"]
    device = each_engine.backend.replace("pytorch", "cpu")
    for data in (X, X.tolist(), torch.tensor(X), torch.tensor(X, device=device), table, *tmp_path.iterdir()):
        options = {"columns": columns} if data is table or str(data).endswith("parquet") else {}
        actual = each_engine.measure(
            data, None, SPEC.circuit(), readout=BlochVectors(), weights=weights, **options
        )
        is_tensor = isinstance(data, torch.Tensor)
        assert (
            (actual.device, actual.dtype) == (data.device, torch.float32)
            if is_tensor
            else actual.dtype == np.float32
        )
        assert distance(actual, expected) < 1e-5


def test_many_parts_of_a_file(engine, tmp_path, capsys):
    x = np.random.default_rng(0).uniform(0, 3, (5000, 12))
    np.save(path := tmp_path / "rows.npy", x)
    for data in (path, x):
        last = engine.measure(data, None, "angle", readout=Probabilities(), progress=True)[:, -1]
        assert np.allclose(last, np.prod(np.sin(x) ** 2, 1), atol=1e-6)
        assert "5000" in capsys.readouterr().err
    x[4500, 3] = np.nan
    np.save(path, x)
    for data in (path, x):
        with pytest.raises(qdp.InvalidInputError, match="row 4500"):
            engine.measure(data, None, "angle", readout=Probabilities())
        assert np.isfinite(engine.measure(data, None, "angle", validate=False)).all(1).sum() == 4999


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize(("qubits", "rows", "layers"), [(16, 4096, 2), (8, 1 << 20, 2), (10, 4096, 200)])
def test_working_memory_is_bounded(qubits, rows, layers):
    spec, engine = layered_spec(qubits, layers), qdp.QdpEngine()
    x, weights = (
        torch.tensor(each, device="cuda", requires_grad=True) for each in inputs(spec, rows, np.float32)
    )
    z = engine.measure(x.detach(), None, spec.circuit(), weights=weights.detach())
    assert engine.memory_stats().peak_bytes < 1 << 30
    assert distance(z[-2:], spec.read(spec.states(x[-2:], weights), Expectations())) < 1e-5
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    qdp.torch.measure(x, None, spec.circuit(), weights=weights).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 1 << 30


def test_known_values(cpu):
    bell = qdp.Circuit(3).h(0).cx(0, 1)
    words = ["Z0 Z1", "x0x1", "Y1 Y0", "Z0", "I", {"Z2": 2, "Z0 Z1": -0.5}, {}]
    assert np.allclose(cpu.measure([[]], None, bell, readout=Expectations(words)), [1, 1, -1, 0, 1, 1.5, 0])
    for order, index in [("little", 1), ("big", 2)]:
        circuit = qdp.Circuit(3, bit_order=order).x(2)
        assert cpu.measure([[]], None, circuit, readout=Probabilities([2, 0])).argmax() == index
    plus_i = qdp.Circuit(1).h(0).s(0)
    assert np.allclose(
        cpu.measure([[]], None, plus_i, readout=DensityMatrix([0])), [[0.5, -0.5j], [0.5j, 0.5]]
    )


def test_the_frameworks_observables_and_orders(cpu):
    qml, info = pytest.importorskip("pennylane"), pytest.importorskip("qiskit.quantum_info")
    row = np.random.default_rng(0).normal(size=16).view(complex)
    row /= np.linalg.norm(row)
    state, theirs = (
        info.Statevector(row),
        [info.Pauli("-XYI"), info.SparsePauliOp(["ZIX", "IYY", "ZIX"], [1, -2, 0.5])],
    )
    assert np.allclose(
        cpu.measure(row, readout=Expectations(theirs)), [*map(state.expectation_value, theirs)]
    )
    assert np.allclose(cpu.measure(row, readout=Probabilities([2, 0])), state.probabilities([2, 0]))
    assert np.allclose(cpu.measure(row, readout=DensityMatrix([0, 2])), info.partial_trace(state, [1]).data)
    theirs = [qml.Z(0) @ qml.Y(2), qml.Hadamard(1), qml.Hamiltonian([0.5, 2], [qml.X(0), qml.Identity(1)])]

    @qml.qnode(qml.device("default.qubit", wires=3))
    def node():
        qml.StatePrep(row, range(3))
        return qml.probs([2, 0]), qml.density_matrix([2, 0]), *map(qml.expval, theirs)

    probabilities, matrix, *values = node()
    for readout, expected in [
        (Probabilities([2, 0]), probabilities),
        (DensityMatrix([2, 0]), matrix),
        (Expectations(theirs), values),
    ]:
        assert np.allclose(
            cpu.measure(row, None, encodings.AmplitudeEmbedding(), readout=readout)[0], expected
        )
    for wrong, message in [
        (info.Pauli("iX"), "must be real"),
        (qml.Z("a"), "wire 'a'"),
        (qml.RX(1, 0), "no observable"),
    ]:
        with pytest.raises(qdp.InvalidInputError, match=message):
            Expectations(wrong)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"readout": Expectations("ZZ")}, "'ZZ' is no Pauli word"),
        (lambda: {"readout": Expectations("Q0")}, "'Q0' is no Pauli word"),
        (lambda: {"readout": Expectations([])}, "empty"),
        (lambda: {"readout": Expectations(np.eye(2))}, "no observable"),
        (lambda: {"readout": Expectations({"Z0": np.inf})}, "finite"),
        (lambda: {"readout": Expectations("Z4")}, "qubit 4, but the qubits are 0 to 3"),
        (lambda: {"readout": Probabilities([1, 1])}, "qubit 1 twice"),
        (lambda: {"readout": DensityMatrix(range(7))}, "1 to 6 qubits"),
        (lambda: {"readout": Probabilities}, "an object from qdp.readouts"),
        (lambda: {"readout": DensityMatrix([0]), "shots": 5}, "shots"),
        (lambda: {"shots": 0}, "shots"),
        (lambda: {"weights": WEIGHTS[:3]}, "has 4 weights"),
        (lambda: {"weights": np.ones((49, 4))}, r"\(50, 4\)"),
        (lambda: {"weights": None}, "bind"),
    ],
)
def test_errors(each_engine, options, message):
    with pytest.raises(qdp.InvalidInputError, match=message):
        each_engine.measure(X, None, SPEC.circuit(), **{"weights": WEIGHTS} | options())


def test_read_outs_are_values():
    for readout in readouts_for(5):
        assert {pickle.loads(pickle.dumps(readout)), eval(repr(readout)), readout} == {readout}
        with pytest.raises(AttributeError):
            readout.qubits = (0,)


def test_many_read_outs_in_turn_are_compiled_once(cpu, monkeypatch):
    circuit = qdp.Circuit(2, 2, start="angle").cx(0, 1)
    readouts = [qdp.readouts.Expectations({"Z0": factor}) for factor in range(100)]
    first = [cpu.measure([1, 2], None, circuit, readout=each) for each in readouts]
    monkeypatch.setattr("qdp._run.executable._compiled", None)
    assert np.array_equal([cpu.measure([1, 2], None, circuit, readout=each) for each in readouts], first)
