"""Shots in PyTorch: drawn values with exact derivatives."""

import io
import pickle

import pytest
import torch

import qdp
from qdp.readouts import BlochVectors, Samples
from testing.circuits import inputs, random_spec

SPEC = random_spec(3, 30)


@pytest.fixture
def layers(backend):
    weights = torch.tensor(inputs(SPEC, 1)[1], device=backend)
    return [
        qdp.torch.QuantumLayer(SPEC.circuit(), BlochVectors(), weights=weights, shots=own)
        for own in (64, None)
    ]


@pytest.fixture
def x(backend):
    return torch.tensor(inputs(SPEC, 50)[0], device=backend, requires_grad=True)


def is_drawn(values, exact):
    return bool((values * 32 == (values * 32).round()).all() and 0.05 < (values - exact).std() < 0.14)


@pytest.mark.parametrize("forced", [None, "pytorch"])
def test_values_are_drawn_and_derivatives_are_exact(layers, x, forced, monkeypatch):
    monkeypatch.setattr("qdp._backend._forced", forced and qdp.Backend(forced))
    assert is_drawn(*(layer(x) for layer in layers))
    for way in (
        lambda layer: torch.autograd.grad(layer(x).sum(), layer.weight)[0],
        lambda layer: torch.autograd.functional.hessian(lambda own: layer(own).sum(), x[:2]),
        *([] if forced else [lambda layer: torch.func.jvp(layer, (x,), (x,))[1]]),
    ):
        assert torch.allclose(*map(way, layers))


def test_draws_follow_pytorchs_generator(layers, x):
    torch.manual_seed(0)
    first, second = layers[0](x), layers[0](x)
    torch.manual_seed(0)
    with torch.no_grad():
        assert torch.equal(pickle.loads(pickle.dumps(layers[0]))(x), first)
    assert not torch.equal(first, second)


def test_vmap_compile_and_export(layers, x):
    layer, exact = layers[0], layers[1](x)
    assert is_drawn(torch.vmap(layer, randomness="different")(x), exact)
    assert torch.equal(*torch.vmap(layer, randomness="same")(x[:1].expand(2, -1)))
    torch.export.save(torch.export.export(layer, (x,)), stored := io.BytesIO())
    for model in (
        torch.compile(layer, fullgraph=True, backend="aot_eager"),
        torch.export.load(stored).module(),
    ):
        assert is_drawn(values := model(x), exact)
        assert not torch.equal(values, model(x))
        assert torch.allclose(
            *(torch.autograd.grad(own.sum(), x, retain_graph=True)[0] for own in (values, exact))
        )


def test_samples_and_their_bad_rows(backend):
    layer = qdp.torch.QuantumLayer(qdp.Circuit(2, 4, start="amplitude"), Samples(), shots=3).to(backend)
    x = torch.eye(4, device=backend)
    assert layer(x.expand(2, 4, 4)).tolist() == [[[row] * 3 for row in range(4)]] * 2
    x[2, 2] = 0
    with pytest.raises(qdp.InvalidInputError, match="row 2"):
        layer(x)
    layer.validate, layer.shots = False, 1
    assert layer(x).tolist() == [[0], [1], [-1], [3]]


@pytest.mark.gpu
@pytest.mark.torch_cache
def test_a_replayed_graph_draws_anew():
    from benchmark.suites.circuits import in_a_graph

    x, weights = (torch.tensor(each, device="cuda") for each in inputs(SPEC, 50))
    layer = qdp.torch.QuantumLayer(SPEC.circuit(), BlochVectors(), weights=weights, shots=64)
    replay = in_a_graph(lambda: layer(x))
    first, layer.shots = replay().clone(), None
    assert is_drawn(first, layer(x))
    assert not torch.equal(first, replay())
