"""Shots in JAX: drawn values with exact derivatives."""

import functools

import numpy as np
import pytest

import qdp
from qdp.readouts import Samples
from testing.circuits import inputs, random_spec

jax = pytest.importorskip("jax")
SPEC = random_spec(3, 10)
X, WEIGHTS = inputs(SPEC, 50, np.float32)


@pytest.fixture(autouse=True)
def _on_the_device(backend):
    with jax.default_device(jax.devices(backend)[0]):
        yield


def model(weights, key=None, x=X):
    return qdp.jax.measure(
        x, None, SPEC.circuit(), weights=weights, shots=None if key is None else 64, key=key
    )


def test_values_follow_the_key_and_derivatives_are_exact():
    keys = jax.random.split(jax.random.key(0), 2)
    first, second = (jax.jit(model)(WEIGHTS, key) for key in keys)
    assert np.array_equal(first * 32, (first * 32).round())
    assert 0.05 < (first - model(WEIGHTS)).std() < 0.14
    assert not np.array_equal(first, second)
    assert np.array_equal(jax.vmap(model, (None, 0))(WEIGHTS, keys), [first, second])
    assert np.array_equal(jax.vjp(functools.partial(model, key=keys[0]), WEIGHTS)[0], first)
    for way in (jax.jacrev, jax.hessian):
        assert np.allclose(way(model)(WEIGHTS, keys[0], X[:2]), way(model)(WEIGHTS, None, X[:2]), atol=1e-5)


@pytest.mark.parametrize("is_wide", [False, True])
def test_samples(is_wide):
    with jax.enable_x64(is_wide):
        rows = np.diag([1.0, 1, 0, 1])
        samples = qdp.jax.measure(rows, readout=Samples(), shots=2, key=jax.random.PRNGKey(0))
    assert samples.dtype == ("int64" if is_wide else "int32")
    assert samples.tolist() == [[0, 0], [1, 1], [-1, -1], [3, 3]]


def test_shots_need_a_key():
    with pytest.raises(qdp.InvalidInputError, match="key"):
        qdp.jax.measure(X, shots=10)
