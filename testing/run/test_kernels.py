"""Every kernel and launch shape on small inputs: the tests that `make sanitize` runs.

Input and result are exact allocations of their own, so that a sanitizer sees any access beyond them.
"""

import functools

import numpy as np
import pytest
import torch

import qdp
from qdp import encodings
from testing.circuits import KINDS, inputs, kind_spec, phased_spec, random_spec, readouts_for, shaped_spec
from testing.noise import noisy_layers, noisy_spec
from testing.samples import NAMED, rows_for

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("_whole_states")]
MAPS = [
    encodings.BasisEmbedding(),
    encodings.IQPEmbedding(),
    encodings.ZZFeatureMap(reps=3),
    encodings.ZFeatureMap(),
]


@pytest.fixture
def compare(precision):
    cupy = pytest.importorskip("cupy")
    gpu, cpu = (qdp.QdpEngine(backend=backend, precision=precision) for backend in ("cuda", "cpu"))

    def check(
        rows, qubits, method, view=lambda array: array, good=slice(None), validate=True, call="encode_batch"
    ):
        expected = cpu.encode_batch(view(rows)[good], qubits, method).to_numpy()
        with cupy.cuda.using_allocator(lambda size: cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)):
            data, out = view(cupy.asarray(rows)), cupy.empty((len(view(rows)), 2**qubits), expected.dtype)
        actual = getattr(gpu, call)(data, qubits, method, out=out, validate=validate).to_numpy()[good]
        assert np.linalg.norm(actual - expected, axis=1).max() < (4e-6 if precision == "float32" else 2e-12)

    return check


@pytest.mark.parametrize("method", [*NAMED, *MAPS], ids=str)
def test_sizes(compare, method):
    for qubits in (*range(1, 18), 19):
        compare(rows_for(method, qubits, (4200 >> qubits) + 2, np.float32), qubits, method)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64, np.complex64, np.complex128])
def test_odd_widths(compare, dtype):
    for width, qubits in [(3, 2), (50, 7), (784, 10), (40_001, 16)]:
        compare(np.random.default_rng(0).uniform(1, 99, (3, width)).astype(dtype), qubits, "amplitude")


@pytest.fixture
def _one_multiprocessor(monkeypatch):
    monkeypatch.setenv("QDP_MAX_MULTIPROCESSORS", "1")


@pytest.mark.usefixtures("_one_multiprocessor")
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_rows_in_two_passes(compare, dtype):
    rows = np.random.default_rng(0).uniform(1, 99, (2, 300_001)).astype(dtype)
    for method in ("amplitude", encodings.AmplitudeEmbedding(pad_with=2j)):
        compare(rows, 19, method)


@pytest.mark.parametrize("multiprocessors", ["4", "9", "20", "70"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.usefixtures("precision")
def test_rows_in_teams(request, monkeypatch, dtype, multiprocessors):
    """By the GPU's size, tiles are read twice, stashed, only held, or summed a row ahead."""
    monkeypatch.setenv("QDP_MAX_MULTIPROCESSORS", multiprocessors)
    monkeypatch.setenv("QDP_MAX_CLUSTER_BLOCKS", "1")
    compare, qubits = request.getfixturevalue("compare"), 22 - np.dtype(dtype).itemsize.bit_length()
    for width in (1 << qubits, (1 << qubits) - 70_002):
        rows = np.random.default_rng(0).uniform(1, 99, (13, width)).astype(dtype)
        rows[[1, 2, 5, 6, 7, 12]] *= np.finfo(dtype).smallest_normal
        compare(rows, qubits, "amplitude")
    compare(rows[:2], qubits, encodings.AmplitudeEmbedding(pad_with=2j))


def test_strides(compare):
    images = np.random.default_rng(0).random((5, 4, 3))
    compare(images, 4, "amplitude", lambda array: array.transpose(2, 1, 0)[:, ::-1, 1:])
    compare(images[0], 4, "angle", lambda array: array.T[::-1])


def test_a_separate_check(compare):
    compare(rows_for("angle", 21, 1), 21, "angle")


@pytest.mark.parametrize("method", NAMED)
@pytest.mark.parametrize("value", [np.nan, -1e300, 2.0**40])
def test_bad_rows_stay_in_bounds_without_validation(compare, method, value):
    for qubits in (3, 16):
        rows = rows_for(method, qubits, 2).astype(float)
        rows[1] = value
        compare(rows, qubits, method, good=slice(1), validate=False)


@pytest.mark.parametrize(
    "method", ["amplitude", encodings.AmplitudeEmbedding(1j), "angle", "iqp", MAPS[2]], ids=str
)
def test_backward(precision, method):
    for qubits in (1, 3, 5, 7, 10, 13, 15, 17):
        rows = rows_for(method, qubits, 3, precision)
        rows = rows[:, :-1] if isinstance(method, encodings.AmplitudeEmbedding) else rows
        found = []
        for device in ("cpu", "cuda"):
            x = torch.tensor(rows, device=device, requires_grad=True)
            qdp.torch.encode(x, qubits, method)[:, ::3].sum().mul(1 + 2j).imag.backward()
            found.append(x.grad.cpu())
        assert torch.allclose(*found, rtol=1e-3, atol=1e-3 * found[0].abs().max().item() + 1e-4)


@pytest.mark.parametrize("method", ["iqp", MAPS[2]], ids=str)
def test_tensor_cores(compare, method):
    for qubits in (9, 10, 11, 13, 14, 16, 19):
        compare(rows_for(method, qubits, 3 if qubits < 16 else 1), qubits, method, call="encode_batch_tc")


@pytest.mark.parametrize("method", [*NAMED, MAPS[1]], ids=str)
def test_pages(precision, method):
    engines = [qdp.QdpEngine(backend=backend, precision=precision) for backend in ("cuda", "cpu")]
    for qubits, size in [(5, 2), (15, 3), (15, 14), (23, 14)][: 3 + (method == "iqp")]:
        rows = rows_for(method, qubits, 1 + (qubits < 20))
        actual, expected = (
            next(engine.encode_pages(rows, qubits, method, page_qubits=size, pages=[1])) for engine in engines
        )
        assert np.linalg.norm(actual.to_numpy() - expected.to_numpy()) < (
            4e-6 if precision == "float32" else 2e-12
        )


@pytest.mark.parametrize("start", [None, "amplitude"])
@pytest.mark.parametrize("qubits", [1, 3, 5, 9, 10, 12, 14])
def test_circuits(precision, qubits, start):
    for count in (0, 25):  # Without entangling gates, expectations need no state.
        spec = random_spec(qubits, count, start=start, features=2)
        for readout in (None, *readouts_for(qubits)[1::3], readouts_for(qubits)[5]):
            found = []
            for device in ("cpu", "cuda"):
                x, weights = (
                    torch.tensor(each, device=device, requires_grad=True)
                    for each in inputs(spec, 3, precision)
                )
                call = (
                    qdp.torch.encode
                    if readout is None
                    else functools.partial(qdp.torch.measure, readout=readout)
                )
                result = call(x, None, spec.circuit(), weights=weights, validate=False).flatten(1)
                slopes = torch.autograd.grad(result[:, ::3].sum().mul(1 + 2j).imag, (x, weights))
                found.append([each.cpu() for each in (result, *slopes)])
            assert all(torch.allclose(a, b, rtol=1e-3, atol=1e-3) for a, b in zip(*found, strict=True))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("qubits", [2, 5, 8, 13])
def test_blocks_signs_and_shears(precision, qubits, kind):
    spec, found = kind_spec(kind, qubits, 24), []
    for device in ("cpu", "cuda"):
        x, weights = (
            torch.tensor(each, device=device, requires_grad=True) for each in inputs(spec, 2, precision)
        )
        result = qdp.torch.measure(x, None, spec.circuit(), readout=readouts_for(qubits)[1], weights=weights)
        [first] = torch.autograd.grad(result.sum(), x, create_graph=True)
        found.append([each.cpu() for each in (result, first, *torch.autograd.grad(first.sum(), weights))])
    assert all(torch.allclose(a, b, rtol=1e-3, atol=1e-2) for a, b in zip(*found, strict=True))


@pytest.mark.parametrize("start", [None, "amplitude"])
@pytest.mark.parametrize("qubits", [1, 4, 7])
def test_noise(precision, qubits, start):
    spec, found = noisy_spec(qubits, 12, strength=0.5, computed=0.3, start=start, features=2), []
    for device in ("cpu", "cuda"):
        x, weights = (
            torch.tensor(each, device=device, requires_grad=True) for each in inputs(spec, 2, precision)
        )
        result = qdp.torch.measure(x, None, spec.circuit(), readout=readouts_for(qubits)[2], weights=weights)
        found.append([each.cpu() for each in (result, *torch.autograd.grad(result.sum(), (x, weights)))])
    assert all(torch.allclose(a, b, rtol=1e-3, atol=1e-4) for a, b in zip(*found, strict=True))


@pytest.mark.parametrize(
    ("spec", "rows"),
    [(noisy_layers(4, 2), 1025), (noisy_layers(7, 2), 17), (phased_spec(9), 513), (phased_spec(13), 33)],
)
def test_tables_of_factors(precision, spec, rows):
    found = []
    for device in ("cpu", "cuda"):
        x, weights = (
            torch.tensor(each, device=device, requires_grad=True) for each in inputs(spec, rows, precision)
        )
        result = qdp.torch.measure(x, None, spec.circuit(), weights=weights)
        found.append([each.cpu() for each in (result, *torch.autograd.grad(result.mean(), (x, weights)))])
    assert all(torch.allclose(a, b, rtol=1e-3, atol=1e-6) for a, b in zip(*found, strict=True))


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("shape", ["cz", "ladder"])
def test_wide_circuits(precision, monkeypatch, shape, layers):
    monkeypatch.delenv("QDP_METHOD")
    spec, found = shaped_spec(shape, 45, layers), []
    for device in ("cpu", "cuda"):
        x, weights = (
            torch.tensor(each / 20, device=device, requires_grad=True) for each in inputs(spec, 19, precision)
        )
        result = qdp.torch.measure(x, None, spec.circuit(), weights=weights)
        gram = qdp.fidelity_kernel(
            x.detach(),
            None,
            encodings.ZZFeatureMap(reps=layers, entanglement="linear", alpha=0.1),
            engine=qdp.QdpEngine(0, precision, device),
        )
        found.append(
            [each.cpu() for each in (result, gram, *torch.autograd.grad(result.sum(), (x, weights)))]
        )
    assert all(torch.allclose(a, b, rtol=1e-3, atol=1e-4) for a, b in zip(*found, strict=True))


@pytest.mark.parametrize("qubits", [1, 5, 10])
@pytest.mark.parametrize("shots", [1, 20, 10**9])
def test_shots(any_engine, qubits, shots):
    spec = random_spec(qubits, 9 * qubits)
    x, weights = inputs(spec, 3)
    options = {"encoding_method": spec.circuit(), "weights": weights}
    for readout in readouts_for(qubits)[1:4]:
        exact, drawn = (
            any_engine.measure(x, readout=readout, shots=own, seed=0, **options) for own in (None, shots)
        )
        assert abs(drawn - exact).max() < 6 / shots**0.5
    assert 0 <= any_engine.measure(x, readout=qdp.readouts.Samples(), shots=7, **options).min() < 2**qubits


@pytest.mark.parametrize("qubits", [7, 13])
def test_given_matrices_and_operators(precision, qubits):
    qml = pytest.importorskip("pennylane")
    random, found = np.random.default_rng(0), []
    matrices = [np.linalg.qr(random.normal(size=(size, 2 * size)).view(complex))[0] for size in (2, 4, 8, 16)]
    square, spec = random.normal(size=(128, 128)) / 100, kind_spec("real", qubits, 8)
    readout = qdp.readouts.Expectations(
        [qml.Hermitian(square + square.T, range(7)), qml.Projector(square[0], range(7))]
    )

    def function(*own):
        for matrix in own:
            qml.QubitUnitary(matrix, range(len(matrix).bit_length() - 1))
        return qml.expval(qml.X(0))

    for device in ("cpu", "cuda"):
        leaves = [
            torch.tensor(each, device=device, requires_grad=True)
            for each in (*inputs(spec, 2, precision), *matrices)
        ]
        node = qml.QNode(function, qml.device("qdp.qubit", qubits, precision=precision, backend=device))
        result = qdp.torch.measure(
            leaves[0], None, spec.circuit(), readout=readout, weights=leaves[1]
        ).sum() + node(*leaves[2:])
        found.append([each.cpu() for each in (result, *torch.autograd.grad(result, leaves))])
    assert all(torch.allclose(a, b, rtol=1e-3, atol=1e-4) for a, b in zip(*found, strict=True))


@pytest.fixture(params=["patches", "tiles"])
def _shape_of_work(request, monkeypatch):
    """A small GPU is filled by the tiles of few rows."""
    if request.param == "tiles":
        monkeypatch.setenv("QDP_MAX_MULTIPROCESSORS", "6")


@pytest.mark.usefixtures("_shape_of_work")
@pytest.mark.parametrize(
    ("method", "qubits"), [("angle", 5), ("amplitude", 5), ("amplitude", 13), (MAPS[2], 4), (MAPS[2], 12)]
)
def test_kernel_matrices(method, qubits):
    rows = rows_for(method, qubits, 251 if qubits < 10 else 99, "float32")
    x, (gpu, cpu) = (
        torch.tensor(rows, device="cuda"),
        (qdp.QdpEngine(backend=name) for name in ("cuda", "cpu")),
    )
    expected = qdp.fidelity_kernel(rows, None, method, engine=cpu)
    assert np.allclose(qdp.fidelity_kernel(x, None, method, engine=gpu).cpu(), expected, atol=1e-5)
    assert np.allclose(qdp.fidelity_kernel(x, x[:3], method, engine=gpu).cpu(), expected[:, :3], atol=1e-5)
