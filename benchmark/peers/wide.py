"""Wide circuits as an expert writes them in JAX, and on Aer's matrix product states."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmark.peers import shapes
from benchmark.peers.circuits import Model


def light_cones(xp: Any, qubits: int, layers: int) -> Model:
    """The cz shape. Each ⟨Z⟩ is read from a window of neighbours, and the last layer's CZs do not widen
    that."""
    import jax

    size = min(2 * layers - 1, qubits)
    firsts = np.clip(np.arange(qubits) - size // 2, 0, qubits - size)
    windows, narrow = firsts[:, None] + np.arange(size), shapes.expert(xp, "cz", size, layers)

    def model(x: Any, weights: Any) -> Any:
        means = jax.vmap(narrow, (1, 1), 1)(x[:, windows], weights.reshape(layers, qubits, 3)[:, windows])
        return means[:, np.arange(qubits), np.arange(qubits) - firsts]

    return model


def _tensors(xp: Any, x: Any) -> Any:
    """Of `ZZFeatureMap(reps=2, entanglement="linear")`, by site and row. A bond is a qubit's bit in each
    repeat."""
    before, own = np.arange(4)[:, None], np.arange(4)
    differ, ones = (np.bitwise_count(bits).astype("float32") for bits in (before ^ own, own))
    pairs = xp.pad((np.pi - x[:, 1:]) * (np.pi - x[:, :-1]), ((0, 0), (1, 0)))
    phases = xp.exp(2j * (x.T[..., None, None] * ones + pairs.T[..., None, None] * differ))
    factors = np.where(own == 3, -0.5, 0.5) * (own % 2 == np.arange(2)[:, None])
    return phases[..., None, :] * factors.astype("float32")


def kernel(xp: Any, side: int) -> Callable[[Any], Any]:
    """In square tiles of this side, of which those below the diagonal are mirrored."""
    import jax

    def tile(left: Any, right: Any) -> Any:
        def step(environments: Any, both: Any) -> Any:
            halves = xp.einsum("aibj,bjsl->aisbl", environments, both[1], precision="highest")
            return xp.einsum("aisk,aisbl->akbl", both[0].conj(), halves, precision="highest"), None

        first = xp.zeros((len(left), 4, len(right), 4), "complex64").at[:, 0, :, 0].set(1)
        return abs(jax.lax.scan(step, first, (_tensors(xp, left), _tensors(xp, right)))[0].sum((1, 3))) ** 2

    compiled = jax.jit(tile)

    def matrix(x: Any) -> Any:
        blocks = [x[first : first + side] for first in range(0, len(x), side)]
        upper = {(a, b): compiled(blocks[a], blocks[b]) for b in range(len(blocks)) for a in range(b + 1)}
        every = range(len(blocks))
        return np.asarray(
            xp.block([[upper[a, b] if a <= b else upper[b, a].T for b in every] for a in every])
        )

    return matrix


def bloch_vectors(x: Any) -> Callable[[], Any]:
    """Of that map with one repeat, with all rows in one job."""
    from qiskit.circuit.library import zz_feature_map
    from qiskit_aer import AerSimulator

    every, simulator = range(x.shape[1]), AerSimulator(method="matrix_product_state")
    circuit = zz_feature_map(len(every), 1, "linear")
    for qubit in every:
        circuit.save_density_matrix([qubit], label=str(qubit))

    def call() -> Any:
        values = dict(zip(circuit.parameters, x.T.tolist(), strict=True))
        result = simulator.run(circuit, parameter_binds=[values], shots=1).result()
        rho = np.array([[data[str(k)].data for k in every] for data in map(result.data, range(len(x)))])
        return np.stack([2 * rho[..., 1, 0].real, 2 * rho[..., 1, 0].imag, 2 * rho[..., 0, 0].real - 1], -1)

    return call
