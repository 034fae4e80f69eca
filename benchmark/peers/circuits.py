"""The layered circuit as an expert writes it in an array library, and as PennyLane runs it.

Each function takes rows and weights of shape (layers, qubits, 3), and gives ⟨Z⟩ of each qubit.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

Model = Callable[[Any, Any], Any]
#: So many qubits' gates are multiplied out into one matrix.
BLOCK = 4


def _ring(qubits: int) -> Any:
    """The index that each amplitude has before the ring of CNOTs."""
    index = np.arange(1 << qubits)
    for k in reversed(range(qubits * (qubits > 1))):
        index = index ^ (index >> qubits - 1 - k & 1) << qubits - 1 - (k + 1) % qubits
    return index


def z_signs(qubits: int, real: str) -> Any:
    """With a row for each index, and a column for each qubit."""
    return (1 - 2 * (np.arange(1 << qubits)[:, None] >> np.arange(qubits)[::-1] & 1)).astype(real)


def kron(a: Any, b: Any) -> Any:
    product = a[..., :, None, :, None] * b[..., None, :, None, :]
    return product.reshape(*product.shape[:-4], a.shape[-1] * b.shape[-1], -1)


def through(state: Any, blocks: Any) -> Any:
    """The blocks cover the qubits in their order. Each product moves its own qubits to the end."""
    for block in blocks:
        state = state.reshape(len(state), block.shape[-1], -1).mT @ block.mT
    return state.reshape(len(state), -1)


def expert(
    xp: Any, place: Callable[[Any], Any], qubits: int, real: str, is_amplitude: bool, reads: bool = True
) -> Model:
    """`xp` is `torch` or `jax.numpy`. A layer is a batched matrix product for each block, and one gather.
    Unless it `reads`, it gives the states."""
    ring, ground = place(_ring(qubits)), place(np.eye(1, 1 << qubits, dtype=np.result_type(real, 1j)))
    signs = place(z_signs(qubits, real))

    def matrices(a: Any, b: Any) -> Any:
        return xp.stack([xp.stack([a, -b.conj()], -1), xp.stack([b, a.conj()], -1)], -2)

    def model(x: Any, weights: Any) -> Any:
        phi, theta, omega = (weights[..., k] / 2 for k in range(3))
        a, b = xp.exp(-1j * (phi + omega)) * xp.cos(theta), xp.exp(-1j * (phi - omega)) * xp.sin(theta)
        if is_amplitude:
            state = x / xp.sqrt((x * x).sum(1))[:, None] + 0j
        else:
            state, cos, sin = (
                xp.broadcast_to(ground, (len(x), 1 << qubits)),
                xp.cos(x / 2),
                -1j * xp.sin(x / 2),
            )
            a, b = a[:, None], b[:, None]
            a, b = a * cos - b.conj() * sin, b * cos + a.conj() * sin
        gates = matrices(a, b)
        groups = [range(first, min(first + BLOCK, qubits)) for first in range(0, qubits, BLOCK)]
        blocks = [functools.reduce(kron, [gates[..., k, :, :] for k in group]) for group in groups]
        for layer in zip(*blocks, strict=True):
            state = through(state, layer)
            state = (
                state.at[:, ring].get(unique_indices=True, mode="promise_in_bounds")
                if hasattr(state, "at")
                else state.index_select(1, ring)
            )
        return (state.real**2 + state.imag**2) @ signs if reads else state

    return model


def allow_new_jax() -> None:
    """PennyLane 0.45 looks for this where JAX 0.11 no longer has it."""
    vars(importlib.import_module("jax.core")).setdefault(
        "is_concrete", importlib.import_module("jax._src.core").is_concrete
    )


def qnode(device: str, qubits: int, is_amplitude: bool, **options: Any) -> Any:
    import pennylane as qml

    if options.get("interface") == "jax":
        allow_new_jax()

    def circuit(inputs: Any, weights: Any) -> Any:
        if is_amplitude:
            qml.AmplitudeEmbedding(inputs, range(qubits), normalize=True)
        for layer in range(len(weights)):
            if not is_amplitude:
                qml.AngleEmbedding(inputs, range(qubits))
            qml.StronglyEntanglingLayers(weights[layer : layer + 1], range(qubits), ranges=[1])
        return [qml.expval(qml.Z(k)) for k in range(qubits)]

    single: dict[str, dict[str, Any]] = {
        "lightning.qubit": {"c_dtype": np.complex64},
        "qdp.qubit": {"precision": "float32"},
    }
    return qml.QNode(circuit, qml.device(device, wires=qubits, **single.get(device, {})), **options)


def pennylane(device: str, qubits: int, is_amplitude: bool, **options: Any) -> Model:
    node, math = qnode(device, qubits, is_amplitude, **options), importlib.import_module("pennylane.math")
    return lambda x, weights: math.stack(node(x, weights), axis=-1)
