"""Gradients of the fidelity kernel."""

import numpy as np
import pytest
import torch

import qdp
from qdp import encodings
from testing import oracle
from testing.circuits import GRADIENT_TOLERANCE, inputs, random_spec
from testing.samples import METHODS, rows_for

SMOOTH = [method for method in METHODS if "basis" not in str(method).lower()]


@pytest.fixture(params=[1 << 30, 12_000], ids=["whole", "in blocks"])
def _room(request, monkeypatch):
    monkeypatch.setattr("qdp._gram.device.Device.room", lambda *_: request.param)
    monkeypatch.setattr("qdp._gram.gradient._TILE_ENTRIES", request.param // 1000)


def assert_gradients(matrix, left, right, leaves, precision):
    given = torch.randn(matrix.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    actual, expected = (
        torch.autograd.grad((each.cpu() * given).sum(), leaves)
        for each in (matrix, (left @ right.mH).abs() ** 2)
    )
    for own, exact in zip(actual, expected, strict=True):
        assert (own - exact).abs().max() <= GRADIENT_TOLERANCE[precision] * max(exact.abs().max(), 0.1)


@pytest.mark.usefixtures("_room")
@pytest.mark.parametrize("method", SMOOTH, ids=str)
def test_every_encoding(any_engine, place, method):
    width = 6 if "amplitude" in str(method).lower() else None
    x, y = (place(rows_for(method, 3, count, reach=1)[:, :width]).requires_grad_() for count in (11, 7))
    for other, leaves in [(None, [x]), (y, [x, y]), (x, [x]), (y.detach().cpu().numpy(), [x])]:
        matrix = qdp.fidelity_kernel(x, other, method, engine=any_engine)
        left, right = (oracle.states(method, rows, 3) for rows in (x, x if other is None else other))
        assert_gradients(matrix, left, right, leaves, any_engine.precision)


@pytest.mark.usefixtures("_room")
@pytest.mark.parametrize("names", [["ry", "cx"], ["rx", "ry", "p"], ["rx", "cry", "rzz", "u"]])
@pytest.mark.parametrize("name", ["cpu", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_circuits(name, names):
    spec, engine = random_spec(3, 15, names=names), qdp.QdpEngine(backend=name, precision="float64")
    spec.gates = [gate._replace(controls=()) for gate in spec.gates[3:]]
    x, weights = (torch.tensor(values, requires_grad=True) for values in inputs(spec, 9))
    plain = inputs(spec, 5)[0]
    for *sides, leaves in [(x, None, [x, weights]), (plain, None, [weights]), (plain, x, [x, weights])]:
        matrix = qdp.fidelity_kernel(*sides, spec.circuit(), weights=weights, engine=engine)
        left, right = (spec.states(sides[0] if rows is None else rows, weights) for rows in sides)
        assert_gradients(matrix, left, right, leaves, "float64")


def test_complex_rows_flat_rows_and_orthogonal_qubits():
    for x, y, method in [
        (torch.randn(3, 3, dtype=torch.complex128), torch.randn(2, 3, dtype=torch.float64), "amplitude"),
        (torch.tensor([3.0, 4]).double(), torch.tensor([4.0, 3]).double(), "amplitude"),
        (torch.zeros(1, 2, 2).double(), torch.tensor([[np.pi / 2, 0.3, 0, 1]]).double(), "angle"),
    ]:
        assert torch.autograd.gradcheck(
            lambda *sides, method=method: qdp.fidelity_kernel(*sides, method, precision="float64"),
            (x.requires_grad_(), y.requires_grad_()),
        )


def test_weights_after_a_basis_start():
    circuit = qdp.Circuit(2, 1, 1, start="basis")
    circuit.cry(circuit.weights[0] * (1 + circuit.features[0]), 0, 1)
    weights = torch.tensor([0.4], dtype=torch.float64, requires_grad=True)
    qdp.fidelity_kernel([[1]], [[3]], circuit, weights=weights, precision="float64").backward()
    assert weights.grad.item() == pytest.approx(np.sin(0.8))


def test_autocast_changes_nothing(backend, place):
    x = place(rows_for("amplitude", 5, 8, np.float32)).requires_grad_()
    gradients = []
    for is_on in (False, True):
        with torch.autocast(backend, enabled=is_on):
            gradients += torch.autograd.grad(qdp.fidelity_kernel(x).square().sum(), x)
    assert torch.equal(*gradients)


def test_what_has_no_gradient_is_refused():
    x = torch.ones(2, 1, requires_grad=True)
    for method, options, message in [
        ("basis", {"num_qubits": 2}, "basis state cannot be differentiated"),
        (encodings.ZFeatureMap(data_map_func=np.sum), {}, "data_map_func"),
        ("angle", {"shots": 10}, "shots has no gradient"),
        ("angle", {"out": np.empty((2, 2))}, "out has no gradient"),
        ("angle", {"weights": [1.0]}, "has 0 weights"),
    ]:
        with pytest.raises(qdp.InvalidInputError, match=message):
            qdp.fidelity_kernel(x, None, method, **options)
    [first] = torch.autograd.grad(qdp.fidelity_kernel(x, None, "angle").sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        first.sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        qdp.fidelity_kernel(torch.autograd.forward_ad.make_dual(x.detach(), x.detach()), None, "angle")


@pytest.mark.gpu
@pytest.mark.large
def test_the_backward_pass_holds_a_block_of_states(monkeypatch):
    monkeypatch.setattr("qdp._gram.device.Device.room", lambda *_: 1 << 30)
    x = torch.rand(4096, 16, device="cuda", requires_grad=True)  # The states have 2 GiB.
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    qdp.fidelity_kernel(x, None, encodings.ZZFeatureMap()).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 1 << 30
    assert x.grad.isfinite().all()


def test_double_rows_are_not_rounded_for_a_single_precision_gradient(backend):
    rows = np.random.default_rng(0).uniform(0, 255, (6, 3))
    slopes = []
    for precision in ("float32", "float64"):
        x, engine = (
            torch.tensor(rows, device=backend, requires_grad=True),
            qdp.QdpEngine(0, precision, backend),
        )
        qdp.fidelity_kernel(x, encoding_method=qdp.encodings.ZZFeatureMap(), engine=engine).sum().backward()
        slopes.append(x.grad)
    assert (slopes[0] - slopes[1]).abs().max() < 1e-4 * slopes[1].abs().max()
