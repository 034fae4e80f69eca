"""What a layer does with a row that has no state."""

import pickle

import numpy as np
import pytest
import torch

import qdp
from qdp.encodings import AmplitudeEmbedding, BasisEmbedding


def layer_of(start=None, angle=lambda x: x[0], **options):
    circuit = qdp.Circuit(2, 4 if "mplitude" in str(start) else 2, 1, start=start)
    return qdp.torch.QuantumLayer(
        circuit.ry(circuit.weights[0] + angle(circuit.features), 0).cx(0, 1), **options
    )


CASES = [
    (layer_of("amplitude"), [1, 0, 0, 0], [0, 0, 0, 0]),
    (layer_of(AmplitudeEmbedding()), [1, 0, 0, 0], [1, 1, 0, 0]),
    (layer_of(BasisEmbedding()), [1, 0], [2, 0]),
    (layer_of(angle=lambda x: np.arcsin(x[0])), [1, 0], [2, 0]),
    (layer_of(angle=lambda x: x[1] / x[0]), [1, 0], [0, 1]),
    (layer_of(angle=lambda x: x[0] ** 0.5), [1, 0], [-1, 0]),
]


@pytest.mark.parametrize(("layer", "good", "bad"), CASES)
@pytest.mark.parametrize("forced", [None, "pytorch"])
def test_a_finite_row_raises_and_any_other_gives_nan(backend, layer, good, bad, forced, monkeypatch):
    monkeypatch.setattr("qdp._backend._forced", forced and qdp.Backend(forced))
    layer = pickle.loads(pickle.dumps(layer)).to(backend)
    x = torch.tensor([good, [np.nan, *good[1:]], [np.inf, *good[1:]], bad], device=backend)
    assert layer(x[:3]).isnan().all(1).tolist() == [False, True, True]
    for rows in (x, x.view(2, 2, -1)):
        with pytest.raises(qdp.InvalidInputError, match="row 3") as caught:
            layer(rows)
        assert caught.value.row == 3
    layer.weight.data.fill_(np.nan)
    assert layer(x).isnan().all()


def test_transforms_and_modes_raise_too(backend):
    layer, x = layer_of("amplitude").to(backend), torch.tensor([[1.0, 0, 0, 0], [0, 0, 0, 0]], device=backend)
    for call in (torch.vmap(layer), torch.func.grad(lambda x: layer(x).sum())):
        with pytest.raises(qdp.InvalidInputError, match="row 1"):
            call(x)
    with torch.device(backend), pytest.raises(qdp.InvalidInputError, match="row 1"):
        layer(x)


def test_tracing_and_validate_false_give_nan(backend):
    layer, x = layer_of("amplitude").to(backend), torch.tensor([[1.0, 0, 0, 0], [0, 0, 0, 0]], device=backend)
    for call in (
        torch.compile(layer, fullgraph=True, backend="aot_eager"),
        torch.export.export(layer, (x,)).module(),
        layer_of("amplitude", validate=False).to(backend),
    ):
        assert call(x).isnan().all(1).tolist() == [False, True]


@pytest.mark.gpu
@pytest.mark.torch_cache
def test_only_a_circuit_that_can_meet_such_a_row_waits():
    total, partial = layer_of("angle", lambda x: np.sin(x[0]) ** 2 / 3).cuda(), layer_of("amplitude").cuda()
    x = torch.ones(8, 4, device="cuda")
    total(x[:, :2]), partial(x)
    torch.cuda.set_sync_debug_mode("error")
    try:
        total(x[:, :2]).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = partial(x)
    x[3] = 0
    graph.replay()
    assert result.isnan().any(1).nonzero().tolist() == [[3]]
