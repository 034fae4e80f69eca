"""`qdp.mixed` and traced noise, beside `default.mixed`."""

import pickle

import numpy as np
import pytest
import torch
from scipy.stats import unitary_group

import qdp
from testing.with_pennylane.test_device import W, X, _doubles, assert_same, jax, layers, qml  # noqa: F401

KRAUS = unitary_group.rvs(8, random_state=0)[:, :4].reshape(2, 4, 4)
CHANNELS = {
    "AmplitudeDamping": lambda p: qml.AmplitudeDamping(p, 1),
    "GeneralizedAmplitudeDamping": lambda p: qml.GeneralizedAmplitudeDamping(p, p / 2, 1),
    "PhaseDamping": lambda p: qml.PhaseDamping(p, 1),
    "DepolarizingChannel": lambda p: qml.DepolarizingChannel(p, 1),
    "BitFlip": lambda p: qml.BitFlip(p, 1),
    "PhaseFlip": lambda p: qml.PhaseFlip(p, 1),
    "ResetError": lambda p: qml.ResetError(p, p / 2, 1),
    "PauliError": lambda p: qml.PauliError("XY", p, [2, 0]),
    "t2 below t1": lambda p: qml.ThermalRelaxationError(p, 2.0, 1.0, 0.3, 1),
    "t2 above t1": lambda p: qml.ThermalRelaxationError(p, 2.0, 3.0, 0.3, 1),
    "QubitChannel": lambda p: (qml.QubitChannel([*KRAUS], [3, 1]), qml.RX(p, 0)),
}
MEASUREMENTS = {
    "expval": lambda: (qml.expval(qml.Z(0) @ qml.Y(1)), qml.expval(0.5 * qml.X(2) + qml.Z(1))),
    "var": lambda: qml.var(qml.X(1)),
    "probs": lambda: qml.probs([2, 1]),
    "state": lambda: qml.state(),
    "density_matrix": lambda: qml.density_matrix([3, 1]),
    "others": lambda: (
        qml.purity([0, 1]),
        qml.vn_entropy([1]),
        qml.expval(qml.Hermitian(KRAUS[0] + KRAUS[0].conj().T, [1, 0])),
    ),
}


def both(function, backend="cpu", readout_prob=None, **options):
    devices = (
        qml.device("qdp.mixed", 4, readout_prob=readout_prob, backend=backend),
        qml.device("default.mixed", 4, readout_prob=readout_prob),
    )
    return [qml.QNode(function, device, **options) for device in devices]


def noisy(inputs, weights):
    layers(inputs, weights)
    qml.AmplitudeDamping(0.2, 1), qml.CNOT([1, 2]), qml.DepolarizingChannel(0.1, 2)


@pytest.fixture
def _natively(monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("the tape was handed over")

    monkeypatch.setattr("pennylane.devices.qubit_mixed.simulate", refuse)


@pytest.mark.usefixtures("_natively")
@pytest.mark.parametrize("name", CHANNELS)
def test_each_channel_and_its_gradient(backend, name):
    def function(p):
        layers(X[0], W), CHANNELS[name](p), layers(X[1], W)
        return qml.probs([0, 1])

    ours, theirs = both(function, backend)
    assert_same(ours(0.3), theirs(0.3), 1e-7)
    slope = (theirs(0.3001) - theirs(0.2999)) / 2e-4
    assert np.allclose(torch.autograd.functional.jacobian(ours, torch.tensor(0.3).double()), slope, atol=1e-6)


@pytest.mark.usefixtures("_natively")
@pytest.mark.parametrize("x", [X[0], X[:2]], ids=["one row", "broadcast"])
@pytest.mark.parametrize("name", MEASUREMENTS)
@pytest.mark.parametrize(
    "convert", [np.asarray, torch.tensor, jax.numpy.asarray], ids=["numpy", "torch", "jax"]
)
def test_types_shapes_and_values(name, x, convert):
    ours, theirs = both(lambda *own: (noisy(*own), MEASUREMENTS[name]())[1])
    assert_same(ours(convert(x), convert(W)), theirs(convert(x), convert(W)), 1e-7)


def test_readout_errors():
    """`default.mixed` fails on its own `readout_prob`."""
    exact = both(lambda: (noisy(X[0], W), qml.expval(qml.X(1)), qml.probs(2), qml.density_matrix(0))[1:])[1]()
    expected = 0.8 * exact[0], 0.8 * exact[1] + 0.1, exact[2]
    for at, measure in enumerate(
        (lambda: qml.expval(qml.X(1)), lambda: qml.probs(2), lambda: qml.density_matrix(0))
    ):
        for others in ([], [qml.purity(0)]):
            node = both(lambda: (noisy(X[0], W), measure(), *map(qml.apply, others))[1:], readout_prob=0.1)[0]  # noqa: B023
            assert np.allclose(node()[0], expected[at], atol=1e-7)


@pytest.mark.usefixtures("_natively")
def test_gradients_in_every_framework():
    def function(x, weights):
        qml.AmplitudeEmbedding(x, [2, 0], normalize=True), noisy(X[0], weights)
        return qml.expval(qml.Z(2))

    ours, theirs = both(function)
    for gradient in (
        lambda node: qml.grad(node)(qml.numpy.array(X[1]), qml.numpy.array(W)),
        lambda node: jax.jit(jax.grad(node, (0, 1)))(X[1], W),
        lambda node: torch.autograd.functional.jacobian(node, (torch.tensor(X[1]), torch.tensor(W))),
    ):
        expected = qml.grad(theirs)(qml.numpy.array(X[1]), qml.numpy.array(W))
        assert all(np.allclose(*pair, atol=1e-7) for pair in zip(gradient(ours), expected, strict=True))


def with_measurements(inputs, weights):
    layers(inputs, weights)
    first, second = qml.measure(0, reset=True), qml.measure(1)
    qml.H(1)
    qml.cond(first & ~second, qml.RY, qml.RX)(inputs[0], 2)
    qml.cond(first, qml.CNOT)([2, 0])
    return qml.probs(range(4))


def test_measurements_inside_a_circuit(cpu):
    expected = qml.QNode(with_measurements, qml.device("default.qubit"))(X[0], W)
    traced = qdp.Circuit.from_pennylane(with_measurements, 4, 4, {"weights": W.shape})
    assert np.allclose(
        cpu.measure(X[:1], None, traced, readout=qdp.readouts.Probabilities(), weights=W.ravel()), expected
    )
    assert np.allclose(qml.QNode(with_measurements, qml.device("qdp.mixed", 6))(X[0], W), expected)


MODEL = qml.NoiseModel({qml.noise.op_eq(qml.CNOT): lambda gate, **_: qml.PhaseDamping(0.2, gate.wires[1])})


@pytest.mark.parametrize(
    "add",
    [
        lambda node: node,
        lambda node: qml.add_noise(node, MODEL),
        lambda node: qml.noise.insert(node, qml.BitFlip, 0.1),
    ],
)
def test_traced_functions_and_the_layer(cpu, add, request):
    def function(inputs, weights):
        noisy(inputs, weights)
        return [qml.expval(qml.Z(wire)) for wire in range(4)]

    node, shapes = add(both(function)[1]), {"weights": W.shape}
    expected = np.transpose([node(row, W) for row in X[:2]]).T
    traced = qdp.Circuit.from_pennylane(node, 4, 4, shapes)
    assert np.allclose(cpu.measure(X[:2], None, traced, weights=W.ravel()), expected, atol=1e-7)
    request.getfixturevalue("_natively")
    request.getfixturevalue("monkeypatch").setattr(qml.devices.DefaultMixed, "execute", None)
    layer = qdp.pennylane.TorchLayer(node, shapes, {"weights": torch.tensor(W)})
    assert np.allclose(layer(torch.tensor(X[:2])).detach(), expected, atol=1e-6)


def test_a_bad_strength_and_a_pickle():
    device = pickle.loads(pickle.dumps(qml.device("qdp.mixed", 1, precision="float32")))
    node = qml.QNode(lambda p: (qml.BitFlip(p, 0), qml.expval(qml.Z(0)))[1], device)
    assert (device.precision, node(0.25)) == ("float32", 0.5)
    for bad in (1.5, torch.tensor(-0.1, requires_grad=True)):
        with pytest.raises(ValueError, match=r"probability|interval"):
            node(bad)
