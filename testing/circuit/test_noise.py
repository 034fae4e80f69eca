"""Circuits with channels against the oracle on whole density matrices, in every front end of our own."""

import copy
import functools
import math
import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone

import qdp
from qdp import encodings, readouts
from testing.circuit.test_derivatives import assert_derivatives
from testing.circuit.test_gradients import gradients, run
from testing.circuits import GRADIENT_TOLERANCE, TOLERANCE, distance, inputs, layered_spec, readouts_for
from testing.noise import CHANNEL_NAMES, noisy_layers, noisy_spec

pytestmark = pytest.mark.usefixtures("_whole_states")

PLAIN_GATES = ["rx", "ry", "rz", "cx", "cz"]


def check(device, spec, readout, precision="float64", nestings=("r",), rows=2):
    arrays = inputs(spec, rows, precision)
    x, weights = (torch.tensor(each, device=device) for each in arrays)
    values = qdp.torch.measure(x, None, spec.circuit(), readout=readout, weights=weights)
    assert distance(values, spec.values(x, weights, readout)) < TOLERANCE[precision]
    assert_derivatives(device, spec, arrays, readout, nestings, lambda *both: spec.values(*both, readout))


@pytest.mark.parametrize("computed", [0, 1])
@pytest.mark.parametrize("name", CHANNEL_NAMES)
def test_each_channel(backend, precision, name, computed):
    spec = noisy_spec(3, 6, len(name), 0.3, computed, [name])
    check(backend, spec, readouts.BlochVectors(), precision)


@pytest.mark.parametrize("readout", readouts_for(4), ids=str)
@pytest.mark.parametrize("seed", [0, 1])
def test_each_readout(backend, precision, readout, seed):
    check(backend, noisy_spec(4, 12, seed, computed=0.3), readout, precision, rows=[1, 17][seed])


@pytest.mark.parametrize("qubits", [1, 2, 5, 6, 7, 8])
def test_sizes(backend, precision, qubits):
    spec = noisy_spec(qubits, 12 - qubits, names=PLAIN_GATES, computed=0.2)
    check(backend, spec, readouts.Expectations(), precision, rows=1 + (qubits < 7))


@pytest.mark.parametrize("modes", ["f", "ff", "rr", "fr", "rf", "rfr"])
def test_higher_derivatives(backend, precision, modes):
    check(backend, noisy_spec(2, 5, len(modes), 0.4, 0.5), readouts.BlochVectors(), precision, [modes])


@pytest.mark.parametrize("start", ["amplitude", encodings.ZZFeatureMap()], ids=str)
def test_starts(backend, start):
    options = {"features": 5, "uses_features": False} if start == "amplitude" else {}
    spec = noisy_spec(3, 5, start=start, order="little", **options)
    check(backend, spec, readouts.DensityMatrix([0, 2]), nestings=["r", "rr"] if options else ["r"])


@pytest.mark.parametrize(("damping", "depolarizing"), [(0.01, 0.01), (0.3, 0.02), (0.999, 0), (1, 0.5)])
def test_deep_circuits_under_strong_noise(backend, precision, damping, depolarizing):
    spec = noisy_layers(3, 20, damping, depolarizing)
    arrays, readout = inputs(spec, 2, precision), readouts.BlochVectors()
    if damping == 1:  # Nothing that came before is left, so the first gates must come last.
        spec.gates += spec.gates[:4]
    assert_derivatives(backend, spec, arrays, readout, ["r"], lambda *both: spec.values(*both, readout))


@pytest.mark.parametrize(("qubits", "depolarizing"), [(2, 0.01), (4, 1), (6, 0.2), (7, 0.01), (8, 0.05)])
def test_rows_that_share_tables_of_factors_keep_their_bits(backend, precision, qubits, depolarizing):
    spec, found = noisy_layers(qubits, 2, depolarizing=depolarizing), []
    spec.gates += spec.gates[:4]
    x, weights = inputs(spec, 1 << 18 - 2 * qubits, precision)
    for rows in (x[-1:], x):
        own = torch.tensor(rows, device=backend, requires_grad=True)
        values = qdp.torch.measure(own, None, spec.circuit(), weights=torch.tensor(weights, device=backend))
        found.append([values[-1], torch.autograd.grad(values.square().sum(), own)[0][-1]])
    assert all(map(torch.equal, *found))
    check(backend, spec, readouts.Expectations(), precision, ["r"] * (qubits < 8), rows=1)


@pytest.mark.parametrize(("qubits", "computed"), [(3, 0), (3, 0.5), (7, 0.2)])
def test_a_gradient_by_the_weights_alone(backend, qubits, computed):
    spec = noisy_spec(qubits, 14, 1, 0.6, computed)
    ours = functools.partial(run, method=spec.circuit(), readout=readouts.BlochVectors())
    (_, both), [alone] = (gradients(ours, inputs(spec, 2), backend, first=first) for first in (0, 1))
    assert distance(alone, both) < 1e-12 < both.abs().max()


@pytest.mark.parametrize("p", [0, 1, 4 / 3])
def test_a_trained_strength_at_its_ends(backend, p):
    circuit = qdp.Circuit(1, 1, 1)
    circuit.ry(circuit.features[0], 0).depolarizing(circuit.weights[0], 0).ry(circuit.features[0], 0)
    x, weights = (torch.tensor(each, device=backend).double().requires_grad_() for each in ([[0.5]], [0.0]))
    value = qdp.torch.measure(x, None, circuit, weights=weights + p)
    found = [each.item() for each in (value, *torch.autograd.grad(value, (x, weights)))]
    assert found == pytest.approx([(1 - p) * math.cos(1), -2 * (1 - p) * math.sin(1), -math.cos(1)])


@pytest.mark.parametrize("strength", [0.01, 1])
def test_trace_and_positivity(any_engine, precision, strength):
    spec = noisy_spec(4, 500, strength=strength)
    x, weights = inputs(spec, 3)
    options = {"encoding_method": spec.circuit(), "weights": weights}
    rho = any_engine.measure(x, readout=readouts.DensityMatrix(range(4)), **options)
    assert np.array_equal(rho, rho.conj().transpose(0, 2, 1))
    assert abs(np.trace(rho, axis1=1, axis2=2) - 1).max() < TOLERANCE[precision]
    assert np.linalg.eigvalsh(rho).min() > -TOLERANCE[precision]
    assert distance(rho, spec.values(x, weights, None)) < TOLERANCE[precision]
    assert any_engine.measure(x, readout=readouts.Probabilities(), **options).min() >= 0


@pytest.mark.parametrize("qubits", [3, 7])
def test_a_row_has_the_same_bits_in_any_batch(engine, qubits):
    spec = noisy_spec(qubits, 15, computed=0.3)
    x, weights = inputs(spec, 19)
    circuit = spec.circuit().bind(weights)
    assert np.array_equal(engine.measure(x, None, circuit)[7:8], engine.measure(x[7:8], None, circuit))


def test_in_jax(backend):
    jax = pytest.importorskip("jax")
    spec = noisy_spec(3, 8, computed=0.5)
    (x, weights), circuit = inputs(spec, 2), spec.circuit()
    expected = torch.func.hessian(lambda own: spec.values(x, own, readouts.Expectations()).sum())
    with jax.enable_x64(), jax.default_device(jax.devices(backend)[0]):
        found = jax.jit(jax.hessian(lambda own: qdp.jax.measure(x, None, circuit, weights=own).sum()))(
            weights
        )
    assert distance(np.array(found), expected(torch.tensor(weights))) < 1e-10


def test_kernel_matrices_are_overlaps_of_density_matrices(backend, precision):
    spec = noisy_spec(3, 10, computed=0.5)
    x, weights = (
        torch.tensor(each, device=backend, requires_grad=True) for each in inputs(spec, 5, precision)
    )
    rho = spec.values(x, weights, None).flatten(1)
    exact, options = (rho @ rho.mH).real, {"weights": weights, "precision": precision}
    for other, expected in [(None, exact), (x[:2], exact[:, :2])]:
        found = qdp.fidelity_kernel(x, other, spec.circuit(), **options)
        assert distance(found, expected) < TOLERANCE[precision]
        slopes = (
            torch.autograd.grad(own.square().sum(), (x, weights), retain_graph=True)
            for own in (found, expected)
        )
        for ours, theirs in zip(*slopes, strict=True):
            assert distance(ours, theirs) < GRADIENT_TOLERANCE[precision] * theirs.abs().max()
    found = qdp.fidelity_kernel(x.numpy(force=True), None, spec.circuit().bind(weights.detach()))
    assert np.array_equal(found, found.T)
    assert distance(found, exact) < 1e-5


def test_kernel_matrices_where_no_gate_joins_qubits():
    circuit, x = qdp.Circuit(1, 1), np.array([[0.0], [2.0]])
    circuit.ry(circuit.features[0], 0).depolarizing(0.5, 0)
    assert np.allclose(qdp.fidelity_kernel(x, None, circuit), (1 + np.cos(x - x.T) / 4) / 2)


def test_files_and_estimators(tmp_path, cpu):
    spec = noisy_spec(3, 6)
    x, weights = inputs(spec, 20)
    circuit, rho = spec.circuit().bind(weights), spec.values(x, weights, None).flatten(1)
    np.save(tmp_path / "rows.npy", x)
    expected = spec.values(x, weights, readouts.BlochVectors())
    assert (
        distance(cpu.measure(tmp_path / "rows.npy", None, circuit, readout=readouts.BlochVectors()), expected)
        < 1e-11
    )
    assert distance(clone(qdp.sklearn.QuantumFeatures(circuit)).fit_transform(x), expected.flatten(1)) < 1e-11
    assert distance(qdp.sklearn.QuantumKernel(circuit).fit_transform(x), (rho @ rho.mH).real) < 1e-11


def test_the_estimate_of_memory_counts_density_matrices():
    plain, noisy = layered_spec(12).circuit(), noisy_layers(12).circuit()
    sizes = [qdp.estimate_memory(12, 1, each) for each in (plain, noisy)]
    assert sizes[0] < 4 * 4**12 <= sizes[1] < 64 * 4**12


@pytest.mark.parametrize("order", ["little", "big"])
def test_it_is_stored_and_appended(cpu, order):
    spec = noisy_spec(4, 30, computed=0.3, order="little")
    (x, weights), circuit = inputs(spec, 2), spec.circuit()
    assert {*CHANNEL_NAMES} <= circuit.count_ops().keys()
    assert pickle.loads(pickle.dumps(circuit)) == copy.deepcopy(circuit) == circuit
    whole = qdp.Circuit(4, 3, 4, bit_order=order)
    whole.append(circuit, weights=whole.weights)
    assert (
        distance(
            cpu.measure(x, None, whole, weights=weights), spec.values(x, weights, readouts.Expectations())
        )
        < 1e-11
    )


def test_its_records_and_its_drawing():
    circuit = qdp.Circuit(2, 1).pauli_channel({"X0": 0.25, "Z0 Y1": 0.5})
    circuit.amplitude_damping(circuit.features[0] / 2, 1)
    assert circuit.operations[0] == ("pauli_channel", (0, 1), (), (0.25, 0.5, "X0", "Z0 Y1"))
    pytest.importorskip("qiskit")
    assert "amplitude_damping(0.5*x[0])" in str(circuit.draw()).lower()
    assert "kraus" in str(noisy_spec(3, 40).circuit().draw()).lower()


@pytest.mark.parametrize(
    ("add", "cause"),
    [
        (lambda own: own.depolarizing(1.4, 0), "from 0 to 1.33333"),
        (lambda own: own.depolarizing(1.1, [0, 1]), "from 0 to 1.06667"),
        (lambda own: own.depolarizing(0.1, [0, 1, 2]), "jointly on two"),
        (lambda own: own.amplitude_damping(-0.1, 0), "gamma of amplitude_damping"),
        (lambda own: own.phase_damping(math.nan, 0), "phase_damping"),
        (lambda own: own.pauli_channel({"X0": 0.6, "Z1": 0.6}), "add up to 1.2"),
        (lambda own: own.pauli_channel({"X5": 0.1}), "qubit 5"),
        (lambda own: own.thermal_relaxation(1, 2.5, 1, 0), "at most 2 t1"),
        (lambda own: own.thermal_relaxation(1, 1, -1, 0), "time of thermal_relaxation"),
        (lambda own: own.kraus([np.eye(2) * 0.999], 0), "preserve the trace"),
        (lambda own: own.kraus([np.eye(4)], 0), "shape"),
        (lambda own: own.readout_error(0.1, 2, 0), "p0_given_1"),
    ],
)
def test_a_bad_channel_is_refused_and_adds_nothing(add, cause):
    circuit = qdp.Circuit(3)
    with pytest.raises(qdp.InvalidInputError, match=cause):
        add(circuit)
    assert not len(circuit)


@pytest.mark.parametrize(
    "add",
    [
        lambda own, p: own.depolarizing(p, 0),
        lambda own, p: own.amplitude_damping(p, 0),
        lambda own, p: own.pauli_channel({"X0": p / 2, "Z0": p / 2}),
        lambda own, p: own.thermal_relaxation(0.5, p, 1, 0),
        lambda own, p: own.readout_error(p, 0, 0),
    ],
)
def test_a_computed_strength_out_of_range_is_a_bad_row(engine, backend, add):
    circuit, x = qdp.Circuit(1, 1).h(0), [[0.5], [1.5]]
    add(circuit, circuit.features[0])
    with pytest.raises(qdp.InvalidInputError, match=r"row 1.*strength"):
        engine.measure(x, None, circuit)
    with pytest.raises(qdp.InvalidInputError, match="row 1"):
        qdp.torch.QuantumLayer(circuit).to(backend)(torch.tensor(x, device=backend))
    unchecked = qdp.torch.measure(torch.tensor(x, device=backend), None, circuit, validate=False)
    assert unchecked.isnan().ravel().tolist() == [False, True]


def test_no_path_drops_the_noise(cpu):
    circuit, x = qdp.Circuit(1, 1, 1), np.ones((2, 1))
    circuit.ry(circuit.features[0] * circuit.weights[0], 0).amplitude_damping(0.5, 0)
    bound = circuit.bind([1])
    for call in (
        lambda: cpu.encode(x, None, bound),
        lambda: next(iter(cpu.stream(x, None, bound))),
        lambda: qdp.torch.encode(torch.tensor(x), None, bound),
        lambda: qdp.torch_ref.encode(torch.tensor(x), None, bound),
        lambda: next(iter(qdp.QuantumDataLoader().encoding(bound).source(x))),
    ):
        with pytest.raises(qdp.InvalidInputError, match="DensityMatrix"):
            call()
    for call in (
        lambda: qdp.QdpEngine(backend="pytorch").measure(x, None, bound),
        lambda: qdp.quantum_fisher(x, circuit, [1.0]),
        circuit.inverse,
    ):
        with pytest.raises(qdp.QdpError, match="nois"):
            call()


@pytest.mark.parametrize("qubits", [19, 30])
def test_a_matrix_that_does_not_fit_is_refused(engine, qubits):
    spec = noisy_layers(qubits, 4)
    x, weights = inputs(spec, 1)
    with pytest.raises(qdp.OutOfMemoryError, match=rf"density matrix of (4\^)?{qubits}"):
        engine.measure(
            x, None, spec.circuit(), readout=readouts.Probabilities([0, qubits - 1]), weights=weights
        )
