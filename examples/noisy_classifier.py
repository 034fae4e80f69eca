"""Trains one classifier on an ideal circuit and one under a device's noise, and plots how each does on that
device in noisy_classifier.png.

Noise shrinks and shifts the circuit's outputs, so a model that has never seen it draws its boundary in the
wrong place.
"""

import numpy as np
import torch
from matplotlib.figure import Figure
from qiskit.providers.fake_provider import GenericBackendV2
from sklearn.datasets import make_circles

import qdp
import qdp.torch

QUBITS, LAYERS, STEPS = 3, 4, 120

# An old device: its qubits relax in 4 microseconds, and they are often misread.
backend = GenericBackendV2(QUBITS, seed=0)
backend.target.qubit_properties = [
    type(each)(t1=4e-6, t2=4e-6, frequency=each.frequency) for each in backend.target.qubit_properties
]
for measurement in backend.target["measure"].values():
    measurement.error = 0.05

ideal = qdp.Circuit(QUBITS, num_features=2, num_weights=2 * QUBITS * LAYERS)
for shifts, turns in ideal.weights.reshape(LAYERS, 2, QUBITS):
    ideal.ry(np.resize(ideal.features, QUBITS) + shifts, range(QUBITS))
    ideal.rz(turns, range(QUBITS)).cx(range(QUBITS - 1), range(1, QUBITS))
on_device = ideal.with_noise(backend)

points, classes = make_circles(600, noise=0.12, factor=0.55, random_state=0)
(x, test_x), (y, test_y) = (torch.tensor(each).float().split(300) for each in (points, classes))


def train(circuit: qdp.Circuit) -> list[float]:
    """Gives the accuracy on the device after each step."""
    torch.manual_seed(0)
    layer, head = qdp.torch.QuantumLayer(circuit), torch.nn.Linear(QUBITS, 1)
    optimiser, accuracies = torch.optim.Adam([*layer.parameters(), *head.parameters()], 0.1), []
    for _ in range(STEPS):
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(head(layer(x))[:, 0], y).backward()
        optimiser.step()
        with torch.no_grad():
            scores = head(qdp.torch.measure(test_x, None, on_device, weights=layer.weight))[:, 0]
        accuracies.append(((scores > 0) == test_y).float().mean().item())
    return accuracies


figure = Figure(figsize=(7, 4), layout="constrained")
axes = figure.subplots()
for name, circuit in {"without noise": ideal, "with the device's noise": on_device}.items():
    axes.plot(accuracies := train(circuit), label=f"trained {name}")
    print(f"Trained {name}, its accuracy on the device is {accuracies[-1]:.2f}")
axes.set(xlabel="step", ylabel="test accuracy on the noisy device")
axes.legend()
figure.savefig("noisy_classifier.png")
