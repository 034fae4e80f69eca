"""`qdp.qiskit` inside Qiskit Machine Learning, beside its namesakes with exact primitives."""

import inspect
import pickle

import numpy as np
import pytest
import torch

import qdp

pytest.importorskip("qiskit_machine_learning")
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit.quantum_info import Pauli, SparsePauliOp, Statevector
from qiskit.transpiler import CouplingMap, generate_preset_pass_manager
from qiskit_machine_learning import (
    QiskitMachineLearningError,
    algorithms,
    gradients,
    kernels,
    neural_networks,
)
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.kernels.algorithms import QuantumKernelTrainer
from qiskit_machine_learning.optimizers import COBYLA, L_BFGS_B
from qiskit_machine_learning.primitives import QMLEstimator, QMLSampler
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from qiskit_machine_learning.utils import algorithm_globals

from qdp.qiskit import EstimatorQNN, FidelityKernel, SamplerQNN, TrainableFidelityKernel

RANDOM = np.random.default_rng(0)
X, W = RANDOM.uniform(0, 1, (12, 3)), RANDOM.uniform(-3, 3, 6)
Y = np.where(X[:, 0] > X[:, 1], 1, -1)
MAP, ANSATZ = zz_feature_map(3, reps=1, parameter_prefix="f"), real_amplitudes(3, reps=1)
PARTS = {"circuit": MAP.compose(ANSATZ), "input_params": MAP.parameters, "weight_params": ANSATZ.parameters}


def parity(outcome):
    return outcome.bit_count() % 2


def estimators(backend="cpu", **options):
    options = PARTS | options
    theirs = neural_networks.EstimatorQNN(
        estimator=QMLEstimator(default_precision=0), default_precision=0, **options
    )
    return EstimatorQNN(backend=backend, **options), theirs


def samplers(backend="cpu", **options):
    options = PARTS | options
    return SamplerQNN(backend=backend, **options), neural_networks.SamplerQNN(
        sampler=QMLSampler(shots=None), **options
    )


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if theirs is not None:
        ours, theirs = (each.todense() if hasattr(each, "todense") else each for each in (ours, theirs))
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.allclose(ours, theirs, rtol=0, atol=1e-7)


def assert_passes(pair, x=X[:3], weights=W):
    assert_same(*(network.forward(x, weights) for network in pair))
    for slopes in zip(*(network.backward(x, weights) for network in pair), strict=True):
        assert_same(*slopes)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (FidelityKernel, kernels.FidelityQuantumKernel),
        (FidelityKernel, kernels.FidelityStatevectorKernel),
        (TrainableFidelityKernel, kernels.TrainableFidelityQuantumKernel),
        (EstimatorQNN, neural_networks.EstimatorQNN),
        (SamplerQNN, neural_networks.SamplerQNN),
    ],
)
def test_every_keyword_of_a_namesake(ours, theirs):
    assert inspect.signature(theirs).parameters.keys() <= inspect.signature(ours).parameters.keys()


def test_a_kernels_shapes(backend):
    pair = FidelityKernel(MAP, backend=backend), kernels.FidelityStatevectorKernel(feature_map=MAP)
    for arguments in [(X,), (X, X), (X, X[:2]), (X[0], X[1].tolist()), (X[:0], X), (X, X[:0])]:
        assert_same(*(kernel.evaluate(*arguments) for kernel in pair))
    with pytest.raises(ValueError, match="incompatible dimensions"):
        pair[0].evaluate(X[:, :2])


@pytest.mark.parametrize("kind", [algorithms.QSVC, algorithms.QSVR, algorithms.PegasosQSVC])
def test_support_vector_machines(backend, kind):
    results = []
    for kernel in (FidelityKernel(MAP, backend=backend), kernels.FidelityStatevectorKernel(feature_map=MAP)):
        algorithm_globals.random_seed = 0
        model = kind(
            quantum_kernel=kernel, **{"num_steps": 30} if kind is algorithms.PegasosQSVC else {"tol": 1e-10}
        )
        model = pickle.loads(pickle.dumps(model.fit(X[:9], Y[:9])))
        results.append(getattr(model, "decision_function", model.predict)(X[9:]))
    assert_same(*results)


def test_shots():
    matrices = []
    for enforce_psd in (False, False, True):
        algorithm_globals.random_seed = 1
        matrices.append(FidelityKernel(MAP, shots=4, enforce_psd=enforce_psd).evaluate(X))
    assert np.array_equal(matrices[0], matrices[1])
    assert np.array_equal(matrices[0] * 4, (matrices[0] * 4).round())
    assert np.linalg.eigvalsh(matrices[0]).min() < -0.01
    assert np.allclose(np.linalg.eigvalsh(matrices[2]), np.linalg.eigvalsh(matrices[0]).clip(0))


def test_a_kernel_is_trained(backend):
    circuit, trained = QuantumCircuit(3), [*ParameterVector("a", 1), *ParameterVector("z", 1)][::-1]
    circuit.ry(trained[0], 0), circuit.rx(trained[1], 2)
    options = {"feature_map": circuit.compose(MAP), "training_parameters": trained}
    ours = TrainableFidelityKernel(**options, backend=backend)
    with pytest.raises(QiskitMachineLearningError, match="has not been bound"):
        ours.evaluate(X)
    theirs = kernels.TrainableFidelityQuantumKernel(
        **options, fidelity=ComputeUncompute(QMLSampler(shots=None))
    )
    results = [
        QuantumKernelTrainer(kernel, optimizer=COBYLA(maxiter=5), initial_point=[0.3, 1.2]).fit(X[:5], Y[:5])
        for kernel in (ours, theirs)
    ]
    assert np.allclose(results[0].optimal_point, results[1].optimal_point, atol=1e-4)
    assert np.allclose(*(each.quantum_kernel.evaluate(X[:2], X[2:5]) for each in results), atol=1e-4)


@pytest.mark.parametrize("observables", [None, [SparsePauliOp(["XIZ", "IYY"], [0.5, -2]), Pauli("-IIZ")]])
@pytest.mark.parametrize("input_gradients", [False, True])
def test_the_estimator_network(backend, observables, input_gradients, monkeypatch):
    monkeypatch.setattr("qdp._qiskit.networks._CALL_VALUES", 50)
    pair = estimators(
        backend,
        observables=observables,
        input_gradients=input_gradients,
        weight_params=ANSATZ.parameters[::-1],
    )
    for x in (X[:3], X[0], X[:4].reshape(2, 2, 3)):
        assert_passes(pair, x)


def test_networks_without_inputs_or_weights(backend):
    for make in (estimators, samplers):
        assert_passes(make(backend, circuit=ANSATZ, input_params=None, input_gradients=True), None)
        assert_passes(make(backend, circuit=MAP, weight_params=None, input_gradients=True), weights=None)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"interpret": parity, "output_shape": 2},
        {"interpret": lambda outcome: (outcome % 2, outcome // 3), "output_shape": (2, 3)},
        {"interpret": parity, "output_shape": 2, "sparse": True},
    ],
)
def test_the_sampler_network(backend, options):
    if options.get("sparse"):
        pytest.importorskip("sparse")
    pair = samplers(backend, input_gradients=True, **options)
    assert_passes(pair)
    for network in pair:
        network.set_interpret(lambda outcome: outcome % 3, 3)
    assert_same(*(network.forward(X[:2], W) for network in pair))


def test_measured_and_transpiled_circuits():
    whole, circuit = SamplerQNN(**PARTS).forward(X, W), QuantumCircuit(3, 2).compose(PARTS["circuit"])
    circuit.measure([2, 0], [0, 1])
    expected = np.zeros((len(X), 8))
    expected[:, :4] = whole.reshape(-1, 2, 2, 2).sum(2).transpose(0, 2, 1).reshape(-1, 4)
    assert np.allclose(SamplerQNN(**PARTS | {"circuit": circuit}).forward(X, W), expected)
    options = {
        "coupling_map": [[0, 1], [1, 2], [2, 3]],
        "basis_gates": ["u", "cx"],
        "initial_layout": [3, 0, 1],
    }
    routed = transpile(PARTS["circuit"], **options)
    for each in (
        routed,
        routed.measure_all(False),
        transpile(PARTS["circuit"].measure_all(False), **options),
    ):
        assert np.allclose(SamplerQNN(**PARTS | {"circuit": each}).forward(X, W), whole)


@pytest.mark.parametrize("kind", [algorithms.NeuralNetworkClassifier, algorithms.NeuralNetworkRegressor])
def test_a_network_is_trained(kind):
    pairs = [estimators()]
    if kind is algorithms.NeuralNetworkClassifier:
        pairs.append(samplers(interpret=parity, output_shape=2))
    for pair in pairs:
        labels = Y[:4] if pair is pairs[0] else (Y[:4] + 1) // 2
        models = [
            kind(each, optimizer=L_BFGS_B(maxiter=1), initial_point=W).fit(X[:4], labels) for each in pair
        ]
        assert_same(*(model.weights for model in models))
        assert not np.allclose(models[0].weights, W)
        assert_same(pickle.loads(pickle.dumps(pair[0])).forward(X, W), pair[0].forward(X, W))


@pytest.mark.parametrize("make", [estimators, samplers])
def test_the_torch_connector(make):
    results = []
    for network in make(input_gradients=True):
        module, x = TorchConnector(network, W), torch.tensor(X[:2], dtype=torch.float32, requires_grad=True)
        results.append([values := module(x), *torch.autograd.grad(values.square().sum(), [x, module.weight])])
    torch.testing.assert_close(*results)


class Tilted:
    """A primitive of a device that turns qubit 0 before it reads it."""

    def run(self, pubs, **options):
        def tilted(circuit):
            gates = circuit.remove_final_measurements(inplace=False)
            gates.ry(0.5, 0)
            return gates.measure_all(False) if circuit.clbits else gates

        return super().run([(tilted(circuit), *rest) for circuit, *rest in pubs], **options)


class TiltedEstimator(Tilted, QMLEstimator):
    pass


class TiltedSampler(Tilted, QMLSampler):
    pass


@pytest.mark.filterwarnings("error::UserWarning")
def test_reference_primitives_give_exact_values():
    for ours, theirs in [
        (EstimatorQNN(estimator=StatevectorEstimator(), **PARTS), estimators()[1]),
        (SamplerQNN(sampler=QMLSampler(), **PARTS), samplers()[1]),
    ]:
        assert_passes((ours, theirs))
    kernel = FidelityKernel(MAP, fidelity=(fidelity := ComputeUncompute(QMLSampler())))
    assert_same(kernel.evaluate(X), kernels.FidelityStatevectorKernel(feature_map=MAP).evaluate(X))
    assert kernel.fidelity is fidelity


@pytest.mark.parametrize(
    ("name", "option", "primitive"),
    [("EstimatorQNN", "estimator", TiltedEstimator()), ("SamplerQNN", "sampler", TiltedSampler())],
)
def test_another_primitive_is_used_whenever_it_is_given(name, option, primitive):
    kinds = getattr(qdp.qiskit, name), getattr(neural_networks, name)
    assert_passes(given := [kind(**PARTS, **{option: primitive}) for kind in kinds], X[:1])
    assert_passes(pair := [kind(**PARTS) for kind in kinds], X[:1])
    assert not np.allclose(pair[0].forward(X[:1], W), given[0].forward(X[:1], W))
    for attribute in (option, "gradient"):
        for network in pair:
            setattr(network, attribute, getattr(kinds[1](**PARTS, **{option: primitive}), attribute))
        assert_passes(pair, X[:1])


def test_an_estimating_gradient_is_used():
    pair = [
        kind(**PARTS, gradient=gradients.SPSAEstimatorGradient(QMLEstimator(), 0.1, seed=0))
        for kind in (EstimatorQNN, neural_networks.EstimatorQNN)
    ]
    assert_passes(pair)


def test_a_noisy_sampler_of_aer():
    aer = pytest.importorskip("qiskit_aer")
    noise = aer.noise.NoiseModel()
    noise.add_all_qubit_readout_error([[0, 1], [1, 0]])
    sampler = pytest.importorskip("qiskit_aer.primitives").SamplerV2(
        options={"backend_options": {"noise_model": noise}}
    )
    flipped = SamplerQNN(sampler=sampler, **PARTS).forward(X[:2], W)
    np.testing.assert_allclose(flipped[:, ::-1], SamplerQNN(**PARTS).forward(X[:2], W), atol=0.07)


@pytest.mark.parametrize(
    "fidelity", [ComputeUncompute(QMLSampler(), local=True), ComputeUncompute(TiltedSampler())]
)
def test_another_fidelity_is_used(fidelity):
    options = {"feature_map": MAP, "fidelity": fidelity, "evaluate_duplicates": "all"}
    expected = kernels.FidelityQuantumKernel(**options).evaluate(X[:3])
    assert not np.allclose(expected, FidelityKernel(MAP).evaluate(X[:3]))
    assert_same(FidelityKernel(**options).evaluate(X[:3]), expected)
    options["training_parameters"] = MAP.parameters[1:2]
    pair = TrainableFidelityKernel(**options), kernels.TrainableFidelityQuantumKernel(**options)
    for kernel in pair:
        kernel.assign_training_parameters([0.5])
    assert_same(*(kernel.evaluate(X[:3, :2], X[3:5, :2]) for kernel in pair))
    with pytest.raises(qdp.InvalidInputError, match="leave shots"):
        FidelityKernel(MAP, fidelity=fidelity, shots=5).evaluate(X)


def test_another_statevector_type_is_used():
    class Halved(Statevector):
        def __init__(self, circuit):
            super().__init__(Statevector(circuit).data / 2)

    options = {"feature_map": MAP, "statevector_type": Halved}
    assert_same(
        FidelityKernel(**options).evaluate(X), kernels.FidelityStatevectorKernel(**options).evaluate(X)
    )


def test_every_public_name_of_a_namesake():
    trainable = {"feature_map": MAP, "training_parameters": MAP.parameters[:1]}
    for ours, theirs in [
        estimators(),
        samplers(interpret=parity, output_shape=2),
        (FidelityKernel(MAP), kernels.FidelityQuantumKernel(feature_map=MAP)),
        (FidelityKernel(MAP), kernels.FidelityStatevectorKernel(feature_map=MAP)),
        (TrainableFidelityKernel(**trainable), kernels.TrainableFidelityQuantumKernel(**trainable)),
    ]:
        for name in (name for name in dir(theirs) if name[0] != "_" and name != "default_precision"):
            own, usual = getattr(ours, name), getattr(theirs, name)
            if inspect.ismethod(usual):
                assert inspect.signature(own).parameters.keys() == inspect.signature(usual).parameters.keys()
            elif name in ("estimator", "sampler", "gradient", "fidelity"):
                assert type(own) is type(usual)
            else:
                assert own == usual


def test_what_changes_between_two_calls():
    observables, shift = [SparsePauliOp("XIZ"), "IYY"], [0]
    pair = estimators(observables=observables)
    for change in (lambda: None, lambda: observables[0].coeffs.fill(2), observables.reverse):
        change()
        assert_same(*(network.forward(X[:2], W) for network in pair))
    pair = samplers(interpret=lambda outcome: (outcome + shift[0]) % 3, output_shape=3)
    for shift[0] in range(2):
        for network in pair:
            network.input_gradients = bool(shift[0])
        assert_passes(pair, X[:1])
    feature_map = MAP.copy()
    pair = FidelityKernel(feature_map), kernels.FidelityStatevectorKernel(feature_map=feature_map)
    for _ in range(2):
        assert_same(*(kernel.evaluate(X) for kernel in pair))
        feature_map.rx(MAP.parameters[0], 1)


def test_the_register_that_a_sampler_reads():
    circuit = QuantumCircuit(2, 2)
    circuit.ry(weight := ParameterVector("w", 1)[0], 0), circuit.x(1), circuit.measure_all()
    pair = samplers(circuit=circuit, input_params=None, weight_params=[weight])
    np.testing.assert_allclose(pair[0].forward(None, [1]), [[0, 0, np.cos(0.5) ** 2, np.sin(0.5) ** 2]])
    assert_passes(pair, None, [1])


def test_interpret_need_not_know_outcomes_that_cannot_occur():
    circuit = QuantumCircuit(2)
    circuit.ry(weight := ParameterVector("w", 1)[0], 0), circuit.cx(0, 1)
    options = {"circuit": circuit, "input_params": None, "weight_params": [weight], "output_shape": 2}
    assert_passes(samplers(interpret={0: 0, 3: 1}.__getitem__, **options), None, [1])
    with pytest.raises(KeyError):
        SamplerQNN(interpret={0: 0}.__getitem__, **options).forward(None, [1])


def test_a_pass_manager_for_a_wide_device():
    manager = generate_preset_pass_manager(
        1, coupling_map=CouplingMap.from_line(127), basis_gates=["u", "cx"], initial_layout=[100, 98, 99]
    )
    assert_passes((SamplerQNN(pass_manager=manager, **PARTS), samplers()[1]))
    placed, observable = manager.run(PARTS["circuit"]), SparsePauliOp("XIZ")
    options = PARTS | {"circuit": placed, "observables": observable.apply_layout(placed.layout)}
    assert_passes((EstimatorQNN(**options), estimators(observables=observable)[1]))


def test_a_raw_feature_vector(backend):
    raw, ansatz, x = raw_feature_vector(4), real_amplitudes(2, reps=2), RANDOM.normal(size=(3, 4))
    parts = {
        "circuit": raw.compose(ansatz),
        "input_params": raw.parameters,
        "weight_params": ansatz.parameters,
    }
    for make in (estimators, samplers):
        ours, theirs = make(backend, **parts)
        assert_same(ours.forward(x, W), theirs.forward(x, W))
        step = np.eye(6)[1] * np.pi / 2
        slope = (theirs.forward(x, W + step) - theirs.forward(x, W - step)) / 2
        assert_same(ours.backward(x, W)[1][..., 1], slope)
    trainable = TrainableFidelityKernel(parts["circuit"], ansatz.parameters, backend=backend)
    trainable.assign_training_parameters(W)
    for kernel in (FidelityKernel(raw, backend=backend), trainable):
        assert_same(kernel.evaluate(x), kernels.FidelityStatevectorKernel(feature_map=raw).evaluate(x))


def test_single_precision_and_bad_arguments():
    assert EstimatorQNN(**PARTS, precision="float32").backward(X, W)[1].dtype == np.float32
    assert FidelityKernel(MAP, precision="float32").evaluate(X).dtype == np.float32
    with pytest.raises(qdp.InvalidInputError, match="observable has 2 qubits"):
        EstimatorQNN(**PARTS, observables=Pauli("ZZ"))
    with pytest.raises(qdp.InvalidInputError, match="none were given"):
        EstimatorQNN(**PARTS).forward(X, None)


def test_the_shots_and_the_precision_of_a_primitive_count():
    x, (exact, _) = np.tile(X[0], (1000, 1)), samplers()
    chances, drawn = (
        exact.forward(X[0], W),
        SamplerQNN(sampler=StatevectorSampler(default_shots=50, seed=0), **PARTS),
    )
    assert np.allclose(
        drawn.forward(x, W).std(0), np.sqrt(chances * (1 - chances) / 50), rtol=0.15, atol=1e-3
    )
    assert np.array_equal(drawn.forward(x, W), drawn.forward(x, W))
    assert_same(drawn.backward(X[:2], W)[1], exact.backward(X[:2], W)[1])
    for options, spread in [
        ({}, 0),
        ({"estimator": StatevectorEstimator()}, 0),
        ({"estimator": StatevectorEstimator(seed=0), "default_precision": 0.015625}, 0.015625),
        ({"estimator": QMLEstimator(default_precision=0.1, seed=0)}, 0.1),
    ]:
        assert EstimatorQNN(**options, **PARTS).forward(x, W).std() == pytest.approx(
            spread, rel=0.12, abs=1e-12
        )
    matrix = FidelityKernel(MAP, fidelity=ComputeUncompute(QMLSampler(shots=4, seed=0))).evaluate(
        X[:5], X[5:]
    )
    assert np.array_equal(matrix * 4, (matrix * 4).round())
