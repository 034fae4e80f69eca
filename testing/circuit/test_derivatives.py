"""Derivatives of the orders one to three in PyTorch, in every nesting of the two modes, against the
oracle."""

import functools
import itertools
import math

import numpy as np
import pytest
import torch
from torch import func
from torch.autograd import forward_ad, gradcheck, gradgradcheck

import qdp
from qdp import encodings, readouts
from testing.circuit.test_gradients import run
from testing.circuits import (
    GRADIENT_TOLERANCE,
    KINDS,
    distance,
    inputs,
    kind_spec,
    layered_spec,
    random_spec,
    readouts_for,
)
from testing.samples import rows_for

pytestmark = pytest.mark.usefixtures("_whole_states")

NESTINGS = ["".join(modes) for order in (1, 2, 3) for modes in itertools.product("fr", repeat=order)]
STARTS = {
    "normalised": (encodings.AmplitudeEmbedding(normalize=True), 8, False),
    "padded, with features in its gates": ("amplitude", 5, True),
    "padded with a complex number": (encodings.AmplitudeEmbedding(pad_with=0.5j), 5, True),
    "as given": (encodings.AmplitudeEmbedding(validate_norm=False), 8, False),
    "a feature map": (encodings.ZZFeatureMap(), 3, True),
}


def noise(like, seed):
    values = torch.randn(like.shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(seed))
    return (values if like.is_complex() else values.real).to(like).contiguous()


def nested(function, modes, tensors):
    """Forward mode is along a fixed direction, and reverse mode takes a fixed gradient."""

    def forward(inner, seed, *at):
        return func.jvp(inner, at, tuple(noise(each, seed) for each in tensors))[1]

    def reverse(inner, seed, *at):
        result, pull_back = func.vjp(inner, *at)
        return torch.cat([each.ravel() for each in pull_back(noise(result, seed))])

    for seed, mode in enumerate(modes):
        function = functools.partial(forward if mode == "f" else reverse, function, seed)
    return function(*tensors)


def assert_derivatives(device, spec, arrays, readout, nestings, exact=None):
    tensors, circuit = [torch.tensor(each, device=device) for each in arrays], spec.circuit()
    wide = [each.to(torch.promote_types(each.dtype, torch.float64)) for each in tensors]
    for modes in nestings:
        expected = nested(exact or (lambda *both: spec.read(spec.states(*both), readout)), modes, wide)
        ours = nested(lambda *both: run(*both, circuit, readout), modes, tensors)
        assert distance(ours, expected) < GRADIENT_TOLERANCE[arrays[1].dtype.name] * max(
            0.01, expected.abs().max()
        ), modes


@pytest.mark.parametrize("modes", NESTINGS)
def test_every_nesting(backend, precision, modes):
    spec = random_spec(3, 8, NESTINGS.index(modes))
    assert_derivatives(
        backend,
        spec,
        inputs(spec, 2, precision),
        [None, *readouts_for(3)][NESTINGS.index(modes) % 7],
        [modes],
    )


@pytest.mark.parametrize("qubits", [3, 8, 11])
@pytest.mark.parametrize("start", [None, encodings.ZZFeatureMap()], ids=str)
def test_the_weights_gradient_of_a_second_derivative_along_one_feature(backend, precision, qubits, start):
    spec = layered_spec(qubits, 2)
    spec.start, spec.order = start, "little"
    x, weights = (torch.tensor(each, device=backend) for each in inputs(spec, 2, precision))
    circuit, readout = spec.circuit(), readouts.Expectations()

    def slopes(function, rows, own):
        along = torch.zeros_like(rows)
        along[:, 1] = 1

        def second(values):
            def first(at):
                return func.jvp(lambda at: function(at, values), (at,), (along,))[1]

            return func.jvp(first, (rows,), (along,))[1].square().sum()

        return func.grad(second)(own)

    expected = slopes(lambda *both: spec.read(spec.states(*both), readout), x.double(), weights.double())
    found = slopes(lambda *both: run(*both, circuit, readout), x, weights)
    assert distance(found, expected) < GRADIENT_TOLERANCE[precision] * expected.abs().max()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("qubits", [1, 2, 6, 8, 10, 11, 12])
def test_sizes(backend, precision, kind, qubits):
    spec = kind_spec(kind, qubits, 16)
    assert_derivatives(
        backend, spec, inputs(spec, 2, precision), readouts_for(qubits)[2], ["rf" if qubits % 2 else "ff"]
    )


@pytest.mark.parametrize("readout", [None, *readouts_for(3)], ids=str)
def test_every_readout_with_weights_for_each_row(backend, readout):
    spec = random_spec(3, 12)
    x, weights = inputs(spec, 2)
    assert_derivatives(backend, spec, (x, np.stack([weights, -weights])), readout, ["f", "rr"])


@pytest.mark.parametrize("name", STARTS)
@pytest.mark.parametrize("readout", [None, readouts.BlochVectors()], ids=str)
def test_starts(backend, name, readout):
    start, features, uses_features = STARTS[name]
    spec = random_spec(3, 4, start=start, features=features, uses_features=uses_features, order="little")
    x, weights = inputs(spec, 2)
    x[0, 1:3] = 0
    x = x if uses_features else x + 1j * x[::-1]

    def in_pytorch(rows, own):
        return spec.read(qdp.torch_ref.encode(rows, None, spec.circuit(), weights=own), readout)

    assert_derivatives(
        backend, spec, (x, weights), readout, ["f", "rr", "rf", "fr", "rrr", "frf"], in_pytorch
    )


@pytest.mark.parametrize(
    "method",
    [
        "amplitude",
        "angle",
        "phase",
        "iqp",
        "iqp-z",
        encodings.ZZFeatureMap(),
        encodings.IQPEmbedding(),
        encodings.PauliFeatureMap(paulis=["X", "YZ"]),
    ],
    ids=str,
)
def test_built_in_encodings(backend, method):
    x = torch.tensor(rows_for(method, 2, 2), device=backend, requires_grad=True)
    encode = functools.partial(qdp.torch.encode, num_qubits=2, encoding_method=method)
    assert gradcheck(encode, x, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(encode, x, check_fwd_over_rev=True, fast_mode=True)


def test_angles_of_zero_and_pi(backend, precision):
    spec = layered_spec(3, 2)
    x, weights = (math.pi * (each > 0).astype(precision) for each in inputs(spec, 3))
    assert_derivatives(backend, spec, (x, weights), None, ["f", "ff", "rr", "rff"])


def test_a_power_at_zero(backend):
    circuit = qdp.Circuit(1, 1)
    circuit.ry(circuit.features[0] ** 2 + 1, 0)
    x = torch.zeros(1, 1, dtype=torch.float64, device=backend)
    found = [
        nested(lambda own: qdp.torch.measure(own, None, circuit), modes, [x]).item()
        for modes in ("f", "ff", "fff")
    ]
    step = noise(x, 0).item() * noise(x, 1).item()
    assert found == pytest.approx([0, -2 * math.sin(1) * step, 0])


def test_by_weights_alone_after_a_basis_state_or_a_data_map(backend):
    for start, x in [("basis", [[2], [1]]), (encodings.ZZFeatureMap(data_map_func=np.sum), [[0.1, 0.2]])]:
        circuit = qdp.Circuit(2, len(x[0]), 2, start=start)
        circuit.ry(circuit.weights, [0, 1]).cx(0, 1)
        rows, weights = (
            torch.tensor(x, device=backend),
            torch.tensor([0.3, 1], dtype=torch.float64, device=backend),
        )
        assert gradgradcheck(
            lambda own, both=(rows, None, circuit): qdp.torch.measure(*both, weights=own),
            weights.requires_grad_(),
        )


def test_the_ways_of_pytorch(backend):
    spec = random_spec(3, 10)
    x, weights = (torch.tensor(each, device=backend) for each in inputs(spec, 2))
    layer = qdp.torch.QuantumLayer(spec.circuit(), weights=weights)

    def dual(model):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))).tangent

    for way in (
        dual,
        lambda model: func.jacfwd(model)(x),
        lambda model: func.hessian(model)(x),
        lambda model: func.jacfwd(func.jacfwd(model))(x),
        lambda model: func.vmap(func.hessian(lambda row: model(row[None]).square().sum()))(x),
        lambda model: torch.autograd.functional.hessian(lambda own: model(own).square().sum(), x),
        lambda model: torch.autograd.functional.hessian(
            lambda own: model(own).square().sum(), x, vectorize=True
        ),
    ):
        assert (
            distance(
                way(layer), way(lambda own: spec.read(spec.states(own, weights), readouts.Expectations()))
            )
            < 1e-10
        )


@pytest.mark.torch_cache
def test_an_order_that_does_not_fit_is_refused_with_its_size(backend):
    circuit = qdp.Circuit(38, 1)
    circuit.ry(circuit.features[0], range(38)).cx(range(37), range(1, 38)).rx(circuit.features[0], range(38))
    x = torch.ones(1, 1, device=backend)
    with pytest.raises((qdp.OutOfMemoryError, torch.OutOfMemoryError), match=r"\d"):
        func.jvp(lambda own: qdp.torch.measure(own, None, circuit), (x,), (x,))


def exact_fisher(spec, x, weights):
    slopes = torch.view_as_complex(
        func.jacfwd(lambda own: torch.view_as_real(spec.states(x, own)))(weights).movedim(-1, 1).contiguous()
    )
    overlaps = slopes.conj() @ spec.states(x, weights)[:, :, None]
    return 4 * (slopes.conj() @ slopes.mT - overlaps @ overlaps.mH).real


@pytest.mark.parametrize("start", [None, "amplitude"])
@pytest.mark.parametrize("amplitudes", [1 << 24, 48])
def test_fisher(backend, precision, start, amplitudes, monkeypatch):
    monkeypatch.setattr("qdp._run.fisher._AMPLITUDES", amplitudes)
    spec = random_spec(4, 20, start=start)
    arrays, circuit = inputs(spec, 3, precision), spec.circuit()
    x, weights = (torch.tensor(each, device=backend) for each in arrays)
    expected = exact_fisher(spec, x, weights.double())
    bound = GRADIENT_TOLERANCE[precision] * expected.abs().max()
    assert distance(qdp.quantum_fisher(x, circuit, weights, reduction="none"), expected) < bound
    mean = qdp.quantum_fisher(arrays[0], circuit, arrays[1])
    assert (type(mean), mean.dtype) == (np.ndarray, precision)
    assert distance(mean, expected.mean(0)) < bound


def test_fisher_of_lists_and_what_it_refuses():
    circuit = qdp.Circuit(1, 0, 2)
    circuit.ry(circuit.weights[0], 0).rz(circuit.weights[1], 0)
    assert np.allclose(qdp.quantum_fisher([], circuit, [0.5, 1]), np.diag([1, math.sin(0.5) ** 2]))
    for arguments, options, cause in [
        (([], circuit, [0.5]), {}, "2 weights"),
        (([], circuit.bind([1, 2]), []), {}, "no weights"),
        (([], circuit, [1, 2]), {"reduction": "sum"}, "reduction"),
        (([[1.0], [math.nan]], random_spec(2, 0, features=1).circuit(), [1, 2, 3, 4]), {}, "row 1"),
    ]:
        with pytest.raises(qdp.InvalidInputError, match=cause):
            qdp.quantum_fisher(*arguments, **options)
