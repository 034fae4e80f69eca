"""Circuits of other shapes than the plain one."""

import functools
from collections.abc import Iterator

import torch

import qdp.torch
from benchmark.model import OURS, Case, Contender, Setup, Target, Workload
from benchmark.peers import shapes as peers
from benchmark.suites import circuits
from benchmark.suites.circuits import Size
from testing.circuits import GRADIENT_TOLERANCE, SHAPES, TOLERANCE, inputs, shaped_spec

#: Each with how many times as fast as the best peer its step must be, for each of `SHAPES`.
ON_A_GPU = {Size(12, 4096): (3, 5, 4, 6), Size(16, 256): (3, 4, 1, 5), Size(6, 32): (1, 1, 1, 1)}
ON_A_CPU = {
    Size(12, 32): (5, 5, 1, 1),
    Size(12, 1): (1, 1, 1, 1),
    Size(16, 1): (1, 1, 1, 1),
    Size(4, 32): (1, 1, 1, 1),
}
#: Each with how many times the plain circuit's forward pass its own may take.
BRICKS = {"bricks2": 1.5, "bricks4": 3}


def _workload(setup: Setup, shape: str, size: Size) -> Workload:
    """Constant matrices have no peer. Their floor is the forward pass of the plain circuit."""
    spec, is_step = shaped_spec(shape, size.qubits, size.layers), shape in SHAPES
    x, weights = inputs(spec, size.rows, size.real)

    def ours() -> Contender:
        layer = qdp.torch.QuantumLayer(spec.circuit(), weights=torch.tensor(weights, device=setup.device))
        layer.requires_grad_(is_step)
        return Contender(
            circuits.with_torch(lambda rows, _: layer(rows), (x, layer.weight), setup.device, is_step)
        )

    def expert() -> Contender:
        make = functools.partial(peers.expert, shape=shape, qubits=size.qubits, layers=size.layers)
        return circuits.with_jax(make, (x, weights), setup.device, True)

    error = circuits.error_of(spec, size, setup.device, is_step)
    if is_step:
        return Workload({OURS: ours, "jax": expert}, error, GRADIENT_TOLERANCE[size.real])
    floor = circuits.workload(setup, size, False, against=()).contenders[OURS]().call
    return Workload({OURS: ours}, error, TOLERANCE[size.real], floor)


def steps(setup: Setup) -> Iterator[Case]:
    sizes = (
        {Size(4, 2, layers=1): (1,) * 4} if setup.quick else ON_A_GPU if setup.device == "cuda" else ON_A_CPU
    )
    for size, musts in sizes.items():
        for shape, must in zip(SHAPES, musts, strict=True):
            yield Case(
                f"{shape}, {size}", functools.partial(_workload, setup, shape, size), Target("peer", must)
            )
    for shape, most in BRICKS.items():
        size = next(iter(sizes))
        yield Case(
            f"{shape}, forward, {size}",
            functools.partial(_workload, setup, shape, size),
            Target("floor", most) if setup.device == "cuda" else None,
        )
