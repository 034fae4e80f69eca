"""`QuantumLayer`, and `qdp.torch` under PyTorch's transforms, compiler, autocast and CUDA graphs."""

import copy
import io
import math
import os

import numpy as np
import pytest
import torch
from torch import func

import qdp
from qdp import encodings, readouts
from qdp.torch import Encoder, QuantumLayer, encode, measure
from testing.circuits import distance, inputs, layered_spec, random_spec
from testing.samples import METHODS, rows_for

SPEC = random_spec(3, 12)
CIRCUIT, Z = SPEC.circuit(), readouts.Expectations()


def ours(x, weights):
    return measure(x, None, CIRCUIT, weights=weights)


def exact(x, weights):
    return SPEC.read(SPEC.states(x.reshape(-1, 3), weights), Z)


@pytest.fixture
def both(place):
    return [*map(place, inputs(SPEC, 5))]


def loss(function):
    return lambda *arguments: function(*arguments).sin().sum()


def looped(function, *stacks):
    results = [function(*items) for items in zip(*stacks, strict=True)]
    return (
        torch.stack(results)
        if torch.is_tensor(results[0])
        else [*map(torch.stack, zip(*results, strict=True))]
    )


def assert_close(actual, expected, tolerance=1e-10):
    pairs = [(actual, expected)] if torch.is_tensor(actual) else zip(actual, expected, strict=True)
    assert all(distance(a, b) < tolerance for a, b in pairs)


def test_func(both):
    (x, weights), slopes = both, func.grad(loss(exact), (0, 1))
    many = weights + x[:, :1]
    assert_close(func.grad(loss(ours), (0, 1))(*both), slopes(*both))
    assert_close(func.jacrev(ours, (0, 1))(*both), torch.autograd.functional.jacobian(exact, tuple(both)))
    assert_close(func.jacrev(ours, 1)(x, many), torch.autograd.functional.jacobian(exact, (x, many))[1])
    assert_close(func.vmap(ours, (1, None))(x.T, weights)[:, 0], exact(*both))
    assert_close(func.vmap(ours, (None, 0))(x, many), looped(exact, [x] * 5, many))
    assert_close(func.vmap(func.grad(loss(ours), (0, 1)), (0, None))(*both), looped(slopes, x, [weights] * 5))
    assert_close(func.grad(loss(func.vmap(ours)), (0, 1))(x, many), slopes(x, many))
    assert_close(
        func.vmap(func.vmap(ours, (0, None)), (None, 0))(x, many)[:, :, 0], looped(exact, [x] * 5, many)
    )


@pytest.mark.parametrize("method", ["amplitude", "angle", "iqp", encodings.ZZFeatureMap()], ids=str)
def test_func_on_built_in_encodings(place, method):
    def first(x):
        return encode(x, 3, method).real[:, 1:3]

    x = place(rows_for(method, 3, 4))
    assert_close(
        func.vmap(func.jacrev(first))(x),
        looped(lambda row: torch.autograd.functional.jacobian(first, row), x),
    )


def test_precision_and_forms_of_weights(both):
    x, weights = both
    for rows, given, dtype in [
        (x.float(), weights, torch.float64),
        (x, weights.float(), torch.float64),
        (x.float(), weights.tolist(), torch.float32),
        (x, weights.tolist(), torch.float64),
        (x.half(), weights.bfloat16(), torch.float32),
        (x.T.contiguous().T, weights.repeat_interleave(2)[::2], torch.float64),
    ]:
        result = ours(rows, given)
        assert result.dtype == dtype
        assert_close(
            result,
            exact(rows, torch.as_tensor(given, dtype=torch.float64)),
            1e-5 if dtype == torch.float32 else 1e-11,
        )
    for given, message in [
        (None, "bind"),
        (weights[:2], "has 4 weights"),
        (weights * 1j, "real"),
        (weights.to("meta"), "are on meta"),
    ]:
        with pytest.raises(qdp.QdpError, match=message):
            ours(x, given)


@pytest.mark.parametrize(
    "method", [*METHODS, CIRCUIT.bind([1, 2, 3, 4]), qdp.Circuit(3, 8, start="amplitude").h(0)], ids=str
)
def test_without_validation_a_bad_row_alone_is_nan(place, method):
    x = place(rows_for(method, 3, 4).astype(np.float32))
    good = encode(x, 3, method), measure(x, 3, method)
    for value in (math.nan, math.inf, *[0] * (getattr(method, "start", method) == "amplitude")):
        x[2, -1 if value else slice(None)] = value
        for actual, expected in zip(
            (Encoder(3, method, validate=False)(x), measure(x, 3, method, validate=False)), good, strict=True
        ):
            assert actual[2].isnan().all()
            assert torch.equal(actual[[0, 1, 3]], expected[[0, 1, 3]])
        with pytest.raises(qdp.InvalidInputError, match="row 2"):
            measure(x, 3, method)


def test_the_layer(backend):
    torch.manual_seed(0)
    layer = QuantumLayer(CIRCUIT, readouts.BlochVectors()).to(backend)
    assert [*layer.state_dict()] == ["weight"]
    assert torch.equal(
        layer.weight.cpu(),
        torch.empty(4).uniform_(0, 2 * math.pi, generator=torch.Generator().manual_seed(0)),
    )
    x = torch.randn(2, 5, 3, device=backend)
    assert_close(
        layer(x).flatten(0, 1), SPEC.read(SPEC.states(x.flatten(0, 1), layer.weight), layer.readout), 1e-5
    )
    assert (layer(x[0, 0]).shape, layer(x[:0]).shape, layer(x[0, :0]).shape) == (
        (3, 3),
        (0, 5, 3, 3),
        (0, 3, 3),
    )
    torch.save(layer, saved := io.BytesIO())
    for twin in (
        copy.deepcopy(layer),
        torch.load(io.BytesIO(saved.getvalue()), weights_only=False),
        QuantumLayer(CIRCUIT, layer.readout, weights=layer.weight),
    ):
        assert torch.equal(twin(x), layer(x))
    assert layer.double()(x).dtype == torch.float64
    for arguments, message in [
        ({"circuit": "angle"}, "takes a qdp.Circuit"),
        ({"weights": [1]}, "4 weights"),
        ({"readout": readouts.Probabilities([3])}, "qubit 3"),
    ]:
        with pytest.raises(qdp.InvalidInputError, match=message):
            QuantumLayer(**{"circuit": CIRCUIT} | arguments)


def hybrid(backend, quantum=None):
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Linear(5, 3), quantum or QuantumLayer(CIRCUIT), torch.nn.Linear(3, 2)
    ).to(backend)


def step(model, x, run=None):
    return torch.autograd.grad((run or model)(x).square().sum(), [*model.parameters()])


def test_autocast(backend):
    model, x = hybrid(backend), torch.randn(6, 5, device=backend)
    with torch.autocast(backend, torch.bfloat16):
        assert model[:2](x).dtype == torch.float32
        narrow = step(model, x)
    assert_close(narrow, step(model, x), 0.3)


def test_compile(backend):
    model = hybrid(backend)
    compiled = torch.compile(model, fullgraph=True, backend="inductor" if backend == "cuda" else "aot_eager")
    for shape in [(3, 5), (7, 5), (2, 4, 5)]:
        x = torch.randn(shape, device=backend)
        assert_close(step(model, x, compiled), step(model, x), 1e-4)


def test_a_compiled_call_follows_its_circuit(place):
    circuit, x = qdp.Circuit(1, 1), place([[0.5]])

    @torch.compile(fullgraph=True, backend="aot_eager")
    def run(x):
        return measure(x, None, circuit, readout=readouts.Probabilities([0]))

    for count in (1, 2):
        circuit.ry(circuit.features[0], 0)
        assert run(x)[0, 0].item() == pytest.approx(math.cos(count / 4) ** 2)


def test_compile_with_a_data_map():
    x = torch.rand(2, 3)
    for kind in (encodings.PauliFeatureMap, encodings.ZZFeatureMap):
        module = Encoder(None, kind(data_map_func=np.sum))
        compiled = torch.compile(module, fullgraph=kind is encodings.PauliFeatureMap, backend="aot_eager")
        assert torch.equal(compiled(x), module(x))


def test_an_exported_model_holds_its_circuit(run_python, tmp_path):
    model, x = hybrid("cpu"), torch.ones(2, 5)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    printed = run_python(
        "import torch, qdp.torch; print(torch.export.load('model.pt2').module()(torch.ones(2, 5))[0, "
        "0].item())"
    )
    assert float(printed) == pytest.approx(model(x)[0, 0].item())


def test_the_pytorch_back_end(both, monkeypatch):
    native = func.grad(loss(ours), (0, 1))(*both)
    monkeypatch.setattr("qdp._backend._forced", qdp.Backend.PYTORCH)
    assert_close(func.grad(loss(ours), (0, 1))(*both), native)


class Read(torch.nn.Module):
    def __init__(self, method):
        super().__init__()
        self.encoder = Encoder(None, method, validate=False)

    def forward(self, x):
        return self.encoder(x).real[:, :3]


@pytest.mark.gpu
@pytest.mark.torch_cache
@pytest.mark.parametrize(
    "make",
    [
        lambda: QuantumLayer(SPEC.circuit()),
        lambda: QuantumLayer(random_spec(14, 30).circuit(), readouts.Expectations(["X0", "Z13", "Y5 Z1"])),
        lambda: QuantumLayer(random_spec(3, 9, start="amplitude").circuit()),
        lambda: Read(CIRCUIT.bind([1, 2, 3, 4])),
        *(
            lambda method=method: Read(method)
            for method in ("amplitude", "angle", "iqp", encodings.ZZFeatureMap())
        ),
    ],
)
def test_a_whole_step_in_a_cuda_graph(make):
    model, x = hybrid("cuda", make()), torch.randn(6, 5, device="cuda")
    with torch.cuda.stream(side := torch.cuda.Stream()):
        step(model, x)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = step(model, x)
    for _ in range(2):
        with torch.no_grad():
            x.normal_()
            for parameter in model.parameters():
                parameter += 0.1
        graph.replay()
        assert_close(captured, step(model, x), 1e-5)


@pytest.mark.gpu
def test_a_step_never_waits_for_the_gpu():
    spec = layered_spec(14)
    layer, x = QuantumLayer(spec.circuit()).cuda(), torch.ones(4, 14, device="cuda")
    step(layer, x)
    torch.cuda.synchronize()
    torch.cuda._sleep(2_000_000_000)
    (slept := torch.cuda.Event()).record()
    step(layer, x)
    assert not slept.query() or "PYTORCH_NO_CUDA_MEMORY_CACHING" in os.environ


def small_layer(backend):
    circuit = qdp.Circuit(2, 2, 2)
    circuit.ry(circuit.features[0] * circuit.weights[0], 0).cx(0, 1).ry(
        circuit.features[1] + circuit.weights[1], 1
    )
    return qdp.torch.QuantumLayer(circuit).to(backend), torch.rand(3, 2, device=backend)


def test_a_compiled_or_functionalized_transform(backend):
    layer, x = small_layer(backend)
    slope = torch.func.grad(lambda x: layer(x).square().sum())
    compiled = torch.compile(slope, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x), slope(x))
    torch.testing.assert_close(
        *(torch.autograd.grad(each(x).sum(), layer.weight) for each in (compiled, slope))
    )
    curvature = torch.func.hessian(lambda x: layer(x).square().sum())
    torch.testing.assert_close(torch.compile(curvature, fullgraph=True, backend="aot_eager")(x), curvature(x))
    torch.testing.assert_close(torch.func.functionalize(slope)(x), slope(x))
    torch.testing.assert_close(torch.vmap(torch.func.functionalize(layer))(x), layer(x))
    pair = torch.func.functionalize(layer)(x), layer(x)
    torch.testing.assert_close(*([each, *torch.autograd.grad(each.sum(), layer.weight)] for each in pair))


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_of_which_one_run_is_observed(backend, is_reentrant):
    layer, x = small_layer(backend)
    [expected] = torch.autograd.grad(layer(x).sum(), layer.weight)
    with torch.device(backend):
        loss = torch.utils.checkpoint.checkpoint(layer, x.requires_grad_(), use_reentrant=is_reentrant).sum()
    loss.backward()
    torch.testing.assert_close(layer.weight.grad, expected)


@pytest.mark.parametrize("shape", [(5000,), (40, 5000)])
def test_weights_that_no_gate_reads(backend, shape):
    read, results = [4999, 3, 1700], []
    weights, x = torch.rand(shape, device=backend), torch.rand(40, 2, device=backend)
    for own, places in ((weights, read), (weights[..., read], range(3))):
        circuit = qdp.Circuit(2, 2, own.shape[-1], start="angle")
        a, b, c = circuit.weights[[*places]]
        circuit.ry(a, 0).cx(0, 1).rx(b * c, 1).ry(a + circuit.features[0], 0)
        torch.full_like(own, np.nan)  # The gradient may get its memory.
        values = qdp.torch.measure(x, None, circuit, weights=(own := own.clone().requires_grad_()))
        results.append((values, *torch.autograd.grad(values.square().sum(), own)))
    (values, slopes), (expected, few) = results
    torch.testing.assert_close((values, slopes[..., read]), (expected, few))
    assert slopes.count_nonzero() == few.count_nonzero()


@pytest.mark.gpu
@pytest.mark.torch_cache
def test_second_derivatives_in_a_cuda_graph():
    layer, x = small_layer("cuda")

    def slopes_step():
        rows = x.detach().requires_grad_()
        [slopes] = torch.autograd.grad(layer(rows).sum(), rows, create_graph=True)
        return torch.autograd.grad(slopes.square().sum(), layer.weight)

    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        slopes_step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = slopes_step()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(captured, slopes_step())
