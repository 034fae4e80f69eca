"""Templates, matrices and coefficients as inputs of the device, tapes as one batch, and higher
derivatives."""

import numpy as np
import pytest
import torch
from scipy.stats import unitary_group

from qdp._pennylane import frameworks, runs
from testing.with_pennylane.test_device import ARRAYS, W, X, _doubles, assert_same, both, jax, layers, qml  # noqa: F401

FLAT, BITS = np.tile(W.ravel(), 3), np.array([1, 1, 0, 0, 0, 0])
SINGLES, DOUBLES = qml.qchem.excitations(2, 6)
CHAIN = qml.dot([0.5, -1, 0.3], [qml.X(0) @ qml.X(1), qml.Z(1), qml.Y(1) @ qml.Z(2)])
TEMPLATES = {
    "AllSinglesDoubles": lambda w: qml.AllSinglesDoubles(w[:8], range(6), BITS, SINGLES, DOUBLES),
    "UCCSD": lambda w: qml.UCCSD(w[:8], range(6), *qml.qchem.excitations_to_wires(SINGLES, DOUBLES), BITS),
    "kUpCCGSD": lambda w: qml.kUpCCGSD(w[:18].reshape(1, 18), range(6), init_state=BITS),
    "GateFabric": lambda w: qml.GateFabric(w[:8].reshape(2, 2, 2), range(6), BITS, include_pi=True),
    "ParticleConservingU2": lambda w: qml.ParticleConservingU2(w[:11].reshape(1, 11), range(6), BITS),
    "RandomLayers": lambda w: [qml.RandomLayers(w[:8].reshape(2, 4), range(6), seed=seed) for seed in (1, 2)],
    "fermions": lambda w: (
        qml.FermionicSingleExcitation(w[0], [4, 0, 1, 2]),
        qml.ctrl(qml.FermionicDoubleExcitation(w[1], [0, 3, 1], [2, 4]), 5),
        qml.adjoint(qml.FermionicDoubleExcitation(w[2], [0, 1], [2, 3, 4, 5])),
    ),
    "product formulas": lambda w: (
        [qml.TrotterProduct(CHAIN, w[0], 2, order) for order in (1, 2, 4)],
        qml.ApproxTimeEvolution(CHAIN, w[1], 2),
    ),
    "a trained Hamiltonian": lambda w: qml.ApproxTimeEvolution(
        qml.Hamiltonian(w[2:4], [qml.X(0), qml.Y(0) @ qml.Z(4)]), w[4], 2
    ),
    "evolutions": lambda w: (
        qml.evolve(CHAIN, w[0]),
        qml.ctrl(qml.evolve(2 * qml.Z(0) + qml.X(3) @ qml.X(4), w[1]), 5),
    ),
}


def scrambled(gates, result):
    def function(w):
        qml.StronglyEntanglingLayers(FLAT[:18].reshape(1, 6, 3), range(6))
        gates(w)
        qml.H(1), qml.CNOT([1, 4])
        return result()

    return function


@pytest.fixture
def traces(monkeypatch):
    made, trace = [], runs.Run._traced
    monkeypatch.setattr(runs.Run, "_traced", lambda *arguments: made.append(1) or trace(*arguments))
    return made


@pytest.mark.parametrize("name", TEMPLATES)
def test_templates(backend, name, traces):
    ours, theirs = both(scrambled(TEMPLATES[name], qml.state), 6, backend)
    for w in (FLAT, -FLAT):
        traces.clear()
        assert_same(ours(w), theirs(w))
    assert not traces or name == "a trained Hamiltonian"
    nodes = both(scrambled(TEMPLATES[name], lambda: qml.expval(qml.X(0) @ qml.Z(4) + qml.Y(2))), 6, backend)
    assert_same(*(torch.autograd.functional.jacobian(node, torch.tensor(FLAT)) for node in nodes))


def derivative(framework, function, at, order):
    """Each but the last is along a fixed direction."""

    def in_torch(inner):
        return lambda own: torch.autograd.grad(inner(own.requires_grad_()), own, create_graph=True)[0]

    slope = {"torch.func": torch.func.grad, "torch": in_torch, "jax": jax.grad, "autograd": qml.grad}[
        framework
    ]
    at, direction = map(ARRAYS[framework.removesuffix(".func")], (at, np.cos(at)))
    for _ in range(order - 1):
        function = (lambda inner: lambda own: (slope(inner)(own) * qml.math.detach(direction)).sum())(
            function
        )
    return np.array(slope(function)(at).tolist())


@pytest.mark.parametrize(
    ("framework", "wires"),
    [("torch.func", [2]), ("jax", [3, 0]), ("autograd", [4, 1, 2]), ("torch", [1, 3, 0, 4])],
    ids=str,
)
def test_matrices_have_derivatives_by_their_elements(backend, framework, wires):
    size = 1 << len(wires)
    matrix, changes = (
        unitary_group.rvs(size, random_state=0),
        np.random.default_rng(0).normal(size=(3, size, 2 * size)),
    )
    convert = torch.tensor if "torch" in framework else np.asarray

    def gates(w):
        own = convert(matrix) + sum(w[at] * convert(changes[at].view(complex)) for at in range(3))
        qml.QubitUnitary(own, wires), qml.RX(w[0] + 1, wires[0])
        qml.ControlledQubitUnitary(own, [5, *wires], [0]) if framework != "autograd" else qml.adjoint(
            qml.QubitUnitary(own, wires)
        )

    nodes = both(scrambled(gates, lambda: qml.expval(qml.X(0) @ qml.Z(4) + qml.Y(2))), 6, backend)
    for order in (1, 2):
        ours, theirs = (derivative(framework, node, np.array([1e-5, 0, 0]), order) for node in nodes)
        assert np.allclose(ours, theirs, rtol=0, atol=1e-10 * abs(theirs).max())


@pytest.mark.parametrize("framework", ARRAYS)
def test_new_values_compile_nothing(backend, framework, traces):
    def function(one, real, many, factors):
        (
            layers(X[0], W),
            qml.QubitUnitary(one, 1),
            qml.QubitUnitary(real, [3, 0]),
            qml.QubitUnitary(many, [2, 0, 1]),
        )
        return qml.expval(qml.Hamiltonian(factors, [qml.X(0), qml.Z(1) @ qml.Y(2)])), qml.expval(
            factors[0] * qml.Z(3)
        )

    ours, theirs = both(function, backend=backend)
    for seed in range(2):
        traces.clear()
        random = np.random.default_rng(seed)
        values = (
            unitary_group.rvs(2, random_state=random),
            np.linalg.qr(random.normal(size=(4, 4)))[0],
            unitary_group.rvs(8, 3, random),
            random.normal(size=2),
        )
        assert_same(*(node(*map(ARRAYS[framework], values)) for node in (ours, theirs)))
    assert not traces


@pytest.mark.parametrize(
    "matrix", [np.eye(2), [[0, 1], [1, 0]], [[0, 1j], [-1, 0]], np.diag([1j, -1]), np.diag([1, 0])], ids=str
)
def test_special_matrices(matrix):
    ours, theirs = both(
        lambda: (layers(X[0], W), qml.ctrl(qml.QubitUnitary(np.array(matrix), 1), 0), qml.state())[2]
    )
    assert_same(ours(), theirs())


@pytest.mark.parametrize("framework", ["torch", "jax", "autograd"])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_higher_derivatives_with_coefficients_and_amplitudes(backend, framework, order):
    def function(w):
        qml.AmplitudeEmbedding(w[:4], [0, 1], normalize=True)
        qml.RY(w[0] * w[4], 1), qml.CRX(w[5], [1, 2]), qml.IsingYY(w[4], [0, 2])
        return qml.expval(qml.Hamiltonian([w[6], 0.5], [qml.X(0) @ qml.Z(2), qml.Y(1)]))

    ours, theirs = (derivative(framework, node, FLAT[:7], order) for node in both(function, 3, backend))
    assert np.allclose(ours, theirs, rtol=0, atol=1e-10 * abs(theirs).max())


def test_forward_mode_in_autograd():
    make_jvp = pytest.importorskip("autograd").make_jvp
    node = both(lambda w: (layers(X[0], w), qml.expval(qml.Z(0) @ qml.X(2)))[1], interface="autograd")[0]
    at = qml.numpy.array(W)
    hessian = qml.jacobian(qml.grad(node))(at).reshape(W.size, -1)
    assert make_jvp(node)(at)(W)[1] == pytest.approx((qml.grad(node)(at) * W).sum())
    assert np.allclose(make_jvp(qml.grad(node, 0))(at)(W)[1].ravel(), hessian @ W.ravel())


@pytest.mark.parametrize("shots", [None, 20_000])
def test_tapes_of_one_structure_are_one_batch(backend, shots, monkeypatch):
    calls, run = [], frameworks.Framework.run
    monkeypatch.setattr(frameworks.Framework, "run", lambda *arguments: calls.append(1) or run(*arguments))
    nodes = both(
        lambda w: (layers(X[:2], w), qml.expval(qml.Z(0)))[1], backend=backend, diff_method="parameter-shift"
    )
    ours, theirs = (qml.jacobian(qml.set_shots(node, shots))(qml.numpy.array(W)) for node in nodes)
    assert_same(ours, theirs, 0.04 if shots else 1e-10)
    assert len(calls) == 2


def test_metrics(backend):
    def function(w):
        for wire in range(2):
            qml.RX(w[0, wire, 0], wire), qml.RY(w[0, wire, 1], wire), qml.CNOT([wire, 1 - wire])
        return qml.expval(qml.Z(0))

    nodes = both(function, 2, backend)
    for way in (
        qml.adjoint_metric_tensor,
        qml.gradients.quantum_fisher,
        lambda node: qml.metric_tensor(node, approx="block-diag"),
        lambda node: lambda at: qml.QNGOptimizer(0.1, lam=0.01).step(node, at),
    ):
        assert np.allclose(*(way(node)(qml.numpy.array(W[:1, :2, :2])) for node in nodes))
