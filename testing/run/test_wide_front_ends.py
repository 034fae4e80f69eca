"""Wide circuits in JAX, PennyLane and Qiskit."""

import numpy as np
import pytest
import torch

import qdp
from qdp import encodings
from testing.circuits import (
    distance,
    inputs,
    shaped_spec,
)
from testing.wide import on_aer


def test_jax(backend):
    jax = pytest.importorskip("jax")
    spec = shaped_spec("ladder", 50, 2)
    arrays, circuit = inputs(spec, 3, "float32"), spec.circuit()
    tensors = [torch.tensor(each, requires_grad=True) for each in arrays]
    qdp.torch.measure(tensors[0], None, circuit, weights=tensors[1]).sum().backward()
    placed = jax.device_put(arrays, jax.devices(backend)[0])
    found = jax.jit(jax.grad(lambda x, own: qdp.jax.measure(x, None, circuit, weights=own).sum(), (0, 1)))(
        *placed
    )
    for own, other in zip(found, tensors, strict=True):
        assert distance(np.array(own), other.grad) < 1e-4


def test_pennylane():
    qml = pytest.importorskip("pennylane")

    @qml.qnode(qml.device("qdp.qubit", wires=100), interface="torch")
    def circuit(x):
        qml.AngleEmbedding(x, range(100), rotation="Y")
        for wire in range(99):
            qml.CNOT([wire, wire + 1])
        first = qml.expval(qml.Z(99)), qml.probs([50]), qml.var(qml.Z(3))
        return *first, qml.expval(qml.Hermitian(np.diag([1, -1]), 7)), qml.density_matrix([60])

    x = torch.rand(4, 100, dtype=torch.float64).div(5).requires_grad_()
    (mean, chances, variance, of_matrix, rho), exact = circuit(x), x.cos().cumprod(1)
    means = [mean, 2 * chances[:, 0] - 1, (1 - variance).sqrt(), of_matrix, 2 * rho[:, 0, 0].real - 1]
    assert distance(torch.stack(means, 1), exact[:, [99, 50, 3, 7, 60]]) < 1e-10
    assert distance(*(torch.autograd.grad(each.sum(), x)[0] for each in (mean, exact[:, 99]))) < 1e-10


def test_pennylane_with_noise():
    qml = pytest.importorskip("pennylane")

    @qml.qnode(qml.device("qdp.mixed", wires=60))
    def circuit(x):
        qml.AngleEmbedding(x, range(60), rotation="Y")
        for wire in range(59):
            qml.CNOT([wire, wire + 1])
            qml.BitFlip(0.01, wire + 1)
        return qml.expval(qml.Z(59))

    assert circuit(np.full(60, 0.1)) == pytest.approx(np.cos(0.1) ** 60 * 0.98**59)


def test_qiskit():
    pytest.importorskip("qiskit_machine_learning")
    from qiskit.circuit.library import real_amplitudes, zz_feature_map

    feature_map, ansatz = zz_feature_map(60, 1, "linear"), real_amplitudes(60, reps=1)
    x, weights = (
        np.random.default_rng(0).uniform(3, 3.2, (3, 60)),
        np.linspace(1.5, 1.6, 120) * np.repeat([1, 0.01], 60),
    )
    kernel = qdp.qiskit.FidelityKernel(feature_map=feature_map).evaluate(x)
    assert kernel == pytest.approx(
        qdp.fidelity_kernel(x, None, encodings.ZZFeatureMap(reps=1, entanglement="linear")), abs=1e-5
    )
    whole = feature_map.compose(ansatz)
    network = qdp.qiskit.EstimatorQNN(
        circuit=whole, input_params=feature_map.parameters, weight_params=ansatz.parameters
    )
    bound = qdp.Circuit.from_qiskit(
        whole.assign_parameters(dict(zip(ansatz.parameters, weights, strict=True)))
    )
    assert network.forward(x, weights) == pytest.approx(
        on_aer(bound, x, [" ".join(f"Z{k}" for k in range(60))]), abs=1e-6
    )
    assert network.backward(x, weights)[1].shape == (3, 1, 120)
