"""Building a circuit, its errors and limits, and the places that take one."""

import copy
import gc
import inspect
import pickle
import re
import weakref

import numpy as np
import pytest
import torch

import qdp
import qdp.sklearn
from qdp import encodings, readouts
from qdp._circuit.gate_methods import GateMethods
from testing import oracle
from testing.circuits import GATE_NAMES, inputs, random_spec
from testing.conftest import ROOT
from testing.samples import joined


def test_the_table_has_every_gate_of_the_class_and_of_the_manual():
    assert {name for name in vars(GateMethods) if not name.startswith("_")} == {*GATE_NAMES}
    table = (ROOT / "docs" / "circuits.md").read_text().split("## Gates")[1].split("\n\n## ")[0]
    cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    assert {*re.findall(r"`(\w+)", cells)} == {*GATE_NAMES}


def test_arguments_have_qiskits_names():
    theirs = pytest.importorskip("qiskit").QuantumCircuit
    for name in {*GATE_NAMES} - {"pauli_rotation", "unitary", "global_phase"}:
        own = [
            each for each in inspect.signature(getattr(qdp.Circuit, name)).parameters if each != "controls"
        ]
        assert own == [*inspect.signature(getattr(theirs, name)).parameters][: len(own)]


def test_symbols_work_as_arrays(cpu):
    circuit = qdp.Circuit(2, 3, 6)
    x, w = circuit.features, circuit.weights
    angles = w.reshape(2, 3) @ np.sin(x) + np.float32(2) * x[:2].sum() - x[0] * np.arange(2)
    circuit.ry(angles[0], np.int64(0)).ry(np.abs(angles)[1], 1)
    rows, theta = np.array([[0.1, 0.2, 0.3]]), np.arange(6.0)
    expected = theta.reshape(2, 3) @ np.sin(rows[0]) + 0.6 - [0, 0.1]
    assert np.allclose(cpu.measure(rows, None, circuit, weights=theta), np.cos(expected))


def test_lists_of_qubits():
    assert qdp.Circuit(3).h(range(3)).cx(0, [1, 2]) == qdp.Circuit(3).h(0).h(1).h(2).x(1, controls=0).mcx(
        [0], 2
    )


@pytest.mark.parametrize(
    "use", [bool, float, int, lambda x: x > 0, lambda x: x == 0, lambda x: max(x, 1), lambda x: x % 2]
)
def test_a_symbol_has_no_value(use):
    with pytest.raises(qdp.UnsupportedTypeError, match=r"x\[0\] has no value"):
        use(qdp.Circuit(1, 1).features[0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda c: c.h(3), "h is given the qubit 3, but the qubits are 0 to 2"),
        (lambda c: c.h([0, -1]), "qubit -1"),
        (lambda c: c.h(1.0), "qubit 1.0"),
        (lambda c: c.h(True), "qubit True"),
        (lambda c: c.rx(0, c.features[0]), "qubit x"),
        (lambda c: c.cx(1, 1), "cx is given the qubit 1 twice"),
        (lambda c: c.ry(1, 2, controls=[0, 2]), "qubit 2 twice"),
        (lambda c: c.cx([0, 1], [0, 1, 2]), "different lengths"),
        (lambda c: c.rx(np.nan, 0), "angle of rx must be finite"),
        (lambda c: c.rx(10**400, 0), "must be finite"),
        (lambda c: c.rx(c.features[0] * np.inf, 0), "must be finite"),
        (lambda c: c.rx(1j, 0), "one real number"),
        (lambda c: c.rx("1", 0), "one real number"),
        (lambda c: c.rx(c.features, 0), "one real number"),
        (lambda c: c.rx(torch.ones((), requires_grad=True), 0), "requires grad"),
        (lambda c: c.rx(qdp.Circuit(1, 1).features[0], 0), "another circuit"),
        (lambda c: c.features[0] + qdp.Circuit(1, 0, 1).weights[0], r"w\[0\] of another circuit"),
        (lambda c: c.unitary([[1, 1], [0, 1]], [0]), "not unitary"),
        (lambda c: c.unitary(np.full((2, 2), np.nan), [0]), "not unitary"),
        (lambda c: c.unitary(np.eye(2), [0, 1]), r"shape \(4, 4\)"),
        (lambda c: c.unitary(np.eye(32), range(5)), "1 to 4 qubits"),
        (lambda c: c.unitary([[c.features[0], 0], [0, 1]], 0), "constant matrix"),
        (lambda c: c.pauli_rotation(1, "XZ"), "no Pauli word"),
        (lambda c: c.pauli_rotation(1, "X0 Z0"), "a qubit twice"),
        (lambda c: c.pauli_rotation(1, "X5"), "qubit 5"),
        (lambda c: c.bind([1, 2]), r"shape \(1,\)"),
        (lambda c: c.bind([np.nan]), "weight 0 is nan"),
        (lambda c: c.bind([1j]), "real numbers"),
        (lambda c: c.bind(torch.ones(1, requires_grad=True)), "requires grad"),
        (lambda _: qdp.Circuit(1025), "num_qubits"),
        (lambda _: qdp.Circuit(2, 3, start="angle"), "rows of 2 values"),
        (lambda _: qdp.Circuit(2, 2, start="angle", bit_order="big"), "bit order 'little'"),
        (lambda c: qdp.Circuit(3, 2, start=c), "start must be"),
        (lambda _: qdp.Circuit(2, bit_order="middle"), "bit_order"),
    ],
)
def test_a_slip_is_named_and_changes_nothing(build, message):
    circuit = qdp.Circuit(3, 2, 1).h(0)
    with pytest.raises(qdp.QdpError, match=message):
        build(circuit)
    assert circuit == qdp.Circuit(3, 2, 1).h(0)


@pytest.fixture(params=["cpu", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
def each_engine(request):
    return qdp.QdpEngine(backend=request.param, precision="float64")


def test_a_call_that_does_not_fit_is_named(each_engine):
    circuit = qdp.Circuit(2, 2, 1)
    circuit.rx(np.log(circuit.features[0]) * circuit.weights[0], 0).cx(0, 1)
    bound, rows = circuit.bind([1]), np.ones((20, 2))
    for call in (each_engine.encode, each_engine.measure, lambda *given: list(each_engine.stream(*given))):
        for given, message in [
            ((rows, None, circuit), "bind"),
            ((rows[:, :1], None, bound), "takes rows of 2 values, but these have 1"),
            ((rows, 3, bound), "has 2 qubits, but num_qubits is 3"),
            ((rows * 1j, None, bound), "real values"),
            ((rows - 2 * (np.arange(20) >= 13)[:, None], None, bound), "row 13: an angle is NaN"),
            ((np.array([[1, 1], [1, np.inf]]), None, bound), "row 1: a value is NaN or infinite"),
        ]:
            with pytest.raises(qdp.QdpError, match=message):
                call(*given)
    for call in (each_engine.encode_batch_tc, lambda *given: each_engine.encode_pages(*given, page_qubits=1)):
        with pytest.raises(qdp.QdpError, match=r"tensor.core|pages"):
            call(rows, None, bound)
    with pytest.raises(qdp.InvalidInputError, match=r"row 1: .*index"):
        each_engine.encode([[1], [4]], None, qdp.Circuit(2, 1, start="basis").h(0))


def test_a_call_uses_the_circuit_as_it_stands_and_keepers_keep_a_copy(cpu):
    circuit, rows = qdp.Circuit(1, 1), np.array([[0.5], [2.0]])
    circuit.ry(circuit.features[0], 0)
    before = cpu.encode(rows, None, circuit).to_numpy()
    loader = qdp.QuantumDataLoader(encoding_method=circuit).source(rows).backend("cpu")
    kernel, encoder = qdp.sklearn.QuantumKernel(circuit).fit(rows), qdp.torch.Encoder(None, circuit)
    matrix, layer = kernel.transform(rows), qdp.torch.QuantumLayer(circuit)
    stream = cpu.stream(torch.tensor(rows), None, circuit)
    circuit.ry(circuit.features[0], 0)
    assert np.allclose(joined(stream), before)
    assert np.allclose(cpu.encode(rows / 2, None, circuit).to_numpy(), before)
    assert np.allclose(joined(loader), before)
    assert np.allclose(encoder(torch.tensor(rows)), before)
    assert np.allclose(layer(torch.tensor(rows)), np.cos(rows))
    assert np.array_equal(kernel.transform(rows), matrix)


def test_circuits_compare_by_content_and_pickle(cpu):
    spec = random_spec(4, 50, start="angle", features=4)
    (x, weights), circuit, twin = inputs(spec, 2), spec.circuit(), spec.circuit()
    np.exp(twin.features[::-1] + 17)  # Expressions that no gate uses are not content.
    assert circuit == twin != twin.bind(weights) == circuit.bind(weights) != circuit.bind(weights + 1)
    assert copy.copy(twin).h(0) != twin == circuit
    assert len(repr(circuit)) < 120
    for own in (circuit, circuit.bind(weights)):
        stored = pickle.dumps(own)
        assert b"_circuit" not in stored
        assert pickle.loads(stored) == copy.deepcopy(own) == own
    loaded = pickle.loads(stored)
    loaded.rx(0 * loaded.features[0], 0)
    assert oracle.error(cpu.encode(x, None, loaded).to_torch(), spec.states(x, weights)) < 1e-12
    with pytest.raises(qdp.InvalidInputError, match="version 3"):
        qdp.Circuit(1).__setstate__(circuit.__getstate__() | {"version": 3})


def test_bind_compiles_nothing_and_keeps_its_own_values(cpu, monkeypatch):
    spec = random_spec(3, 9)
    (x, weights), circuit = inputs(spec, 2), spec.circuit()
    cpu.encode(x, None, circuit.bind(weights + 1))
    monkeypatch.setattr("qdp._run.executable._compiled", None)
    bound, expected = circuit.bind(weights), spec.states(x, weights.copy())
    weights[:] = 0
    assert (bound.num_weights, len(bound.weights)) == (0, 0)
    assert oracle.error(cpu.encode(x, None, bound).to_torch(), expected) < 1e-12


def test_a_circuit_is_freed_without_the_collector(engine):
    gc.disable()
    try:
        circuit = random_spec(3, 9, weights=0).circuit()
        engine.encode([1, 2, 3], None, circuit), engine.measure([1, 2, 3], None, circuit)
        made = [*map(weakref.ref, [circuit._program, *circuit._program.cache.values()])]
        del circuit
        assert [each() for each in made] == [None] * 3
    finally:
        gc.enable()


def test_a_deep_expression(engine):
    circuit = qdp.Circuit(1, 1, 1)
    angle = circuit.weights[0]
    for _ in range(50_000):
        angle = angle + circuit.features[0]
    circuit = pickle.loads(pickle.dumps(circuit.rx(angle, 0)))
    x = torch.tensor([[1e-5]], dtype=torch.float64, device=engine.backend, requires_grad=True)
    qdp.torch.measure(x, None, circuit, weights=[0.5]).backward()
    assert x.grad.item() == pytest.approx(-50_000 * np.sin(1.0))


@pytest.mark.large
def test_a_million_gates(cpu):
    circuit = qdp.Circuit(2, 1).x(0)
    for _ in range(333_333):
        circuit.crx(circuit.features[0], 0, 1).cz(1, 0).z(1)
    with pytest.raises(qdp.InvalidInputError, match="1,000,000 gates"):
        circuit.h(0)
    assert cpu.measure([1e-6], None, circuit)[0] == pytest.approx([-1, np.cos(0.333333)], abs=1e-8)


def test_streams_loaders_kernels_and_estimates(each_engine, tmp_path):
    spec = random_spec(5, 30)
    x, weights = inputs(spec, 70)
    circuit, expected = spec.circuit().bind(weights), spec.states(x, weights).numpy()
    np.save(path := tmp_path / "rows.npy", x)
    assert np.allclose(joined(each_engine.stream(path, None, circuit, batch_size=16)), expected)
    loader = qdp.QuantumDataLoader(batch_size=16, encoding_method=circuit).backend(each_engine.backend)
    assert next(iter(loader)).shape == (16, 32)
    assert np.allclose(joined(pickle.loads(pickle.dumps(loader.source(path)))), expected, atol=1e-6)
    matrix = qdp.fidelity_kernel(x, x[0], circuit, engine=each_engine)
    assert np.allclose(matrix, np.abs(expected @ expected[:1].conj().T) ** 2)
    if each_engine.backend != "pytorch":
        fresh = qdp.QdpEngine(backend=each_engine.backend)
        fresh.encode(x, None, circuit)
        assert qdp.estimate_memory(5, 70, circuit, backend=fresh.backend) == fresh.memory_stats().peak_bytes


def test_a_basis_embedding_takes_one_integer(each_engine):
    basis = encodings.BasisEmbedding()
    bits = each_engine.encode([[1, 1, 0], [0, 0, 1]], 3, basis).to_numpy()
    for method in (basis, qdp.Circuit(3, 1, start=basis)):
        assert np.allclose(each_engine.encode([[6], [1]], 3, method).to_numpy(), bits)
        assert np.allclose(qdp.torch.encode(torch.tensor([[6], [1]]), 3, method), bits, atol=1e-7)
        assert np.allclose(
            each_engine.measure([6], 3, method, readout=readouts.Probabilities([0, 1])), [0, 0, 0, 1]
        )
    assert np.array_equal(qdp.fidelity_kernel([[6], [1]], [[6]], basis, num_qubits=3), [[1], [0]])
    with pytest.raises(qdp.InvalidInputError, match="not a bit"):
        each_engine.encode([6], None, basis)
