"""Derivatives of the orders one to three in JAX, in every nesting of the two modes."""

import functools

import numpy as np
import pytest
import torch

import qdp
from qdp import encodings, readouts
from testing.circuit import test_derivatives as in_torch
from testing.circuits import GRADIENT_TOLERANCE, distance, inputs, random_spec, readouts_for
from testing.samples import rows_for

jax = pytest.importorskip("jax")
check_grads = pytest.importorskip("jax.test_util").check_grads


@pytest.fixture(autouse=True)
def _on_the_device(backend):
    with jax.enable_x64(), jax.default_device(jax.devices(backend)[0]):
        yield


def noise(like, seed):
    return in_torch.noise(torch.from_numpy(np.empty(like.shape, like.dtype)), seed).numpy()


def nested(function, modes, arrays):
    """As in PyTorch, whose gradients are the conjugates of JAX's."""

    def forward(inner, seed, *at):
        return jax.jvp(inner, at, tuple(noise(each, seed) for each in at))[1]

    def reverse(inner, seed, *at):
        result, pull_back = jax.vjp(inner, *at)
        return jax.numpy.concatenate([each.conj().ravel() for each in pull_back(noise(result, seed).conj())])

    for seed, mode in enumerate(modes):
        function = functools.partial(forward if mode == "f" else reverse, function, seed)
    return jax.jit(function)(*arrays)


def ours(circuit, readout, x, weights):
    call = qdp.jax.encode if readout is None else functools.partial(qdp.jax.measure, readout=readout)
    return call(x, None, circuit, weights=weights)


@pytest.mark.parametrize("modes", in_torch.NESTINGS)
@pytest.mark.parametrize("start", [None, "amplitude"])
def test_every_nesting(modes, start):
    seed = in_torch.NESTINGS.index(modes)
    spec = random_spec(3, 6, seed, start=start, uses_features=start is None or seed % 2)
    precision, readout = ("float64", "float32")[seed % 4 == 3], [None, *readouts_for(3)][seed % 7]
    x, weights = inputs(spec, 2, precision)
    arrays = x if spec.uses_features else x + 1j * x[::-1], weights
    wide = [torch.tensor(each.astype(np.result_type(each, float))) for each in arrays]
    expected = in_torch.nested(lambda *both: spec.read(spec.states(*both), readout), modes, wide)
    found = nested(functools.partial(ours, spec.circuit(), readout), modes, arrays)
    assert distance(np.array(found), expected) < GRADIENT_TOLERANCE[precision] * expected.abs().max()


@pytest.mark.parametrize("method", ["amplitude", "angle", encodings.ZZFeatureMap()], ids=str)
def test_built_in_encodings(method):
    check_grads(lambda x: qdp.jax.encode(x, 2, method), (rows_for(method, 2, 2),), 2, eps=1e-6)


def test_the_ways_of_jax():
    spec = random_spec(3, 10)
    (x, weights), circuit = inputs(spec, 2), spec.circuit()

    def loss(own, rows=x):
        return (ours(circuit, readouts.Expectations(), rows, own) ** 2).sum()

    def scanned(own):
        return jax.lax.scan(lambda total, row: (total + loss(own, row), None), 0.0, x)[0]

    expected = torch.func.hessian(
        lambda own: spec.read(spec.states(x, own), readouts.Expectations()).square().sum()
    )
    expected, slope = expected(torch.tensor(weights)), jax.linearize(jax.grad(loss), weights)[1]
    for found in (
        jax.hessian(loss)(weights),
        jax.jit(jax.jacfwd(jax.jacfwd(loss)))(weights),
        jax.jacrev(jax.jacfwd(jax.jit(loss)))(weights),
        jax.jacrev(jax.jacrev(jax.checkpoint(loss)))(weights),
        jax.vmap(jax.hessian(loss), (None, 0))(weights, x).sum(0),
        jax.hessian(lambda own: jax.vmap(loss, (None, 0))(own, x).sum())(weights),
        jax.hessian(scanned)(weights),
        jax.vmap(slope)(np.eye(4)),
        jax.vmap(jax.linear_transpose(slope, weights))(np.eye(4))[0],
    ):
        assert distance(np.array(found), expected) < 1e-9
