"""The shapes of `testing.circuits.shaped_spec` as an expert writes them in JAX. Each gives ⟨Z⟩ of each
qubit."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmark.peers.circuits import BLOCK, Model, kron, through, z_signs

_X, _Y, _Z = np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])


def _blocks(matrices: Sequence[Any], count: int) -> list[Any]:
    return [functools.reduce(kron, matrices[at : at + count]) for at in range(0, len(matrices), count)]


def expert(xp: Any, shape: str, qubits: int, layers: int) -> Model:
    """Ising bricks need an even number of qubits."""
    signs = z_signs(qubits, "float32")
    cz = np.where((signs[:, 1:] < 0) & (signs[:, :-1] < 0), -1, 1).prod(1).astype("float32")
    dtype = "float32" if shape == "real" else "complex64"
    one = np.eye(2, dtype=dtype)

    def rotation(word: Any, angles: Any) -> Any:
        """With the last axis of the angles first."""
        half, generator = xp.moveaxis(angles, -1, 0)[..., None, None] / 2, -1j * word
        generator = (
            generator.real.astype("float32") if not generator.imag.any() else generator.astype("complex64")
        )
        return xp.cos(half) * np.eye(len(word), dtype="float32") + xp.sin(half) * generator

    def ising(state: Any, x: Any, weights: Any) -> Any:
        xx, yy, zz = (rotation(np.kron(p, p), weights[at::3]) for at, p in enumerate((_X, _Y, _Z)))
        even, odd = xp.split(zz @ yy @ xx, [qubits // 2])
        state = through(
            state, [a @ b for a, b in zip(_blocks(even, 2), _blocks(rotation(_Y, x), BLOCK), strict=True)]
        )
        *first, last = _blocks([one, *odd], 2)
        return through(state, [*first, kron(last, one)])

    def ladder(state: Any, x: Any, weights: Any) -> Any:
        gates, turns = (
            kron(np.diag([1, 0]).astype(dtype), one)
            + kron(np.diag([0, 1]).astype(dtype), rotation(_X, weights)),
            rotation(_Y, x),
        )
        for first in range(0, qubits - 1, BLOCK - 1):
            size = min(BLOCK, qubits - first)
            spread = (
                kron(
                    kron(np.eye(1 << at, dtype=dtype), gates[first + at]),
                    np.eye(1 << size - at - 2, dtype=dtype),
                )
                for at in reversed(range(size - 1))
            )
            fresh = functools.reduce(kron, [one if first else turns[0], *turns[first + 1 : first + size]])
            block = functools.reduce(xp.matmul, spread) @ fresh
            state = xp.einsum("rij,rajb->raib", block, state.reshape(len(x), 1 << first, 1 << size, -1))
        return state.reshape(len(x), -1)

    def with_cz(state: Any, x: Any, weights: Any) -> Any:
        if shape == "real":
            return through(state, _blocks(rotation(_Y, x + weights), BLOCK)) * cz
        first, second, third = (rotation(p, weights[at::3]) for at, p in enumerate((_Z, _Y, _Z)))
        return through(state, _blocks((third @ second @ first)[:, None] @ rotation(_Y, x), BLOCK)) * cz

    def model(x: Any, weights: Any) -> Any:
        state = xp.broadcast_to(np.eye(1, 1 << qubits, dtype=dtype), (len(x), 1 << qubits))
        for own in weights.reshape(layers, -1):
            state = {"ising": ising, "ladder": ladder}.get(shape, with_cz)(state, x, own)
        return (state * state if shape == "real" else state.real**2 + state.imag**2) @ signs

    return model
