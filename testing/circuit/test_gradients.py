"""The adjoint backward pass against the oracle's autograd, finite differences and PennyLane's
backpropagation."""

import functools
import math

import numpy as np
import pytest
import torch

import qdp
import qdp.torch
from qdp import _methods, encodings, readouts
from testing.circuits import (
    GATE_NAMES,
    GRADIENT_TOLERANCE,
    distance,
    inputs,
    layered_spec,
    random_spec,
    readouts_for,
)
from testing.samples import METHODS, rows_for

pytestmark = pytest.mark.usefixtures("_whole_states")


def run(x, weights, method, readout):
    if readout is None:
        return qdp.torch.encode(x, None, method, weights=weights)
    return qdp.torch.measure(x, None, method, readout=readout, weights=weights)


def gradients(function, arrays, device, is_exact=False, first=0):
    """By the arrays from the `first` on."""
    tensors = [torch.tensor(each, device=device) for each in arrays]
    for place, each in enumerate(tensors[first:], first):
        if each.is_floating_point() or each.is_complex():
            tensors[place] = each.to(
                torch.promote_types(each.dtype, torch.float64) if is_exact else None
            ).requires_grad_()
    result = function(*tensors)
    noise = torch.randn(result.shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    wanted, noise = (
        [each for each in tensors if each.requires_grad],
        noise if result.is_complex() else noise.real,
    )
    return torch.autograd.grad(result, wanted, noise.to(result), materialize_grads=True)


def assert_gradients(device, spec, x, weights, all_readouts):
    for readout in all_readouts:
        ours = functools.partial(run, method=spec.circuit(), readout=readout)
        actual = gradients(ours, (x, weights), device)
        expected = gradients(
            lambda *both, own=readout: spec.read(spec.states(*both), own), (x, weights), device, True
        )
        # Some are zero by symmetry, and then only rounding is left.
        largest = max(0.01, *(float(each.abs().max()) for each in expected if each.numel()))
        alone = gradients(ours, (x, weights), device, first=1) if weights.size else ()
        for own, exact in (*zip(actual, expected, strict=True), *((each, expected[-1]) for each in alone)):
            assert own.shape == exact.shape
            assert (
                not own.numel() or distance(own, exact) < GRADIENT_TOLERANCE[weights.dtype.name] * largest
            ), readout


@pytest.mark.parametrize("name", GATE_NAMES)
def test_each_gate(backend, name):
    spec = random_spec(5, 5, 0, [name])
    assert_gradients(backend, spec, *inputs(spec, 3), [None, readouts.BlochVectors()])


@pytest.mark.parametrize("qubits", [1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 15])
def test_random_circuits(backend, precision, qubits):
    spec = random_spec(qubits, 40, 1)
    assert_gradients(
        backend, spec, *inputs(spec, (300 >> qubits) + 2, precision), [None, *readouts_for(qubits)]
    )


@pytest.mark.parametrize("start", [None, "amplitude"])
@pytest.mark.parametrize("qubits", [4, 8, 12, 16])
def test_layers(backend, precision, qubits, start):
    spec = layered_spec(qubits, 2, start)
    assert_gradients(
        backend, spec, *inputs(spec, 9 if qubits < 16 else 1, precision), [readouts.Expectations()]
    )


@pytest.mark.parametrize("qubits", [3, 7, 13])
def test_weights_for_each_row(backend, precision, qubits):
    spec = random_spec(qubits, 30)
    x, weights = inputs(spec, 11, precision)
    assert_gradients(backend, spec, x, weights + x[:, :1], [None, readouts.Expectations()])


@pytest.mark.parametrize(
    "names", [["rx", "u", "h", "global_phase"], ["cx", "rz", "cp", "rzz", "crz", "ry"]], ids=str
)
def test_product_states_and_phase_layers(backend, precision, names):
    spec = random_spec(6, 40, 0, names)
    spec.gates = [gate._replace(controls=()) for gate in spec.gates]
    assert_gradients(backend, spec, *inputs(spec, 5, precision), [None, *readouts_for(6)])


@pytest.mark.parametrize("start", METHODS, ids=str)
def test_every_start(backend, precision, start):
    x, is_discrete = rows_for(start, 4, 3, precision), _methods.is_discrete(start)
    order = "big" if _methods.program_of(start).is_big_endian else "little"
    spec = random_spec(4, 10, start=start, features=x.shape[1], order=order, uses_features=not is_discrete)
    assert_gradients(
        backend,
        spec,
        x.astype(int) if is_discrete else x,
        inputs(spec, 1, precision)[1],
        [None, readouts.Expectations()],
    )


@pytest.mark.parametrize("qubits", [2, 6, 13])
def test_given_states_with_zero_amplitudes(backend, precision, qubits):
    x = (
        np.random.default_rng(0)
        .normal(size=(3, (2 << qubits) - 2))
        .astype(precision)
        .view(np.result_type(precision, 1j))
    )
    x[:, ::2] = 0
    spec = random_spec(qubits, 20, start="amplitude", features=x.shape[1], uses_features=False)
    assert_gradients(backend, spec, x, inputs(spec, 1, precision)[1], [None, *readouts_for(qubits)[1::2]])


def test_no_features(backend):
    spec = random_spec(3, 10, features=0)
    assert_gradients(backend, spec, *inputs(spec, 2), [readouts.Expectations()])


@pytest.mark.parametrize("readout", [None, *readouts_for(3)], ids=lambda readout: type(readout).__name__)
def test_finite_differences(place, readout):
    spec = random_spec(3, 15)
    both, circuit = [place(each).requires_grad_() for each in inputs(spec, 2)], spec.circuit()
    assert torch.autograd.gradcheck(lambda *own: run(*own, circuit, readout), both, fast_mode=True)


@pytest.mark.parametrize(
    "method",
    ["amplitude", "iqp", encodings.ZZFeatureMap(), encodings.PauliFeatureMap(paulis=["Y", "XZ"])],
    ids=str,
)
def test_read_outs_of_built_in_encodings(place, method):
    x = place(rows_for(method, 3, 2)).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: run(x, None, method, readouts.BlochVectors()), x, fast_mode=True
    )


def test_a_start_with_a_data_map_trains_its_weights_alone(backend):
    spec = random_spec(
        3, 10, start=encodings.ZZFeatureMap(data_map_func=lambda x: math.cos(sum(x))), order="little"
    )
    x, weights = inputs(spec, 3, np.float32)
    x = torch.tensor(x, device=backend)
    [actual] = gradients(lambda own: run(x, own, spec.circuit(), None), [weights], backend)
    assert distance(actual, gradients(lambda own: spec.states(x, own), [weights], backend, True)[0]) < 1e-4
    for encode in (qdp.torch.encode, qdp.torch_ref.encode):
        with pytest.raises(qdp.InvalidInputError, match="cannot be differentiated"):
            encode(x.requires_grad_(), None, spec.circuit().bind(weights))


@pytest.mark.parametrize("seed", range(3))
def test_pennylanes_backpropagation(backend, seed):
    qml = pytest.importorskip("pennylane")

    def function(x, w):
        random = np.random.default_rng(seed)
        qml.AngleEmbedding(x, range(4), "Y")
        for kind in random.choice(
            [qml.RX, qml.Rot, qml.CRY, qml.CRZ, qml.IsingXY, qml.CNOT, qml.U3, qml.CRot], 25
        ):
            angles = [w[random.integers(5)] * x[random.integers(4)] for _ in range(kind.num_params)]
            kind(*angles, wires=random.permutation(4)[: kind.num_wires].tolist())
        return qml.probs([3, 1])

    node, arrays = (
        qml.QNode(function, qml.device("default.qubit", wires=4), diff_method="backprop"),
        (np.arange(4) / 3, np.arange(5.0)),
    )
    circuit = qdp.Circuit.from_pennylane(node, 4, 4, {"w": 5})
    actual = gradients(lambda *both: run(*both, circuit, readouts.Probabilities([3, 1]))[0], arrays, backend)
    assert all(
        distance(own.cpu(), theirs) < 1e-10
        for own, theirs in zip(actual, gradients(node, arrays, "cpu"), strict=True)
    )


@pytest.mark.parametrize(("qubits", "rows"), [(5, 3000), (13, 20)])
def test_gradients_have_the_same_bits_every_time(backend, qubits, rows):
    spec = random_spec(qubits, 30)
    first, *others = (
        gradients(
            lambda *both: run(*both, spec.circuit(), readouts.Expectations()),
            inputs(spec, rows, np.float32),
            backend,
        )
        for _ in range(3)
    )
    assert all(torch.equal(a, b) for other in others for a, b in zip(first, other, strict=True))


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize("start", [None, "amplitude"])
def test_more_rows_than_share_one_working_space(start):
    spec = layered_spec(16, 1, start)
    x, weights = (torch.tensor(each, device="cuda") for each in inputs(spec, 3, np.float32))
    found = []
    for repeats in (1, 400):
        both = x.repeat(repeats, 1).requires_grad_(), weights.requires_grad_()
        found.append(
            torch.autograd.grad(run(*both, spec.circuit(), readouts.Expectations()).square().sum(), both)
        )
    assert torch.equal(found[1][0][-3:], found[0][0])
    assert distance(found[1][1] / 400, found[0][1]) < 1e-5 * found[0][1].abs().max()


def test_the_reference_has_second_derivatives():
    spec = random_spec(3, 10)
    both, circuit = [torch.tensor(each, requires_grad=True) for each in inputs(spec, 2)], spec.circuit()
    assert torch.autograd.gradgradcheck(
        lambda x, w: qdp.torch_ref.encode(x, None, circuit, weights=w), both, fast_mode=True
    )
    assert torch.func.hessian(lambda w: qdp.torch_ref.encode(both[0], None, circuit, weights=w).real.sum())(
        both[1]
    ).any()


@pytest.mark.parametrize("start", [None, "amplitude"])
@pytest.mark.parametrize("qubits", [5, 14])
def test_kept_states_serve_every_backward_pass_as_new_ones_do(place, monkeypatch, qubits, start):
    spec, found = random_spec(qubits, 30, start=start), []
    both = [place(each).requires_grad_() for each in inputs(spec, 3)]
    for limit in (1 << 30, 0):
        monkeypatch.setattr("qdp._torch.kernels.KEPT_BYTES", limit)
        total = sum(run(*both, spec.circuit(), readout).abs().sum() for readout in readouts_for(qubits))
        found += [torch.autograd.grad(total, both, retain_graph=True) for _ in range(2)]
    assert all(distance(a, b) < 1e-12 for other in found for a, b in zip(found[0], other, strict=True))
