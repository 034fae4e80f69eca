"""Dense blocks, real circuits, signs and wide rotations against the oracle, at each size where the code
changes path."""

import numpy as np
import pytest
import torch

import qdp
from qdp import encodings, readouts
from testing.circuit.test_gradients import assert_gradients, gradients, run
from testing.circuits import (
    KINDS,
    SHAPES,
    TOLERANCE,
    distance,
    inputs,
    kind_spec,
    phased_spec,
    readouts_for,
    shaped_spec,
)

pytestmark = pytest.mark.usefixtures("_whole_states")


def assert_exact(backend, spec, x, weights, all_readouts):
    tensors = [torch.tensor(each, device=backend) for each in (x, weights)]
    states = spec.states(*tensors)
    for readout in all_readouts:
        assert (
            distance(run(*tensors, spec.circuit(), readout), spec.read(states, readout))
            < TOLERANCE[weights.dtype.name]
        )
    assert_gradients(backend, spec, x, weights, all_readouts)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("qubits", [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14])
def test_random_circuits(backend, precision, kind, qubits):
    spec, chosen = kind_spec(kind, qubits), readouts_for(qubits)
    assert_exact(backend, spec, *inputs(spec, 3, precision), [chosen[1], (None, *chosen)[qubits % 7]])


@pytest.mark.parametrize("shape", [*SHAPES, "bricks2", "bricks4"])
@pytest.mark.parametrize("qubits", [6, 10, 13])
def test_layers(backend, precision, shape, qubits):
    spec = shaped_spec(shape, qubits, 3)
    spec.weights += 1
    assert_exact(backend, spec, *inputs(spec, 2, precision), [readouts.Expectations()])


@pytest.mark.parametrize("qubits", [3, 9, 13])
@pytest.mark.parametrize("form", ["real", "complex rows", "complex padding"])
def test_real_gates_after_amplitudes(backend, precision, qubits, form):
    start = encodings.AmplitudeEmbedding(pad_with=0.5j if form == "complex padding" else 0.5)
    spec = kind_spec("real", qubits, start=start, features=5, uses_features=False)
    x, weights = inputs(spec, 3, precision)
    assert_exact(
        backend,
        spec,
        x + 1j * x[::-1] if form == "complex rows" else x,
        weights,
        [None, readouts.BlochVectors()],
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("qubits", [5, 7, 8, 9, 11, 12, 14])
def test_one_row_has_the_bits_that_it_has_among_others(backend, precision, kind, qubits):
    spec = kind_spec(kind, qubits)
    (x, weights), circuit = inputs(spec, 17, precision), spec.circuit()
    for readout in (None, readouts_for(qubits)[1]):
        found = []
        for rows in (x[:1], x):
            tensors = [
                torch.tensor(each, device=backend, requires_grad=True)
                for each in (rows, np.tile(weights, (len(rows), 1)))
            ]
            result = run(*tensors, circuit, readout)[0]
            found.append(
                [result, *(each[0] for each in torch.autograd.grad(result.real[::2].sum(), tensors))]
            )
        assert all(map(torch.equal, *found))


@pytest.mark.parametrize("qubits", [3, 9, 12, 14])
def test_phases_that_rows_share(backend, precision, qubits):
    """Many rows look them up or work them out together, unless each has weights of its own."""
    spec = phased_spec(qubits)
    (x, weights), circuit, found = inputs(spec, 1 << 18 - qubits, precision), spec.circuit(), []
    assert_exact(backend, spec, x[:2], weights, [readouts.BlochVectors()])
    for rows, own in [(x[-1:], weights), (x, weights), (x, np.vstack([x[1:, :1] * weights, weights]))]:
        tensors = [torch.tensor(each, device=backend, requires_grad=True) for each in (rows, own)]
        result = run(*tensors, circuit, readouts.Expectations("X0 Y2"))[-1]
        found.append(torch.cat([result, torch.autograd.grad(result.sum(), tensors[0])[0][-1]]))
    assert all(torch.equal(found[0], each) for each in found[1:])


@pytest.mark.parametrize("kind", ["blocks", "real"])
def test_a_thousand_gates_stay_within_the_bounds(backend, precision, kind):
    spec = kind_spec(kind, 9, 991)
    assert_exact(backend, spec, *inputs(spec, 2, precision), [None])


def test_a_matrix_that_is_nearly_unitary_keeps_the_norm_and_the_gradient(backend):
    matrix = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 16)).view(complex))[0].astype("complex64")
    circuit = qdp.Circuit(3, 3)
    circuit.ry(circuit.features, range(3))
    for _ in range(100):
        circuit.unitary(matrix, range(3))
    x = torch.ones(1, 3, dtype=torch.float64, device=backend, requires_grad=True)
    assert qdp.torch.encode(x, None, circuit).norm().item() == pytest.approx(1, abs=1e-12)
    assert torch.autograd.gradcheck(lambda own: qdp.torch.measure(own, None, circuit), x)


def test_a_bad_angle_in_a_block_spoils_only_its_row(backend):
    circuit = qdp.Circuit(10, 1).h(range(10)).cx(1, 2)
    for gate in (circuit.rxx, circuit.ryy, circuit.rzx):
        gate(np.log(circuit.features[0]), 0, 1)
    x = np.array([[2.0], [-1], [3]])
    [slopes] = gradients(lambda own: qdp.torch.measure(own, None, circuit, validate=False), [x], backend)
    assert slopes.isnan().ravel().tolist() == [False, True, False]
    with pytest.raises(qdp.InvalidInputError, match="row 1"):
        qdp.torch.measure(torch.tensor(x, device=backend), None, circuit)
