"""Wide circuits: a step on light cones and on a sweep, a kernel matrix, and Bloch vectors."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import qdp
from benchmark.model import OURS, Case, Contender, Setup, Target, Workload
from benchmark.peers import wide as peers
from benchmark.suites.circuits import Size, with_jax, with_torch
from qdp.encodings import ZZFeatureMap
from testing.circuits import GRADIENT_TOLERANCE, TOLERANCE, distance, inputs, shaped_spec

#: The side of the peer's tiles.
_SIDE = {"cuda": 1024, "cpu": 64}


def _step(setup: Setup, shape: str, size: Size, has_peer: bool) -> Workload:
    """The expected gradients are ours in double precision, and the peer's are a check of those."""
    spec = shaped_spec(shape, size.qubits, size.layers)
    circuit, arrays = spec.circuit(), inputs(spec, size.rows, size.real)

    def native(rows: Any, own: Any) -> Any:
        return qdp.torch.measure(rows, None, circuit, weights=own, validate=False)

    expected = with_torch(native, (arrays[0].astype(float), arrays[1].astype(float)), setup.device, True)()

    def error(result: Any) -> float:
        parts = [each if isinstance(each, torch.Tensor) else np.array(each) for each in result]
        return max(
            distance(own, exact) / float(exact.abs().max())
            for own, exact in zip(parts, expected, strict=True)
        )

    contenders = {OURS: lambda: Contender(with_torch(native, arrays, setup.device, True))}
    if has_peer:
        contenders["jax"] = lambda: with_jax(
            lambda xp: peers.light_cones(xp, size.qubits, size.layers), arrays, setup.device, True
        )
    return Workload(contenders, error, GRADIENT_TOLERANCE[size.real])


def _kernel(setup: Setup, size: Size, has_peer: bool) -> Workload:
    """The rows are so near each other that no fidelity is small, and no pair can be left early."""
    x = np.random.default_rng(0).uniform(3, 3.1, (size.rows, size.qubits)).astype("float32")
    method, engine = ZZFeatureMap(reps=2, entanglement="linear"), qdp.QdpEngine(backend=setup.device)
    exact = qdp.fidelity_kernel(x[:64], x, method, engine=qdp.QdpEngine(0, "float64", setup.device))

    def in_jax() -> Contender:
        import jax

        placed = jax.device_put(x, jax.devices(setup.device)[0])
        return Contender(functools.partial(peers.kernel(jax.numpy, _SIDE[setup.device]), placed))

    contenders = {OURS: lambda: Contender(lambda: qdp.fidelity_kernel(x, None, method, engine=engine))}
    return Workload(
        contenders | ({"jax": in_jax} if has_peer else {}),
        lambda result: distance(result[:64], torch.tensor(exact)),
        TOLERANCE["float32"] * max(size.qubits / 100, 1),
    )


def _bloch(setup: Setup, size: Size) -> Workload:
    x = np.random.default_rng(0).uniform(0, np.pi, (size.rows, size.qubits))
    method, engine = ZZFeatureMap(reps=1, entanglement="linear"), qdp.QdpEngine(0, "float64", setup.device)

    def ours() -> Any:
        return engine.measure(x, None, method, readout=qdp.readouts.BlochVectors())

    exact = torch.tensor(ours())
    return Workload(
        {OURS: lambda: Contender(ours), "qiskit": lambda: Contender(peers.bloch_vectors(x))},
        lambda result: distance(result, exact),
        TOLERANCE["float32"],
    )


def cases(setup: Setup) -> Iterator[Case]:
    on_a_gpu = setup.device == "cuda"
    step, kernel, bloch = (
        Size(100, 256 if on_a_gpu else 8),
        Size(165, 5120 if on_a_gpu else 512),
        Size(100, 100),
    )
    if setup.quick:
        step, kernel, bloch = Size(42, 2, layers=2), Size(42, 3), Size(42, 2)
    yield Case(
        f"cz, {step}", functools.partial(_step, setup, "cz", step, True), Target("peer", 3 if on_a_gpu else 5)
    )
    yield Case(
        f"kernel, {kernel}",
        functools.partial(_kernel, setup, kernel, True),
        Target("peer", 4 if on_a_gpu else 20),
    )
    yield Case(f"Bloch vectors, {bloch}", functools.partial(_bloch, setup, bloch), Target("peer", 50))
    if setup.quick:
        return
    yield Case(
        f"cz, {Size(100, 1, layers=2)}", functools.partial(_step, setup, "cz", Size(100, 1, layers=2), True)
    )
    yield Case(f"kernel, {Size(165, 8)}", functools.partial(_kernel, setup, Size(165, 8), True))
    for shape, size in [
        ("cz", Size(1000, step.rows)),
        *(("ladder", Size(own, step.rows, layers=3)) for own in (100, 1000)),
    ]:
        yield Case(f"{shape}, {size}", functools.partial(_step, setup, shape, size, False))
    for size in (Size(100, kernel.rows), Size(1000, kernel.rows)):
        yield Case(f"kernel, {size}", functools.partial(_kernel, setup, size, False))
