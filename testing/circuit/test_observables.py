"""Observables with large or sparse matrices, against the frameworks' own matrices."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import torch

import qdp
from qdp.readouts import Expectations
from testing.circuit.test_gradients import gradients
from testing.circuits import GRADIENT_TOLERANCE, TOLERANCE, distance, inputs, kind_spec

pytestmark = pytest.mark.usefixtures("_whole_states")

qml = pytest.importorskip("pennylane")
quantum_info = pytest.importorskip("qiskit.quantum_info")

RANDOM = np.random.default_rng(0)
SQUARE = RANDOM.normal(size=(128, 256)).view(complex) / 32
HERMITIAN, VECTOR, WIRES = (
    SQUARE + SQUARE.conj().T,
    SQUARE[0] / np.linalg.norm(SQUARE[0]),
    [6, 0, 8, 2, 3, 7, 4],
)
SPARSE = scipy.sparse.csr_matrix(HERMITIAN * (abs(HERMITIAN) > 0.12))
OF_PENNYLANE = {
    "Hermitian": lambda: qml.Hermitian(HERMITIAN, WIRES),
    "bits": lambda: qml.Projector([1, 0, 0, 1, 1, 1, 0], WIRES),
    "vector": lambda: qml.Projector(VECTOR, WIRES),
    "sparse": lambda: qml.SparseHamiltonian(SPARSE, WIRES),
    "product": lambda: qml.Y(1) @ qml.Projector(VECTOR, WIRES) @ qml.Z(5),
    "sum": lambda: (
        qml.X(2)
        - 0.5 * qml.Hermitian(HERMITIAN, WIRES)
        + qml.Hermitian(HERMITIAN[:2, :2], 1) @ qml.Projector(VECTOR, WIRES)
    ),
}


def assert_matches(backend, precision, spec, observable, matrix):
    """The matrix has qubit 0 for its most significant bit."""
    readout, arrays = Expectations([observable, "Z0"]), inputs(spec, 3, precision)
    index = torch.arange(1 << spec.qubits).reshape((2,) * spec.qubits)
    index = (index if spec.order == "big" else index.permute(*reversed(range(spec.qubits)))).ravel()

    def exact(x, weights):
        states = spec.states(x, weights)
        own = states[:, index]
        value = (own.conj() * (own @ torch.tensor(matrix, dtype=own.dtype, device=backend).T)).real.sum(
            1, keepdim=True
        )
        return torch.cat([value, spec.read(states, Expectations("Z0"))], 1)

    def ours(x, weights):
        return qdp.torch.measure(x, None, spec.circuit(), readout=readout, weights=weights)

    tensors = [torch.tensor(each, device=backend) for each in arrays]
    assert distance(ours(*tensors), exact(*tensors)) < TOLERANCE[precision]
    for own, expected in zip(
        gradients(ours, arrays, backend), gradients(exact, arrays, backend, True), strict=True
    ):
        assert distance(own, expected) < GRADIENT_TOLERANCE[precision] * expected.abs().max()
    tangents = (torch.func.jvp(each, (*tensors,), (*tensors,))[1] for each in (ours, exact))
    assert distance(*tangents) < 100 * TOLERANCE[precision]
    engine = qdp.QdpEngine(backend="pytorch", precision="float64")
    stored = pickle.loads(pickle.dumps(readout))
    assert (
        distance(
            engine.measure(arrays[0], None, spec.circuit(), readout=stored, weights=arrays[1]),
            exact(*tensors),
        )
        < 1e-6
    )


@pytest.mark.parametrize("name", OF_PENNYLANE)
@pytest.mark.parametrize(("kind", "order"), [("blocks", "big"), ("real", "little")])
def test_of_pennylane(backend, precision, name, kind, order):
    observable = OF_PENNYLANE[name]()
    matrix = (
        observable.sparse_matrix(range(9)).toarray() if name == "sparse" else qml.matrix(observable, range(9))
    )
    assert_matches(backend, precision, kind_spec(kind, 9, 24, order=order), observable, matrix)


@pytest.mark.parametrize("label", ["IIZ0I+IIX", "01+-rlY1r", "000000000"])
def test_of_qiskit(backend, precision, label):
    observable = 0.5 * quantum_info.SparseObservable(label) + quantum_info.SparseObservable("XXIIIIIII")
    matrix = (
        quantum_info.Operator(quantum_info.SparsePauliOp.from_sparse_observable(observable))
        .reverse_qargs()
        .data
    )
    assert_matches(backend, precision, kind_spec("words", 9, 24), observable, matrix)


def test_a_projector_on_many_qubits_is_not_spelled_out(engine):
    wide, x = qdp.Circuit(18, 18, start="angle"), RANDOM.random((2, 18))
    both = Expectations([quantum_info.SparseObservable("0" * 18), qml.Projector([1] * 18, range(18))])
    expected = np.stack([np.cos(x).prod(1), np.sin(x).prod(1)], 1) ** 2
    assert np.allclose(engine.measure(x, None, wide, readout=both), expected, rtol=1e-4, atol=0)


def test_a_matrix_travels_in_a_compiled_step(backend):
    layer = qdp.torch.QuantumLayer(kind_spec("real", 9, 8).circuit(), Expectations(OF_PENNYLANE["sum"]())).to(
        backend
    )
    x = torch.ones(2, 3, device=backend)
    torch.testing.assert_close(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), layer(x))


def test_what_is_refused(cpu):
    def measure(observable, qubits=9, **options):
        return cpu.measure(
            np.empty((1, 0)), None, qdp.Circuit(qubits), readout=Expectations(observable), **options
        )

    for attempt, cause in [
        (lambda: measure(qml.SparseHamiltonian(scipy.sparse.csr_matrix(SQUARE), WIRES)), "Hermitian"),
        (lambda: measure(OF_PENNYLANE["vector"](), 8), "qubit 8"),
        (lambda: measure(quantum_info.SparseObservable("0+")), "2 qubits"),
        (lambda: measure(OF_PENNYLANE["sparse"](), shots=10), "shots"),
        (lambda: measure(qml.Projector(torch.tensor(VECTOR, requires_grad=True), WIRES)), "grad"),
    ]:
        with pytest.raises(qdp.QdpError, match=cause):
            attempt()
