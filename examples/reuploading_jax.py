"""A data re-uploading classifier in JAX (Pérez-Salinas et al., 2020), on two interleaved half circles.

Each layer turns every qubit by a trainable affine function of the point. The whole training is one compiled
scan.
"""

from typing import Any

import jax
import numpy as np
from sklearn.datasets import make_moons
from sklearn.model_selection import train_test_split

import qdp.jax

QUBITS, LAYERS, STEPS, RATE = 2, 4, 300, 0.3

circuit = qdp.Circuit(QUBITS, num_features=2, num_weights=LAYERS * QUBITS * 4)
for layer in circuit.weights.reshape(LAYERS, QUBITS, 2, 2):
    for qubit, (scales, shifts) in enumerate(layer):
        first, second = scales * circuit.features + shifts
        circuit.ry(first, qubit).rz(second, qubit)
    circuit.cz(0, 1)
readout = qdp.readouts.Expectations("Z0")

points, labels = make_moons(1000, noise=0.1, random_state=0)
train_x, test_x, train_y, test_y = train_test_split(points, 2 * labels - 1, random_state=0)


def predict(weights: Any, x: Any) -> Any:
    return qdp.jax.measure(x, encoding_method=circuit, readout=readout, weights=weights)[:, 0]


def step(weights: Any, _: None) -> tuple[Any, Any]:
    loss, gradient = jax.value_and_grad(lambda own: ((predict(own, train_x) - train_y) ** 2).mean())(weights)
    return weights - RATE * gradient, loss


start = jax.random.normal(jax.random.key(0), (circuit.num_weights,))
weights, losses = jax.lax.scan(step, start, length=STEPS)
print(f"loss {losses[0]:.3f} to {losses[-1]:.3f}")
print(f"test accuracy {(np.sign(predict(weights, test_x)) == test_y).mean():.3f}")
