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
from qiskit.quantum_info import Pauli, SparsePauliOp
from qiskit_machine_learning import QiskitMachineLearningError, algorithms, kernels, neural_networks
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.kernels.algorithms import QuantumKernelTrainer
from qiskit_machine_learning.optimizers import COBYLA, L_BFGS_B
from qiskit_machine_learning.primitives import QMLEstimator, QMLSampler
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
    for gradients in zip(*(network.backward(x, weights) for network in pair), strict=True):
        assert_same(*gradients)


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
    from qiskit_machine_learning.state_fidelities import ComputeUncompute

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


def test_a_primitive_gives_one_warning():
    for make in (
        lambda: EstimatorQNN(estimator=QMLEstimator(), **PARTS),
        lambda: SamplerQNN(sampler=QMLSampler(), **PARTS),
        lambda: FidelityKernel(MAP, fidelity=object()),
        lambda: TrainableFidelityKernel(MAP, [], fidelity=object()),
    ):
        with pytest.warns(UserWarning, match="is not used") as caught:
            make()
        assert [warning.filename for warning in caught] == [__file__]


def test_single_precision_and_bad_arguments():
    assert EstimatorQNN(**PARTS, precision="float32").backward(X, W)[1].dtype == np.float32
    assert FidelityKernel(MAP, precision="float32").evaluate(X).dtype == np.float32
    with pytest.raises(qdp.InvalidInputError, match="observable has 2 qubits"):
        EstimatorQNN(**PARTS, observables=Pauli("ZZ"))
    with pytest.raises(qdp.InvalidInputError, match="none were given"):
        EstimatorQNN(**PARTS).forward(X, None)
