"""Noise from Qiskit and back, against Aer's density matrices."""

import pickle

import numpy as np
import pytest

import qdp
from qdp import readouts
from testing.circuits import inputs, random_spec
from testing.noise import CHANNEL_NAMES, noisy_spec

qiskit, aer = pytest.importorskip("qiskit"), pytest.importorskip("qiskit_aer")
library, info = pytest.importorskip("qiskit.circuit.library"), pytest.importorskip("qiskit.quantum_info")
errors, expr = aer.noise, pytest.importorskip("qiskit.circuit.classical.expr")
GenericBackendV2 = pytest.importorskip("qiskit.providers.fake_provider").GenericBackendV2
namesakes = pytest.importorskip("qiskit_machine_learning.neural_networks")
primitives = pytest.importorskip("qiskit_aer.primitives")
ONCE = np.empty((1, 0))


def by_aer(circuit, model=None, qubits=None, shots=1):
    circuit = circuit.copy()
    circuit.save_density_matrix(qubits)
    simulator = aer.AerSimulator(method="density_matrix", noise_model=model, seed_simulator=0)
    return simulator.run(circuit, shots=shots).result().data()["density_matrix"].data


def by_us(engine, circuit, x=ONCE, **options):
    return engine.measure(
        x, None, circuit, readout=readouts.DensityMatrix(range(circuit.num_qubits)), **options
    )[0]


def flipped(rho, model, qubits):
    """The distribution after the model's read-out errors."""
    tables = {
        each["gate_qubits"][0][0]: each["probabilities"]
        for each in model.to_dict()["errors"]
        if each["type"] == "roerror"
    }
    chances = rho.diagonal().real.reshape((2,) * len(qubits))
    for qubit in qubits[::-1]:
        chances = np.tensordot(chances, tables[qubit], (0, 0))
    return chances.ravel()


def a_model():
    model = errors.NoiseModel()
    model.add_all_qubit_quantum_error(errors.thermal_relaxation_error(50, 70, 1, 0.1), ["sx", "x"])
    model.add_all_qubit_quantum_error(errors.depolarizing_error(0.03, 2), "cx")
    model.add_quantum_error(
        errors.amplitude_damping_error(0.2).tensor(errors.reset_error(0.1)), "cx", [1, 0], False
    )
    for qubit in range(3):
        model.add_readout_error([[0.98, 0.02], [0.05 * qubit, 1 - 0.05 * qubit]], [qubit])
    return model


@pytest.mark.parametrize("seed", range(4))
def test_random_circuits_there_and_back(cpu, seed):
    spec = noisy_spec(3, 15, seed, 0.2, channels=CHANNEL_NAMES[:-1], order="little")
    x, weights = inputs(spec, 1)
    circuit = spec.circuit().bind(weights)
    exported = circuit.to_qiskit()
    bound = exported.assign_parameters({each: x[0, each.index] for each in exported.parameters})
    plain = qiskit.transpile(bound, aer.AerSimulator(method="density_matrix"), optimization_level=0)
    assert np.allclose(by_us(cpu, circuit, x), by_aer(plain), rtol=0, atol=1e-9)
    assert np.allclose(by_us(cpu, qdp.Circuit.from_qiskit(bound)), by_us(cpu, circuit, x), rtol=0, atol=1e-11)


ERRORS = {
    "depolarizing": (lambda own: own.depolarizing(0.3, [0, 1]), errors.depolarizing_error(0.3, 2)),
    "pauli_channel": (
        lambda own: own.pauli_channel({"X0": 0.1, "Z0 Y1": 0.2}),
        errors.pauli_error([("IX", 0.1), ("YZ", 0.2), ("II", 0.7)]),
    ),
    "amplitude_damping": (lambda own: own.amplitude_damping(0.3, 0), errors.amplitude_damping_error(0.3)),
    "phase_damping": (lambda own: own.phase_damping(0.3, 0), errors.phase_damping_error(0.3)),
    "t2 below t1": (
        lambda own: own.thermal_relaxation(5, 3, 1, 0, excited_state_population=0.2),
        errors.thermal_relaxation_error(5, 3, 1, 0.2),
    ),
    "t2 above t1": (lambda own: own.thermal_relaxation(5, 9, 1, 0), errors.thermal_relaxation_error(5, 9, 1)),
    "no t1": (
        lambda own: own.thermal_relaxation(np.inf, 9, 1, 0),
        errors.thermal_relaxation_error(np.inf, 9, 1),
    ),
    "reset": (lambda own: own.reset(0), errors.reset_error(1)),
}


@pytest.mark.parametrize("name", ERRORS)
def test_a_channel_means_what_it_does_in_aer(cpu, name):
    (add, error), source = ERRORS[name], qiskit.QuantumCircuit(2)
    source.unitary(info.random_unitary(4, 0), [0, 1])
    ours = add(qdp.Circuit.from_qiskit(source))
    source.append(error, range(error.num_qubits))
    for circuit in (ours, qdp.Circuit.from_qiskit(source)):
        assert np.allclose(by_us(cpu, circuit), by_aer(source), rtol=0, atol=1e-11)


def test_kraus_instructions_and_pauli_lindblad_errors(cpu):
    source = qiskit.QuantumCircuit(3)
    source.unitary(info.random_unitary(8, 0), range(3))
    source.append(info.Kraus(info.random_quantum_channel(4, seed=0)), [2, 0])
    source.append(errors.PauliLindbladError(["XIZ", "YYI"], [0.1, 0.2]), [1, 2, 0])
    assert np.allclose(by_us(cpu, qdp.Circuit.from_qiskit(source)), by_aer(source), rtol=0, atol=1e-9)


def test_teleportation(cpu):
    source, angle = qiskit.QuantumCircuit(3, 2), qiskit.circuit.Parameter("a")
    source.ry(angle, 0), source.h(1), source.cx(1, 2), source.cx(0, 1), source.h(0)
    source.measure([0, 1], [0, 1])
    source.reset(1)
    with source.if_test((1, 1)):
        source.x(2)
    with source.if_test((0, 0)) as otherwise:
        source.id(2)
    with otherwise:
        source.z(2)
    circuit = qdp.Circuit.from_qiskit(source)
    found = cpu.measure([[0.7]], None, pickle.loads(pickle.dumps(circuit)), readout=readouts.BlochVectors())
    assert np.allclose(found, [[[0, 0, 0], [0, 0, 1], [np.sin(0.7), 0, np.cos(0.7)]]])


@pytest.mark.parametrize(
    "condition",
    [lambda bits: (bits, 2), lambda bits: expr.bit_xor(bits[0], bits[1]), lambda bits: expr.less(bits, 3)],
)
def test_conditions_on_qubits_that_are_used_again(cpu, condition):
    source = qiskit.QuantumCircuit(3, 2)
    source.unitary(info.random_unitary(8, 1), range(3))
    source.measure([0, 2], [0, 1])
    source.h(0)
    with source.if_test(condition(source.cregs[0])):
        source.cx(0, 1), source.ry(1, 2), source.reset(0)
    assert np.allclose(by_us(cpu, qdp.Circuit.from_qiskit(source)), by_aer(source, shots=20_000), atol=0.01)


@pytest.mark.parametrize("layout", [None, [1, 2, 0]])
def test_a_noise_model(cpu, layout):
    spec, model = random_spec(3, 8, order="little", names=["ry", "crx", "cx", "h"]), a_model()
    (x, weights), places = inputs(spec, 1), layout or [0, 1, 2]
    basis = qiskit.transpile(
        spec.circuit().bind(weights).to_qiskit(), basis_gates=model.basis_gates, optimization_level=0
    )
    circuit = qdp.Circuit.from_qiskit(basis)
    row = x[:, [each.index for each in basis.parameters]]
    placed = qiskit.QuantumCircuit(3).compose(basis.assign_parameters(row[0]), places)
    noisy, rho = circuit.with_noise(model, layout=layout), by_aer(placed, model, places)
    assert np.allclose(by_us(cpu, noisy, row), rho, rtol=0, atol=1e-10)
    assert np.allclose(
        cpu.measure(row, None, noisy, readout=readouts.Probabilities()), flipped(rho, model, places)
    )


def test_no_gate_escapes_a_noise_model(cpu):
    model = errors.NoiseModel()
    model.add_all_qubit_quantum_error(errors.depolarizing_error(1, 2), "cx")
    circuit = qdp.Circuit(2, 1)
    circuit.rzz(circuit.features[0], 0, 1)
    assert np.allclose(by_us(cpu, circuit.with_noise(model), [[0.3]]), np.eye(4) / 4)


@pytest.mark.parametrize(
    ("size", "layout"), [(4, None), (4, [3, 0, 2]), (127, None), (127, [60, 61, 62]), (127, [60, 62, 63])]
)
def test_a_backend(cpu, size, layout):
    """The circuit is one that the transpiler can only place and route, so that Aer can be given the same."""
    line = qiskit.transpiler.CouplingMap.from_line(size) if size > 4 else None
    backend, source = GenericBackendV2(size, coupling_map=line, seed=3), qiskit.QuantumCircuit(3)
    for at, angle in enumerate(qiskit.circuit.ParameterVector("angle", 6)):
        source.sx(at % 3), source.rz(angle, at % 3), source.sx(at % 3), source.cx(at % 2, at % 2 + 1)
    x, noisy = (
        np.linspace(0.3, 2, 6)[None],
        qdp.Circuit.from_qiskit(source).with_noise(backend, layout=layout),
    )
    assert noisy == qdp.Circuit.from_qiskit(source).with_noise(backend.target, layout=layout)
    assert (noisy.num_qubits, noisy.num_features) == (3, 6)
    placed = qiskit.transpile(source, backend, initial_layout=layout, seed_transpiler=0)
    model, places = errors.NoiseModel.from_backend(backend), placed.layout.final_index_layout()
    rho = by_aer(placed.assign_parameters(x[0]), model, places)
    assert np.allclose(by_us(cpu, noisy, x), rho, rtol=0, atol=1e-9)
    assert np.allclose(
        cpu.measure(x, None, noisy, readout=readouts.Probabilities()), flipped(rho, model, places)
    )


@pytest.mark.parametrize("start", [None, "angle", qdp.encodings.ZZFeatureMap()], ids=str)
@pytest.mark.parametrize("seed", [0, 1])
def test_a_device_without_errors_changes_nothing(cpu, start, seed):
    """That holds for routed qubits, any expression, and the circuit's own channels."""
    spec = noisy_spec(4, 8, seed, computed=0.5, features=4, start=start, **({"order": None} if start else {}))
    backend = GenericBackendV2(6, coupling_map=[[k, k + 1] for k in range(5)], noise_info=False)
    (x, weights), circuit = inputs(spec, 2), spec.circuit()
    for readout in (readouts.Probabilities(), readouts.DensityMatrix([3, 1])):
        found = [
            cpu.measure(x, None, own, readout=readout, weights=weights)
            for own in (circuit, circuit.with_noise(backend))
        ]
        assert np.allclose(*found, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("qubits", "layout", "cause"),
    [
        (4, None, "the device has 3"),
        (2, [0, 3], "layout"),
        (2, [1, 1], "different qubit"),
        (2, [0], "each of the 2"),
    ],
)
def test_a_layout_that_does_not_fit(qubits, layout, cause):
    with pytest.raises(qdp.InvalidInputError, match=cause):
        qdp.Circuit(qubits).h(0).with_noise(GenericBackendV2(3, seed=0), layout=layout)


def test_what_to_qiskit_cannot_keep():
    circuit = qdp.Circuit(1, 1)
    for own in (circuit.depolarizing(circuit.features[0], 0), qdp.Circuit(1).readout_error(0.1, 0.1, 0)):
        with pytest.raises(qdp.InvalidInputError, match="only constant channels"):
            own.to_qiskit()


def a_network():
    features, ansatz = library.zz_feature_map(3, reps=1), library.real_amplitudes(3, reps=1)
    circuit = qiskit.transpile(features.compose(ansatz), basis_gates=["rz", "sx", "cx"], optimization_level=0)
    return {"circuit": circuit, "input_params": features.parameters, "weight_params": ansatz.parameters}


def test_the_estimator_network_takes_aers_noise():
    estimator = primitives.EstimatorV2(
        options={"backend_options": {"noise_model": a_model(), "method": "density_matrix"}}
    )
    x, weights = np.linspace(0, 1, 6).reshape(2, 3), np.linspace(-1, 2, 6)
    ours, theirs = (
        kind.EstimatorQNN(**a_network(), estimator=estimator, default_precision=0)
        for kind in (qdp.qiskit, namesakes)
    )
    expected = theirs.forward(x, weights), theirs.backward(x, weights)[1]
    estimator.run = None
    assert np.allclose(ours.forward(x, weights), expected[0], rtol=0, atol=1e-9)
    assert np.allclose(ours.backward(x, weights)[1], expected[1], rtol=0, atol=1e-9)


def test_the_sampler_network_and_the_kernel_take_aers_noise():
    from qiskit_machine_learning.kernels import FidelityQuantumKernel
    from qiskit_machine_learning.state_fidelities import ComputeUncompute

    options = {"backend_options": {"noise_model": a_model(), "method": "density_matrix"}}
    sampler = primitives.SamplerV2(default_shots=100_000, seed=0, options=options)
    x, weights, found = np.linspace(0, 1, 6).reshape(2, 3), np.linspace(-1, 2, 6), []
    feature_map = library.zz_feature_map(3, reps=1)
    for networks, kernel in ((namesakes, FidelityQuantumKernel), (qdp.qiskit, qdp.qiskit.FidelityKernel)):
        network = networks.SamplerQNN(**a_network(), sampler=sampler)
        matrix = kernel(
            feature_map=feature_map, fidelity=ComputeUncompute(sampler), evaluate_duplicates="all"
        ).evaluate(x)
        found.append(np.append(network.forward(x, weights), matrix))
        sampler.run = None
    assert np.allclose(*found, atol=0.01)
