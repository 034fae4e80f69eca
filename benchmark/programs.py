"""PennyLane programs as their users write them. Each takes the name of a device, and gives the call that is
timed."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pennylane as qml

from benchmark.peers.circuits import allow_new_jax

Call: TypeAlias = Callable[[], Any]


def _trainable(*shape: int) -> Any:
    return qml.numpy.array(np.random.default_rng(0).uniform(-1, 1, shape), requires_grad=True)


def _unitary(random: np.random.Generator, qubits: int) -> Any:
    return np.linalg.qr(random.normal(size=(1 << qubits, 2 << qubits)).view(complex))[0]


def _heisenberg(qubits: int) -> Any:
    return qml.sum(*(pauli(k) @ pauli(k + 1) for k in range(qubits - 1) for pauli in (qml.X, qml.Y, qml.Z)))


@functools.cache
def _hydrogen_chain() -> Any:
    molecule = qml.qchem.Molecule(["H"] * 4, np.array([[0, 0, 1.8 * k] for k in range(4)]))
    return qml.qchem.molecular_hamiltonian(molecule)[0]


def vqe(device: str, is_sparse: bool = False) -> Call:
    energy, (singles, doubles) = _hydrogen_chain(), qml.qchem.excitations(4, 8)
    energy = qml.SparseHamiltonian(energy.sparse_matrix(range(8)), range(8)) if is_sparse else energy

    @qml.qnode(qml.device(device, wires=8), diff_method="adjoint" if is_sparse else "best")
    def circuit(weights: Any) -> Any:
        qml.AllSinglesDoubles(weights, range(8), qml.qchem.hf_state(4, 8), singles, doubles)
        return qml.expval(energy)

    return functools.partial(qml.grad(circuit), _trainable(len(singles) + len(doubles)))


def new_matrices(device: str) -> Call:
    """The matrices are made beforehand, and none comes twice."""
    random = np.random.default_rng(0)
    sets = iter([[_unitary(random, 4) for _ in range(4)] for _ in range(512)])

    @qml.qnode(qml.device(device, wires=8))
    def circuit(matrices: Any) -> Any:
        for matrix, first in zip(matrices, (0, 4, 2, 3), strict=True):
            qml.QubitUnitary(matrix, range(first, first + 4))
        return qml.expval(qml.Z(3))

    return lambda: circuit(next(sets))


def evolution(device: str, is_product: bool = False) -> Call:
    qubits = 8 if is_product else 4
    energy = _heisenberg(qubits)

    @qml.qnode(qml.device(device, wires=qubits))
    def circuit(time: Any) -> Any:
        qml.X(0)
        qml.TrotterProduct(energy, time, n=4, order=2) if is_product else qml.evolve(energy, time)
        return qml.expval(qml.Z(0))

    if is_product:
        return functools.partial(qml.grad(circuit), _trainable())
    import torch  # Under autograd, `default.qubit` has a wrong gradient of this.

    time = torch.tensor(_trainable().item(), dtype=torch.float64, requires_grad=True)
    return lambda: torch.autograd.grad(circuit(time), time)[0]


def patches(device: str) -> Call:
    weights, image = np.array(_trainable(1, 4)), np.array(_trainable(49, 4))

    @qml.qnode(qml.device(device, wires=4))
    def circuit(pixels: Any) -> Any:
        for wire, pixel in enumerate(pixels):
            qml.RY(np.pi * pixel, wire)
        qml.RandomLayers(weights, range(4))
        return [qml.expval(qml.Z(wire)) for wire in range(4)]

    return lambda: [circuit(pixels) for pixels in image]


def parameter_shift(device: str) -> Call:
    x = np.array(_trainable(2, 5))

    @qml.qnode(qml.device(device, wires=5), diff_method="parameter-shift")
    def circuit(weights: Any) -> Any:
        qml.AngleEmbedding(x, range(5))
        qml.StronglyEntanglingLayers(weights, range(5))
        return qml.expval(qml.Z(0))

    return functools.partial(qml.grad(lambda weights: qml.math.sum(circuit(weights))), _trainable(1, 5, 3))


def new_circuits(device: str) -> Call:
    random, weights = np.random.default_rng(0), _trainable(5)
    projector = np.diag(np.eye(32)[0])

    @qml.qnode(qml.device(device, wires=5))
    def circuit(weights: Any, gates: Any) -> Any:
        for wire, gate in enumerate(gates):
            qml.RY(np.pi / 4, wire)
            (qml.RX, qml.RY, qml.RZ)[gate](weights[wire], wire)
        for wire in range(4):
            qml.CZ([wire, wire + 1])
        return qml.expval(qml.Hermitian(projector, range(5)))

    return lambda: [qml.grad(circuit, 0)(weights, random.integers(3, size=5).tolist()) for _ in range(10)]


def computed_matrices(device: str) -> Call:
    """A step of 32 rows under `jax.jit`."""
    import jax
    import jax.numpy as jnp

    allow_new_jax()

    @qml.qnode(qml.device(device, wires=4))
    def circuit(x: Any, weights: Any) -> Any:
        for layer in weights:
            for wire in range(4):
                angle, phase = x[wire] * layer[wire, 0] + layer[wire, 1], jnp.exp(1j * layer[wire, 2])
                cos, sin = jnp.cos(angle), jnp.sin(angle)
                qml.QubitUnitary(jnp.array([[cos, -sin * phase], [sin * phase.conj(), cos]]), wire)
            for wire in range(4):
                qml.CNOT([wire, (wire + 1) % 4])
        return qml.expval(qml.Z(0))

    with jax.enable_x64():
        arrays = jax.device_put(
            [np.array(_trainable(3, 4, 3)), np.array(_trainable(32, 4))], jax.devices("cpu")[0]
        )
        step = jax.grad(lambda weights, x: (jax.vmap(circuit, (0, None))(x, weights) ** 2).sum())
        compiled = jax.jit(step).lower(*arrays).compile()
    return jax.enable_x64()(lambda: jax.block_until_ready(compiled(*arrays)))


def coefficients(device: str, are_trained: bool = True) -> Call:
    """A step of 12 qubits × 32 rows in PyTorch."""
    import torch

    x, weights, factors = (
        torch.tensor(np.array(_trainable(*shape))) for shape in [(32, 12), (3, 12, 3), (23,)]
    )
    words = [qml.X(k) for k in range(12)] + [qml.Z(k) @ qml.Z(k + 1) for k in range(11)]
    trained = [each.requires_grad_() for each in (weights, factors)[: 1 + are_trained]]

    @qml.qnode(qml.device(device, wires=12))
    def circuit() -> Any:
        qml.AngleEmbedding(x, range(12))
        qml.StronglyEntanglingLayers(weights, range(12))
        return qml.expval(qml.Hamiltonian(factors if are_trained else factors.numpy(), words))

    return lambda: torch.autograd.grad(circuit().square().sum(), trained)[0]


PROGRAMS: dict[str, Callable[[str], Call]] = {
    "VQE gradient, four hydrogen atoms": vqe,
    "the same, sparse and adjoint": functools.partial(vqe, is_sparse=True),
    "four new 4-qubit matrices, 8 qubits": new_matrices,
    "gradient of evolve, 4 qubits": evolution,
    "gradient of TrotterProduct, 8 qubits": functools.partial(evolution, is_product=True),
    "49 calls of RandomLayers, 4 qubits": patches,
    "parameter shift, 15 weights": parameter_shift,
    "ten gradients of new circuits, Hermitian": new_circuits,
    "computed matrices under jit, 4 qubits × 32": computed_matrices,
}
