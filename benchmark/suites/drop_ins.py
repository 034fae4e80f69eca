"""The drop-ins for PennyLane and Qiskit, each beside its namesake."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import qdp
from benchmark.model import OURS, Case, Contender, Setup, Target, Workload
from benchmark.peers import circuits as peers
from benchmark.suites import circuits
from benchmark.suites.circuits import Size
from testing.circuits import GRADIENT_TOLERANCE, inputs, layered_spec


def _device(setup: Setup, size: Size) -> Workload:
    """The step of the suite `steps`."""
    workload = circuits.workload(setup, size, True, against=("pennylane",))
    x, weights = inputs(
        layered_spec(size.qubits, size.layers, "amplitude" if size.is_amplitude else None),
        size.rows,
        size.real,
    )

    def ours() -> Contender:
        model = peers.pennylane(
            "qdp.qubit", size.qubits, size.is_amplitude, interface="torch", diff_method="backprop"
        )
        return Contender(
            circuits.with_torch(model, (x, weights.reshape(size.layers, -1, 3)), setup.device, True)
        )

    return Workload(workload.contenders | {OURS: ours}, workload.error, workload.tolerance)


def _layer(setup: Setup, size: Size) -> Workload:
    """The floor is the step of `QuantumLayer`."""
    workload = circuits.workload(setup, size, True, against=())
    x, weights = inputs(
        layered_spec(size.qubits, size.layers, "amplitude" if size.is_amplitude else None),
        size.rows,
        size.real,
    )

    def ours() -> Contender:
        start = torch.tensor(weights, device=setup.device).reshape(size.layers, -1, 3)
        node = peers.qnode("default.qubit", size.qubits, size.is_amplitude)
        layer = qdp.pennylane.TorchLayer(node, {"weights": start.shape}, {"weights": start})
        return Contender(
            circuits.with_torch(lambda rows, _: layer(rows), (x, layer.weights), setup.device, True)
        )

    return Workload(
        {OURS: ours}, workload.error, GRADIENT_TOLERANCE["float32"], workload.contenders[OURS]().call
    )


def _beside(
    ours: Callable[[], Any], theirs: Callable[[], Any], values: Callable[[Any], Any], tolerance: float
) -> Workload:
    """Both are compared with the namesake's result, which is made once and is slow."""
    expected = functools.cache(lambda: values(theirs()))
    return Workload(
        {OURS: lambda: Contender(ours), "qiskit": lambda: Contender(theirs)},
        lambda result: float(np.abs(values(result) - expected()).max()),
        tolerance,
    )


def _classifier(qubits: int, rows: int) -> Workload:
    from qiskit.circuit.library import zz_feature_map
    from qiskit_machine_learning.algorithms import QSVC
    from qiskit_machine_learning.kernels import FidelityStatevectorKernel

    x, feature_map = np.random.default_rng(0).random((rows, qubits)), zz_feature_map(qubits)

    def fit(kind: Any, **options: Any) -> Any:
        return QSVC(quantum_kernel=kind(feature_map=feature_map, **options)).fit(x, x[:, 0] > x[:, 1])

    return _beside(
        functools.partial(fit, qdp.qiskit.FidelityKernel, backend="cpu"),
        functools.partial(fit, FidelityStatevectorKernel),
        lambda model: model.dual_coef_,
        1e-6,
    )


def _model(name: str, qubits: int, rows: int) -> Workload:
    """Three steps of L-BFGS-B."""
    from qiskit_machine_learning import algorithms, optimizers, primitives

    x = np.random.default_rng(0).random((rows, qubits))
    y, start = (x[:, 0] > 0.5) * 1 if name == "VQC" else x[:, 0] - 0.5, np.linspace(0, 1, 4 * qubits)
    exact = (
        {"sampler": primitives.QMLSampler(shots=None)}
        if name == "VQC"
        else {"estimator": primitives.QMLEstimator(default_precision=0)}
    )

    def fit(module: Any, **options: Any) -> Any:
        model = getattr(module, name)(
            qubits, optimizer=optimizers.L_BFGS_B(maxiter=3), initial_point=start, **options
        )
        if module is algorithms and name == "VQR":  # It has no argument for an exact value.
            model.neural_network._default_precision = 0
        return model.fit(x, y)

    return _beside(
        functools.partial(fit, qdp.qiskit, backend="cpu"),
        functools.partial(fit, algorithms, **exact),
        lambda model: model.weights,
        1e-6,
    )


def _network(name: str, qubits: int, rows: int) -> Workload:
    from qiskit.circuit.library import real_amplitudes, zz_feature_map
    from qiskit_machine_learning import neural_networks, primitives

    feature_map, ansatz, random = zz_feature_map(qubits), real_amplitudes(qubits), np.random.default_rng(0)
    arguments = random.random((rows, qubits)), random.random(ansatz.num_parameters)
    options = {
        "circuit": feature_map.compose(ansatz),
        "input_params": feature_map.parameters,
        "weight_params": ansatz.parameters,
    }
    if name == "SamplerQNN":
        options |= {"interpret": lambda outcome: outcome.bit_count() % 2, "output_shape": 2}
        exact = {"sampler": primitives.QMLSampler(shots=None)}
    else:
        exact = {"estimator": primitives.QMLEstimator(default_precision=0), "default_precision": 0}

    def passes(network: Any) -> Any:
        return np.append(network.forward(*arguments), network.backward(*arguments)[1])

    return _beside(
        functools.partial(passes, getattr(qdp.qiskit, name)(**options, backend="cpu")),
        functools.partial(passes, getattr(neural_networks, name)(**options, **exact)),
        np.asarray,
        1e-8,
    )


def for_pennylane(setup: Setup) -> Iterator[Case]:
    is_gpu = setup.device == "cuda"
    sizes = (
        circuits.QUICK if setup.quick else [*circuits.SMALL, *circuits.LARGE] if is_gpu else circuits.ON_A_CPU
    )
    for size in sizes:
        yield Case(
            f"qdp.qubit, {size}",
            functools.partial(_device, setup, size),
            Target("peer", 20 if is_gpu else 10),
        )
    for size in sizes:
        yield Case(f"TorchLayer, {size}", functools.partial(_layer, setup, size))


def _program(make: Callable[[str], Callable[[], Any]], floor: Callable[[], Any] | None = None) -> Workload:
    """The first call of each is compared with that of `default.qubit`."""
    devices = {OURS: "qdp.qubit", "pennylane": "default.qubit", "lightning": "lightning.qubit"}
    expected = np.array(make("default.qubit")())
    return Workload(
        {
            name: functools.partial(lambda own: Contender(make(own)), own)
            for name, own in devices.items()
            if not floor or name == OURS
        },
        lambda result: float(np.abs(np.array(result) - expected).max() / np.abs(expected).max()),
        1e-9,
        floor,
    )


def real_programs(setup: Setup) -> Iterator[Case]:
    """Always on the CPU. The last one's floor is the same step with constant coefficients."""
    from benchmark import programs

    for name, make in [*programs.PROGRAMS.items()][slice(2, 4) if setup.quick else slice(None)]:
        yield Case(name, functools.partial(_program, make), Target("peer", 1 / 1.1))
    if not setup.quick:
        yield Case(
            "trainable coefficients, 12 qubits × 32",
            lambda: _program(programs.coefficients, programs.coefficients("qdp.qubit", False)),
            Target("floor", 1.5),
        )


def for_qiskit(setup: Setup) -> Iterator[Case]:
    """Always on the CPU."""
    qubits, rows, batch = (2, 16, 2) if setup.quick else (8, 500, 32)
    yield Case(
        f"QSVC.fit, {qubits} qubits, {rows} rows",
        functools.partial(_classifier, qubits, rows),
        Target("peer", 100),
    )
    for name in ("EstimatorQNN", "SamplerQNN"):
        yield Case(
            f"{name}, both passes, {qubits} qubits, {batch} rows",
            functools.partial(_network, name, qubits, batch),
            Target("peer", 100),
        )
    qubits, rows = (2, 2) if setup.quick else (4, 20)
    for name in ("VQC", "VQR"):
        yield Case(
            f"{name}.fit, {qubits} qubits, {rows} rows",
            functools.partial(_model, name, qubits, rows),
            Target("peer", 50),
        )
