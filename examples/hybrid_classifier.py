"""Trains a hybrid classifier on the handwritten digits, and prints its test accuracy.

The loader amplitude-encodes each image on 6 qubits. A PennyLane circuit takes those states, and a linear
layer reads its measurements.
"""

import pennylane as qml
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import qdp

QUBITS, LAYERS, EPOCHS = 6, 2, 8
torch.manual_seed(0)
train_x, test_x, train_y, test_y = train_test_split(*load_digits(return_X_y=True), random_state=0)

train = (
    qdp.QuantumDataLoader(batch_size=128).dtype("float64").source(train_x, labels=train_y).shuffle().seed(0)
)
test_states = qdp.QdpEngine(precision="float64").encode(test_x).to_torch()
torch.set_default_device(test_states.device)


def circuit(states: torch.Tensor, weights: torch.Tensor) -> object:
    qml.StatePrep(states, wires=range(QUBITS), validate_norm=False)
    qml.StronglyEntanglingLayers(weights, wires=range(QUBITS))
    return qml.probs(wires=range(QUBITS))


probabilities = qml.QNode(circuit, qml.device("default.qubit", wires=QUBITS), interface="torch")
weights = torch.nn.Parameter(torch.randn(LAYERS, QUBITS, 3, dtype=torch.float64))
readout = torch.nn.Linear(2**QUBITS, 10, dtype=torch.float64)
optimiser = torch.optim.Adam([weights, *readout.parameters()], lr=0.05)


def scores(states: torch.Tensor) -> torch.Tensor:
    return readout.forward(probabilities(states, weights) * 2**QUBITS)


for _ in range(EPOCHS):
    for states, labels in train.as_torch_dataset():
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(scores(states), labels).backward()
        optimiser.step()

accuracy = (scores(test_states).argmax(1) == torch.tensor(test_y)).double().mean()
print(f"test accuracy {accuracy:.3f}")
