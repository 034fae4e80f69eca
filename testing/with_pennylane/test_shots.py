"""Shots on our devices have the types, shapes and statistics of PennyLane's own."""

import numpy as np
import pytest
import torch

import qdp
from testing.with_pennylane.test_device import W, X, _doubles, assert_same, jax, layers, qml  # noqa: F401

MATRIX = np.array([[1, 2 - 1j], [2 + 1j, 0]]) / 3
MEASUREMENTS = {
    "words": lambda: (
        qml.expval(qml.Z(0)),
        qml.var(2 * qml.X(1)),
        qml.expval(qml.Y(0) @ qml.X(1)),
        qml.expval(qml.I(2)),
    ),
    "sums": lambda: (
        qml.expval(qml.Z(0) + 0.5 * qml.X(0) - 1),
        qml.expval(qml.Hamiltonian([1, -1], [qml.Z(1), qml.Z(2)])),
    ),
    "probs": lambda: qml.probs([2, 1]),
    "probs in a basis": lambda: qml.probs(op=qml.X(1)),
    "matrices": lambda: (qml.expval(qml.Hermitian(MATRIX, 3)), qml.var(qml.Hermitian(MATRIX, 2))),
    "counts": lambda: (qml.counts(wires=[3, 0]), qml.probs(1), qml.counts(qml.Y(1), all_outcomes=True)),
    "all counts": lambda: qml.counts(all_outcomes=True),
}


def nodes(measure, shots, name="qubit", backend="cpu"):
    def function(x):
        layers(x, W)
        if name == "mixed":
            qml.AmplitudeDamping(0.3, 1)
        return measure()

    devices = qml.device(f"qdp.{name}", 4, seed=1, backend=backend), qml.device(f"default.{name}", 4, seed=1)
    return [qml.QNode(function, device, shots=shots) for device in devices]


@pytest.fixture(autouse=True)
def _drawn_by_the_core(monkeypatch):
    for module in ("simulation", "mixed"):
        monkeypatch.setattr(f"qdp._pennylane.{module}.measure_final_state", None)


def shares(result):
    """Counts become frequencies, which one tolerance fits."""
    if isinstance(result, dict):
        return {key: np.float64(count / sum(result.values())) for key, count in result.items()}
    return type(result)(map(shares, result)) if isinstance(result, tuple | list) else result


@pytest.mark.parametrize("name", ["qubit", "mixed"])
@pytest.mark.parametrize("kind", MEASUREMENTS)
@pytest.mark.parametrize(("shots", "x"), [(30_000, X[0]), ((30_000, 70_000), X[:2])], ids=["one", "many"])
def test_types_shapes_and_means(backend, name, kind, shots, x):
    assert_same(*(shares(node(x)) for node in nodes(MEASUREMENTS[kind], shots, name, backend)), 0.08)


@pytest.mark.parametrize("x", [X[0], X[:2], torch.tensor(X[0])], ids=["one row", "broadcast", "torch"])
def test_samples(backend, x):
    pair = nodes(
        lambda: (qml.sample(), qml.sample(wires=[2, 0]), qml.sample(qml.X(1)), qml.expval(qml.X(1))),
        (5, 1),
        backend=backend,
    )
    ours, theirs = (node(x) for node in pair)
    assert_same(ours, theirs, 2.1)
    every, some, signs, mean = ours[0]
    assert np.array_equal(every[..., [2, 0]], some)
    assert np.allclose(signs.mean(-1), mean)


def test_spreads_and_correlations():
    def measure():
        total = qml.Z(0) + qml.Z(1) + qml.X(0) @ qml.X(1) + qml.Z(2)
        return (
            qml.expval(qml.Z(0)),
            qml.expval(qml.Z(1)),
            qml.expval(qml.X(0)),
            qml.expval(total),
            qml.var(qml.Z(0)),
        )

    ours, theirs = (np.cov(node(np.tile(X[2], (3000, 1)))) for node in nodes(measure, 20))
    assert (abs(ours - theirs) < 0.18 * np.sqrt(np.outer(theirs.diagonal(), theirs.diagonal()))).all()


def test_a_billion_shots():
    ours = nodes(MEASUREMENTS["counts"], 10**9)[0](X[0])
    assert sum(ours[0].values()) == 10**9
    assert np.allclose(ours[1], nodes(lambda: qml.probs(1), None)[1](X[0]), atol=1e-4)


def test_a_traced_key():
    @jax.jit
    def drawn(key, angle):
        node = qml.QNode(
            lambda: (qml.RX(angle, 0), qml.sample(wires=0), qml.expval(qml.Z(0)))[1:],
            qml.device("qdp.qubit", 1, seed=key),
            shots=2000,
            diff_method=None,
        )
        return node()

    (first, mean), (second, _) = (drawn(jax.random.key(seed), 1.0) for seed in (0, 1))
    assert not np.array_equal(first, second)
    assert np.allclose([1 - 2 * first.mean(), mean], np.cos(1), atol=0.1)


def test_nan_has_no_samples():
    with pytest.raises(qdp.InvalidInputError, match="NaN"):
        nodes(qml.sample, 5)[0](np.full(4, np.nan))
