"""`VQC` and `VQR` beside their namesakes with exact primitives."""

import inspect
import pickle

import numpy as np
import pytest

import qdp

pytest.importorskip("qiskit_machine_learning")
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_machine_learning import algorithms
from qiskit_machine_learning.optimizers import COBYLA, L_BFGS_B, SPSA
from qiskit_machine_learning.primitives import QMLEstimator, QMLSampler
from qiskit_machine_learning.utils import algorithm_globals

X = np.random.default_rng(0).random((9, 2))
TARGETS = {"VQC": np.where(X[:, 0] > 0.5, "yes", "no"), "VQR": np.sin(X.sum(1)) / 2}
OPTIMIZERS = {
    "cobyla": lambda: COBYLA(maxiter=10),
    "l-bfgs-b": lambda: L_BFGS_B(maxiter=2),
    "spsa": lambda: SPSA(3, learning_rate=0.1, perturbation=0.1),
}


def fitted(kind, y=None, optimizer="cobyla", **options):
    algorithm_globals.random_seed = 1
    if kind.__name__ == "VQC":  # The default reads one qubit, so that rounding would decide a weight.
        options = {"interpret": lambda outcome: outcome.bit_count() % 2, "output_shape": 2} | options
    model = kind(
        feature_map=zz_feature_map(2, 1),
        ansatz=real_amplitudes(2, reps=1),
        optimizer=OPTIMIZERS[optimizer](),
        **options,
    )
    if kind is algorithms.VQR:  # It has no argument for an exact value.
        model.neural_network._default_precision = 0
    return model.fit(X, TARGETS[kind.__name__] if y is None else y)


def assert_follows(name, y=None, **options):
    exact = (
        {"sampler": QMLSampler(shots=None)}
        if name == "VQC"
        else {"estimator": QMLEstimator(default_precision=0)}
    )
    ours, theirs = (
        fitted(getattr(qdp.qiskit, name), y, **options),
        fitted(getattr(algorithms, name), y, **options, **exact),
    )
    assert type(ours.neural_network).__module__ == "qdp.qiskit"
    assert ours.weights == pytest.approx(theirs.weights, abs=1e-7)
    assert ours.predict(X) == (
        pytest.approx(theirs.predict(X), abs=1e-7) if name == "VQR" else pytest.approx(theirs.predict(X))
    )


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", TARGETS)
def test_a_fit_follows_the_namesake(name, optimizer):
    assert_follows(name, optimizer=optimizer)


def test_the_default_classes_are_the_namesakes_and_can_be_pickled():
    ours, theirs = (own.VQC(3, output_shape=3) for own in (qdp.qiskit, algorithms))
    assert [*map(pickle.loads(pickle.dumps(ours)).interpret, range(8))] == [*map(theirs.interpret, range(8))]


def test_three_classes_and_an_observable():
    assert_follows("VQC", np.eye(3)[np.arange(9) % 3], output_shape=3, interpret=int.bit_count)
    assert_follows("VQR", observable=SparsePauliOp(["XI", "ZY"], [0.5, 1]), loss="absolute_error")


@pytest.mark.parametrize("name", TARGETS)
def test_a_pass_manager_changes_no_exact_value(name):
    manager = generate_preset_pass_manager(
        1, GenericBackendV2(5, seed=0), initial_layout=[3, 1], seed_transpiler=0
    )
    options = {"observable": SparsePauliOp("XZ")} if name == "VQR" else {}
    plain, placed = (
        fitted(getattr(qdp.qiskit, name), pass_manager=own, **options) for own in (None, manager)
    )
    assert placed.weights == pytest.approx(plain.weights, abs=1e-7)


@pytest.mark.parametrize("name", TARGETS)
def test_keywords(name):
    ours, theirs = (inspect.signature(getattr(own, name)).parameters for own in (qdp.qiskit, algorithms))
    described = [[(each.name, each.kind, each.default) for each in own.values()] for own in (ours, theirs)]
    assert described[0][:-2] == described[1]
    assert (
        fitted(getattr(qdp.qiskit, name), precision="float32").neural_network.forward(X, np.ones(4)).dtype
        == np.float32
    )
    with pytest.raises(qdp.InvalidInputError, match="backend"):
        getattr(qdp.qiskit, name)(2, backend="tpu")


@pytest.mark.parametrize("name", TARGETS)
def test_saving_and_going_on(name, tmp_path):
    kind, losses = getattr(qdp.qiskit, name), []
    model = fitted(kind, warm_start=True, callback=lambda _, loss: losses.append(loss))
    assert min(losses) == pytest.approx(model.fit_result.fun)
    model.callback = None
    model.to_dill(path := str(tmp_path / "model"))
    for loaded in (kind.from_dill(path), getattr(algorithms, name).from_dill(path)):
        assert type(loaded) is kind
        assert np.array_equal(loaded.predict(X), model.predict(X))
        assert loaded.fit(X, TARGETS[name]).fit_result.fun <= model.fit_result.fun


def test_a_samplers_shots_and_noise_are_kept():
    model = fitted(qdp.qiskit.VQC, sampler=StatevectorSampler(default_shots=8, seed=0))
    assert (model.predict_proba(X) * 8 % 1 == 0).all()
    aer = pytest.importorskip("qiskit_aer.primitives")
    from qiskit_aer.noise import NoiseModel, depolarizing_error

    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(1, 1), "ry")
    estimator = aer.EstimatorV2(options={"backend_options": {"noise_model": noise}})
    assert fitted(qdp.qiskit.VQR, estimator=estimator).predict(X) == pytest.approx(0, abs=1e-12)
