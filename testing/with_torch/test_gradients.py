"""`qdp.torch`: native gradients against finite differences and against autograd through the oracle."""

import io

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import qdp
import qdp.torch
from qdp import _methods, encodings
from qdp._run.executable import executable_for
from testing import oracle
from testing.samples import METHODS, rows_for

CONTINUOUS = [
    *(method for method in METHODS if not _methods.is_discrete(method)),
    *map(encodings.AngleEmbedding, "YZ"),
    encodings.IQPEmbedding(4, [(1, 0), (0, 1)]),
    encodings.ZZFeatureMap(alpha=0.7),
]
continuous = pytest.mark.parametrize("method", CONTINUOUS, ids=str)


def gradients(encode, rows, device, dtype=None):
    x = torch.tensor(rows, device=device).to(dtype).requires_grad_()
    states = encode(x)
    noise = torch.randn(states.shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    return torch.autograd.grad(states, x, noise.to(states))[0]


def assert_gradients(method, rows, qubits, device):
    single = rows.dtype in (np.float32, np.complex64)
    actual = gradients(lambda x: qdp.torch.encode(x, qubits, method), rows, device)
    exact = torch.complex128 if np.iscomplexobj(rows) else torch.float64
    expected = gradients(lambda x: oracle.states(method, x, qubits, device), rows, device, exact)
    error = (actual - expected).abs().max() / expected.abs().max()
    assert error < (3e-5 if single else 1e-11), qubits


@continuous
def test_gradcheck(place, method):
    x = place(rows_for(method, 3, 2)).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: qdp.torch.encode(x, 3, method), x)


@pytest.mark.parametrize("method", [*CONTINUOUS, "basis", encodings.BasisEmbedding()], ids=str)
def test_opcheck(place, method):
    x = place(rows_for(method, 3, 4, np.float32)).requires_grad_(not _methods.is_discrete(method))
    text = executable_for(_methods.program_of(method), None, x.shape[1], 3).text
    results = torch.library.opcheck(torch.ops.qdp.encode, (x, 3, text))
    assert set(results.values()) == {"SUCCESS"}


@continuous
def test_each_size(backend, precision, method):
    for qubits in (*range(2, 12), 13, 14) if backend == "cpu" else range(2, 18):
        assert_gradients(method, rows_for(method, qubits, (300 >> qubits) + 2, precision), qubits, backend)


@pytest.mark.parametrize("method", ["amplitude", "angle", "iqp", encodings.IQPEmbedding(3)], ids=str)
def test_one_qubit(backend, precision, method):
    assert_gradients(method, rows_for(method, 1, 5, precision), 1, backend)


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize(
    "method", ["amplitude", "angle", "iqp", encodings.ZZFeatureMap(reps=3, entanglement="linear")], ids=str
)
def test_large_states_and_batches(precision, method):
    assert_gradients(method, rows_for(method, 20, 1, precision), 20, "cuda")
    # More rows than share one working space.
    x = torch.tensor(rows_for(method, 16, 3, precision), device="cuda").repeat(200, 1).requires_grad_()
    qdp.torch.encode(x, 16, method).real[:, ::3].sum().backward()
    assert torch.equal(x.grad[:3], x.grad[-3:])
    torch.cuda.empty_cache()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize("method", ["amplitude", encodings.AmplitudeEmbedding(0.5 + 1j)], ids=str)
def test_short_and_complex_amplitudes(backend, dtype, method):
    for width, qubits in [(3, 2), (50, 8), (5000, 14)]:
        rows = np.random.default_rng(0).normal(size=(3, 2 * width)).view(complex)
        assert_gradients(
            method, (rows if np.dtype(dtype).kind == "c" else rows.real).astype(dtype), qubits, backend
        )


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_amplitudes(backend, scale):
    assert_gradients("amplitude", rows_for("amplitude", 4, 2) * scale, 4, backend)


def test_fewer_angles_than_qubits(backend):
    assert_gradients(encodings.AngleEmbedding(), rows_for("angle", 3, 4), 12, backend)


@pytest.mark.parametrize("encode", [qdp.torch.encode, lambda x: qdp.torch_ref.encode(x, None)])
def test_known_gradients(place, encode):
    x = place(np.array([1.0, 0, 0, 0])).requires_grad_()
    encode(x)[0, 1].real.backward()
    assert x.grad.tolist() == [0, 1, 0, 0]
    x = place(np.array([0.6, 0.8])).requires_grad_()
    probabilities = encode(x).abs() ** 2
    (probabilities[0, 0] - probabilities[0, 1]).backward()
    assert x.grad.tolist() == pytest.approx([1.536, -1.152])


def test_a_state_that_is_left_unscaled_passes_its_gradient_on(place):
    x = place(np.array([[0.6, 0.8]])).requires_grad_()
    qdp.torch.encode(x, 1, encodings.AmplitudeEmbedding())[0, 1].real.backward()
    assert x.grad.tolist() == [[0, 1]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_dtypes_and_views(backend, dtype):
    x = torch.arange(6, dtype=dtype, device=backend).view(3, 2).requires_grad_()
    states = qdp.torch.Encoder(3, "angle")(x.T)
    assert (states.dtype, states.device) == (
        torch.complex128 if dtype == torch.float64 else torch.complex64,
        x.device,
    )
    states.conj().sum().abs().backward()
    exact = x.detach().double().requires_grad_()
    oracle.states("angle", exact.T, 3, backend).sum().abs().backward()
    assert torch.allclose(x.grad.double(), exact.grad, atol=0.02)


@pytest.mark.parametrize("method", ["amplitude", encodings.ZZFeatureMap()], ids=str)
def test_compile(backend, method):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, 4), qdp.torch.Encoder(None, method)).to(backend)
    compiled = torch.compile(model, fullgraph=True, backend="inductor" if backend == "cuda" else "aot_eager")
    for count in (3, 7):
        x = torch.randn(count, 5, device=backend)
        eager, fused = (
            torch.autograd.grad(run(x).real[:, 1].sum(), model[0].weight)[0] for run in (model, compiled)
        )
        assert torch.allclose(eager, fused, atol=1e-4)


def test_tracers_see_the_operators_and_plain_calls_skip_them(place):
    x = place([[1.0, 2.0], [3.0, 4.0]]).requires_grad_()

    def slope(x):
        return torch.autograd.grad(qdp.torch.encode(x, 2, "angle").real.sum(), x)[0]

    traced = make_fx(slope)(x)
    assert {torch.ops.qdp.encode.default, torch.ops.qdp.encode_backward.default} <= {
        node.target for node in traced.graph.nodes
    }
    assert torch.equal(traced(2 * x), slope(2 * x))
    assert qdp.torch.encode(x.to("meta"), 2, "angle").shape == (2, 4)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        slope(x)
    assert not any(event.name.startswith("qdp::") for event in profile.events())


def test_a_batch_of_incoming_gradients(place):
    x = place([[1.0, 2.0]])
    looped, batched = (
        torch.autograd.functional.jacobian(lambda x: qdp.torch.encode(x, 2, "angle").real, x, vectorize=way)
        for way in (False, True)
    )
    assert torch.equal(looped, batched)


def test_a_model_can_be_saved():
    torch.save(qdp.torch.Encoder(2, encodings.IQPEmbedding(2)), saved := io.BytesIO())
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    assert torch.equal(loaded(torch.ones(2)), qdp.torch.encode(torch.ones(2), 2, encodings.IQPEmbedding(2)))


def test_what_is_not_supported_raises(backend):
    x = torch.ones(1, 2, device=backend, requires_grad=True)
    for method in (encodings.BasisEmbedding(), encodings.ZFeatureMap(data_map_func=np.sum)):
        with pytest.raises(qdp.InvalidInputError, match="cannot be differentiated"):
            qdp.torch.encode(x, 2, method)
        with forward_ad.dual_level(), pytest.raises(qdp.InvalidInputError, match="cannot be differentiated"):
            qdp.torch.encode(forward_ad.make_dual(x.detach(), x.detach()), 2, method)
        assert (
            oracle.error(qdp.torch.encode(x.detach(), 2, method), oracle.states(method, x.detach(), 2)) < 2e-6
        )
    with pytest.raises(qdp.InvalidInputError, match="row 0"):
        qdp.torch.encode(x * 0)


@pytest.mark.gpu
@pytest.mark.torch_cache
def test_results_are_pytorchs_and_on_its_stream():
    x = torch.ones(8, 16, device="cuda", requires_grad=True)
    expected = torch.autograd.grad(qdp.torch.encode(2 * x, 16, "angle").real.sum(), x)[0]
    torch.cuda.synchronize()
    before = torch.cuda.memory_allocated()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        states = qdp.torch.encode(2 * x, 16, "angle")
        assert torch.cuda.memory_allocated() - before >= states.nbytes
        torch.cuda._sleep(50_000_000)
        assert torch.equal(torch.autograd.grad(states.real.sum(), x)[0], expected)
