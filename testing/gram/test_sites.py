"""Kernel matrices from matrix product states."""

import numpy as np
import pytest
import torch

import qdp
from qdp import encodings
from testing.circuits import (
    GRADIENT_TOLERANCE,
    TOLERANCE,
    Gate,
    Spec,
    distance,
    inputs,
)
from testing.wide import local_spec


@pytest.mark.parametrize(
    ("seed", "qubits", "layers"), [(0, 2, 1), (1, 9, 1), (2, 10, 2), (3, 8, 2), (4, 12, 3), (5, 9, 3)]
)
def test_kernel_matrices_of_sites(any_engine, monkeypatch, qubits, seed, layers):
    monkeypatch.setenv("QDP_METHOD", "sweep")
    spec, precision = local_spec(qubits, seed, layers), any_engine.precision
    x, weights = (torch.tensor(each).requires_grad_() for each in inputs(spec, 83, precision))
    states = spec.states(x, weights.double())
    exact, given = (
        (states @ states.mH).abs().square(),
        torch.rand(83, 83, generator=torch.Generator().manual_seed(0)),
    )
    square = qdp.fidelity_kernel(x, None, spec.circuit(), weights=weights, engine=any_engine)
    assert distance(square, exact) < TOLERANCE[precision]
    assert torch.equal(square, square.T)
    assert (square.diagonal() == 1).all()
    part = qdp.fidelity_kernel(
        x[:5].detach(), x[3:].detach(), spec.circuit(), weights=weights.detach(), engine=any_engine
    )
    assert distance(part, exact[:5, 3:]) < TOLERANCE[precision]
    for own, other in zip(
        *(torch.autograd.grad((each * given).sum(), (x, weights)) for each in (square, exact)), strict=True
    ):
        assert distance(own, other) < GRADIENT_TOLERANCE[precision] * max(other.abs().max(), 1)


@pytest.mark.parametrize("reps", [1, 2, 3])
def test_a_feature_map_gives_the_same_kernel_either_way(any_engine, monkeypatch, reps):
    x, found = np.random.default_rng(0).uniform(0, 0.2, (20, 12)), []
    for own in ("sweep", "state"):
        monkeypatch.setenv("QDP_METHOD", own)
        maps = [
            encodings.ZZFeatureMap(reps=reps, entanglement="linear", data_map_func=each)
            for each in (None, np.sum)
        ]
        found.append([qdp.fidelity_kernel(x, None, qdp.Circuit(12, 12, start=maps[0]), engine=any_engine)])
        found[-1].append(qdp.fidelity_kernel(x, None, maps[1], engine=any_engine))
    assert np.array(found[0]) == pytest.approx(np.array(found[1]), abs=TOLERANCE[any_engine.precision])


def test_a_tiny_fidelity_keeps_its_digits(any_engine):
    spec = Spec(300, 300, 0, [Gate("ry", [k], lambda _, x, w, k=k: [x[k] / 2]) for k in range(300)])
    spec.gates += [Gate("cx", [k, k + 1]) for k in range(299)] + [
        Gate("rz", [k], lambda _, x, w: [0 * x[0]]) for k in range(300)
    ]
    x = np.outer([0, 1.883, 4], np.ones(300))
    found = qdp.fidelity_kernel(x, None, spec.circuit(), engine=any_engine)
    assert found[0, 1] == pytest.approx(np.cos(1.883 / 4) ** 600, rel=1e-3, abs=0)
    assert 1e-31 < found[0, 1] < 1e-29
    assert found[0, 2] < 1e-44
