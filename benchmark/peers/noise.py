"""The circuit of `testing.noise.noisy_layers` as an expert writes it in JAX, and as PennyLane runs it.

Each model takes rows and weights of shape (layers, qubits, 3), and gives ⟨Z⟩ of each qubit.
"""

import functools
from typing import Any

import numpy as np

from benchmark.peers.circuits import Model, kron, through

DAMPING, DEPOLARIZING = 0.01, 0.005
#: So many qubits' transfer matrices are multiplied out into one.
_BLOCK = 2
_PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


def _noisy_ring(qubits: int) -> tuple[Any, Any]:
    """The place that each Pauli coefficient has before the ring of noisy CNOTs, and its factor."""
    words, cnot = kron(_PAULIS[:, None], _PAULIS[None]).reshape(16, 4, 4), np.eye(4)[[0, 1, 3, 2]]
    transfer = np.einsum("pab,qba->pq", words, cnot @ words @ cnot).real / 4
    left = np.array([1, *[1 - 4 * DEPOLARIZING / 3] * 3])
    sources, own = abs(transfer).argmax(1), transfer.sum(1) * np.kron(left, left)
    every = np.arange(4**qubits)
    index, factors = every, np.ones(4**qubits)
    for k in range(qubits):
        high, low = 2 * (qubits - 1 - k), 2 * (qubits - 1 - (k + 1) % qubits)
        word = 4 * (every >> high & 3) + (every >> low & 3)
        change = word ^ sources[word]
        before = every ^ (change >> 2) << high ^ (change & 3) << low
        index, factors = index[before], factors[before] * own[word]
    return index.astype("int32"), factors.astype("float32")


def expert(xp: Any, qubits: int) -> Model:
    """It works on the real Pauli coefficients, where the ring is one gather and one multiplication."""
    ring, factors = _noisy_ring(qubits)
    ground = functools.reduce(np.kron, [np.array([1, 0, 0, 1], "float32")] * qubits)
    damping = np.diag([1, (1 - DAMPING) ** 0.5, (1 - DAMPING) ** 0.5, 1 - DAMPING]).astype("float32")
    damping[3, 0] = DAMPING

    def rotation(first: int, second: int, angles: Any) -> Any:
        plane, turn = np.zeros((2, 4, 4), "float32")
        plane[first, first] = plane[second, second] = turn[second, first] = 1
        own = angles[..., None, None]
        return np.eye(4, dtype="float32") - plane + xp.cos(own) * plane + xp.sin(own) * (turn - turn.T)

    def model(x: Any, weights: Any) -> Any:
        phi, theta, omega = (weights[..., k] for k in range(3))
        shared = damping @ rotation(1, 2, omega) @ rotation(3, 1, theta) @ rotation(1, 2, phi)
        gates, state = shared[:, None] @ rotation(2, 3, x), xp.broadcast_to(ground, (len(x), 4**qubits))
        groups = [range(first, min(first + _BLOCK, qubits)) for first in range(0, qubits, _BLOCK)]
        blocks = [functools.reduce(kron, [gates[..., k, :, :] for k in group]) for group in groups]
        for layer in zip(*blocks, strict=True):
            state = through(state, layer).at[:, ring].get(unique_indices=True, mode="promise_in_bounds")
            state = state * factors
        return state[:, 3 << 2 * np.arange(qubits)[::-1]]

    return model


def pennylane(device: str, qubits: int) -> Model:
    import pennylane as qml

    def circuit(inputs: Any, weights: Any) -> Any:
        for layer in weights:
            qml.AngleEmbedding(inputs, range(qubits))
            for k, own in enumerate(layer):
                qml.Rot(*own, k)
                qml.AmplitudeDamping(DAMPING, k)
            for pair in ([k, (k + 1) % qubits] for k in range(qubits)):
                qml.CNOT(pair)
                for wire in pair:
                    qml.DepolarizingChannel(DEPOLARIZING, wire)
        return [qml.expval(qml.Z(k)) for k in range(qubits)]

    options = {"precision": "float32"} if device == "qdp.mixed" else {}
    node = qml.QNode(circuit, qml.device(device, wires=qubits, **options), "torch", "backprop")
    return lambda x, weights: qml.math.stack(node(x, weights), axis=-1)
