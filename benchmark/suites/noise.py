"""Noise: a step of the layered circuit with channels, and a device's noise model."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import qdp
from benchmark.model import OURS, OURS_IN_JAX, Case, Contender, Setup, Target, Workload
from benchmark.peers import noise as peers
from benchmark.suites.circuits import Size, in_a_graph, with_jax, with_torch
from testing.circuits import GRADIENT_TOLERANCE, TOLERANCE, distance, inputs, layered_spec
from testing.noise import noisy_layers

#: Each with how many times as fast as JAX its step must be.
ON_A_GPU = {Size(6, 4096): 4, Size(8, 256): 3, Size(10, 32): 3, Size(4, 32): 2}
ON_A_CPU = {Size(6, 32): 5, Size(8, 32): 5, Size(4, 32): 1, Size(6, 1): 1}
#: `default.mixed` is timed on as many rows as have so many elements of density matrices in all.
_MIXED_ELEMENTS = {"cuda": 1 << 22, "cpu": 1 << 17}


def _step(setup: Setup, size: Size, way: str) -> Workload:
    """The expected gradients are ours in double precision, and each peer's are a check of those."""
    spec, device = noisy_layers(size.qubits, size.layers), setup.device
    circuit, (x, flat) = spec.circuit(), inputs(spec, size.rows, size.real)
    weights = flat.reshape(size.layers, -1, 3)

    def native(rows: Any, own: Any) -> Any:
        if isinstance(rows, torch.Tensor):
            return qdp.torch.measure(rows, None, circuit, weights=own.reshape(-1), validate=False)
        return qdp.jax.measure(rows, None, circuit, weights=own.reshape(-1))

    @functools.cache
    def expected(rows: int) -> Any:
        return with_torch(native, (x[:rows].astype(float), weights.astype(float)), device, True)()

    def error(result: Any) -> float:
        parts = [each if isinstance(each, torch.Tensor) else np.array(each) for each in result]
        pairs = zip(parts, expected(len(parts[0])), strict=True)
        return max(distance(own, exact) / float(exact.abs().max()) for own, exact in pairs)

    def ours() -> Contender:
        call = with_torch(native, (x, weights), device, True)
        return Contender(in_a_graph(call) if device == "cuda" and size.qubits <= 4 else call)

    def on_device(name: str, rows: int) -> Contender:
        def on_first(count: int) -> Callable[[], Any]:
            call = with_torch(peers.pennylane(name, size.qubits), (x[:count], weights), device, True)

            def placed() -> Any:
                with torch.device(device):  # It makes tensors of its own.
                    return call()

            return placed if name == "default.mixed" else call

        return Contender(on_first(rows), min(rows / size.rows, 1), smallest=on_first(1))

    def in_jax(make: Callable[[Any], Any]) -> Callable[[], Contender]:
        return lambda: with_jax(make, (x, weights), device, True)

    ways: dict[str, dict[str, Callable[[], Contender]]] = {
        "alone": {OURS: ours},
        "beside JAX": {
            OURS: ours,
            OURS_IN_JAX: in_jax(lambda _: native),
            "jax": in_jax(lambda xp: peers.expert(xp, size.qubits)),
        },
        "qdp.mixed": {
            OURS: lambda: on_device("qdp.mixed", size.rows),
            "pennylane": lambda: on_device("default.mixed", _MIXED_ELEMENTS[device] >> 2 * size.qubits),
        },
    }
    return Workload(ways[way], error, GRADIENT_TOLERANCE[size.real])


def _on_a_backend(setup: Setup, size: Size) -> Workload:
    """Both are given the circuit as it has been transpiled for the device, and all rows in one call."""
    import qiskit
    from qiskit.providers.fake_provider import GenericBackendV2
    from qiskit_aer.noise import NoiseModel

    spec, backend = layered_spec(size.qubits, size.layers), GenericBackendV2(size.qubits, seed=0)
    (x, weights), model = inputs(spec, size.rows), NoiseModel.from_backend(backend)
    placed = qiskit.transpile(spec.circuit().bind(weights).to_qiskit(), backend, seed_transpiler=0)
    circuit, every = qdp.Circuit.from_qiskit(placed).with_noise(model), range(size.qubits)
    engine = qdp.QdpEngine(backend=setup.device, precision="float64")

    def ours() -> Any:
        return engine.measure(x, None, circuit, readout=qdp.readouts.DensityMatrix(every))

    def aer() -> Contender:
        from qiskit_aer import AerSimulator

        simulator, saving = AerSimulator(method="density_matrix", noise_model=model), placed.copy()
        saving.save_density_matrix()

        def call() -> Any:
            values = dict(zip(saving.parameters, x.T.tolist(), strict=True))
            result = simulator.run(saving, parameter_binds=[values], shots=1).result()
            return np.array([result.data(row)["density_matrix"].data for row in range(len(x))])

        return Contender(call)

    exact = torch.tensor(ours())
    return Workload(
        {OURS: lambda: Contender(ours), "qiskit": aer},
        lambda result: distance(result, exact),
        TOLERANCE["float64"],
    )


def cases(setup: Setup) -> Iterator[Case]:
    on_a_gpu = setup.device == "cuda"
    sizes = {Size(2, 2, layers=1): 1} if setup.quick else ON_A_GPU if on_a_gpu else ON_A_CPU
    for size, must in sizes.items():
        yield Case(str(size), functools.partial(_step, setup, size, "beside JAX"), Target("peer", must))
    for size in [*sizes][: 3 if on_a_gpu else 2]:
        target = Target("peer", 50 if on_a_gpu else 20)
        yield Case(f"qdp.mixed, {size}", functools.partial(_step, setup, size, "qdp.mixed"), target)
    large = [Size(12, 4), Size(14, 1), Size(8, 256, layers=60)] if on_a_gpu else [Size(10, 4), Size(12, 1)]
    for size in () if setup.quick else [*large, Size(6, 32, layers=60)]:
        yield Case(str(size), functools.partial(_step, setup, size, "alone"))
    size = next(iter(sizes)) if setup.quick else Size(5, 100)
    yield Case(
        f"a back end's noise, {size}", functools.partial(_on_a_backend, setup, size), Target("peer", 50)
    )
