"""Trains a kernel's circuit by kernel-target alignment on a checkerboard, and plots what that gains."""

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.svm import SVC

import qdp

QUBITS, LAYERS, STEPS = 4, 3, 60

circuit = qdp.Circuit(QUBITS, num_features=2, num_weights=2 * LAYERS * QUBITS)
for layer in circuit.weights.reshape(LAYERS, QUBITS, 2):
    for qubit, (scale, shift) in enumerate(layer):
        circuit.ry(scale * circuit.features[qubit % 2] + shift, qubit)
    for qubit in range(QUBITS - 1):
        circuit.cz(qubit, qubit + 1)

torch.manual_seed(0)
points = torch.rand(800, 2)
labels = 1 - 2 * ((3 * points).floor().sum(1) % 2)
(x, x_test), (y, y_test) = points.split([300, 500]), labels.split([300, 500])
weights = torch.randn(circuit.num_weights, requires_grad=True)


@torch.no_grad()
def accuracy() -> float:
    model = SVC(kernel="precomputed").fit(
        qdp.fidelity_kernel(x, None, circuit, weights=weights).numpy(), y.numpy()
    )
    return float(
        model.score(qdp.fidelity_kernel(x_test, x, circuit, weights=weights).numpy(), y_test.numpy())
    )


optimiser, history = torch.optim.Adam([weights], lr=0.1), []
for _ in range(STEPS):
    gram = qdp.fidelity_kernel(x, None, circuit, weights=weights)
    gram = gram - gram.mean(0) - gram.mean(1, keepdim=True) + gram.mean()
    alignment = y @ gram @ y / (gram.norm() * len(y))
    history.append((alignment.item(), accuracy()))
    optimiser.zero_grad()
    (-alignment).backward()
    optimiser.step()

figure = Figure(figsize=(9, 3.5), layout="constrained")
for axes, values, name in zip(
    figure.subplots(1, 2), np.array(history).T, ["alignment", "test accuracy"], strict=True
):
    axes.plot(values)
    axes.set(xlabel="step", ylabel=name)
figure.savefig("alignment.png")
print(f"test accuracy {history[0][1]:.3f} before and {accuracy():.3f} after; the plot is in alignment.png")
