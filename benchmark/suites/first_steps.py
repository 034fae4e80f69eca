"""The time to a new circuit's first training step, with its building and compiling. The libraries are already
loaded."""

import functools
from collections.abc import Iterator
from typing import Any

import qdp
from benchmark.model import OURS, Case, Contender, Setup, Workload
from benchmark.peers import shapes as peers
from benchmark.suites.circuits import Size, error_of, with_jax, with_torch
from testing.circuits import GRADIENT_TOLERANCE, inputs, shaped_spec


def _first_step(setup: Setup, shape: str, size: Size) -> Workload:
    spec = shaped_spec(shape, size.qubits, size.layers)
    arrays = inputs(spec, size.rows, size.real)

    def ours() -> Any:
        circuit = spec.circuit()
        return with_torch(
            lambda x, own: qdp.torch.measure(x, None, circuit, weights=own), arrays, setup.device, True
        )()

    def in_jax() -> Contender:
        import jax

        def call() -> Any:
            return with_jax(
                lambda xp: peers.expert(xp, shape, size.qubits, size.layers), arrays, setup.device, True
            ).call()

        return Contender(call, before=jax.clear_caches)

    return Workload(
        {OURS: lambda: Contender(ours), "jax": in_jax},
        error_of(spec, size, setup.device, True),
        GRADIENT_TOLERANCE[size.real],
    )


def cases(setup: Setup) -> Iterator[Case]:
    small, usual = Size(4, 32), Size(12, 4096 if setup.device == "cuda" else 32)
    for shape, size in (
        [("cz", Size(2, 2, layers=1))] if setup.quick else [("cz", small), ("cz", usual), ("ising", usual)]
    ):
        yield Case(f"{shape}, {size}", functools.partial(_first_step, setup, shape, size))
