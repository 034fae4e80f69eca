"""Hands states to PennyLane, Qiskit, JAX and CuPy, and says which of them copy."""

import importlib.util

import jax.numpy as jnp
import pennylane as qml
from qiskit.quantum_info import Statevector

import qdp

states = qdp.QdpEngine().encode([[3, 4], [1, 0]])


def circuit() -> object:
    qml.StatePrep(states.to_torch(), wires=[0])
    return qml.probs(wires=[0])


print("PennyLane takes the batch as a torch tensor, and copies it into its simulator:")
print(qml.QNode(circuit, qml.device("default.qubit", wires=1))())

print("Qiskit takes one state in host memory, and copies it to complex128:")
print(Statevector(states.to_numpy()[0]).probabilities())

print("JAX shares the memory:")
print(jnp.abs(jnp.from_dlpack(states)) ** 2)

if states.device != "cpu" and importlib.util.find_spec("cupy"):
    import cupy

    print("CuPy shares the memory:")
    print(cupy.abs(cupy.from_dlpack(states)) ** 2)
