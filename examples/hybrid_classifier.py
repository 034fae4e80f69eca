"""Trains a hybrid classifier on the handwritten digits, plots its learning curve, and prints its test
accuracy.

Each image is the amplitudes of 6 qubits. A trainable circuit acts on them, and a linear layer reads the
probabilities. The circuit is written for PennyLane, which is not called again once it has been traced.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pennylane as qml
import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn
from tqdm.auto import tqdm

import qdp
from qdp.torch import QuantumLayer

QUBITS, LAYERS, EPOCHS, BATCH = 6, 4, 12, 32
SHAPE = (LAYERS, QUBITS, 3)


def circuit(inputs: Any, weights: Any) -> None:
    qml.AmplitudeEmbedding(inputs, range(QUBITS), normalize=True)
    qml.StronglyEntanglingLayers(weights, range(QUBITS))


def make_model() -> nn.Sequential:
    torch.manual_seed(0)
    traced = qdp.Circuit.from_pennylane(circuit, QUBITS, 2**QUBITS, {"weights": SHAPE})
    return nn.Sequential(
        QuantumLayer(traced, qdp.readouts.Probabilities()), nn.LayerNorm(2**QUBITS), nn.Linear(2**QUBITS, 10)
    )


def digits() -> list[Tensor]:
    """The images for training and for testing, and then the labels of both."""
    images, labels = load_digits(return_X_y=True)
    return [*map(torch.tensor, train_test_split(images.astype(np.float32), labels, random_state=0))]


def epochs(model: nn.Module, x: Tensor, y: Tensor) -> Iterator[float]:
    """Trains for one more epoch each time, and gives its mean loss."""
    optimiser, random = torch.optim.Adam(model.parameters(), lr=0.01), np.random.default_rng(0)
    while True:
        losses = []
        for rows in torch.tensor(random.permutation(len(x)), device=x.device).split(BATCH):
            optimiser.zero_grad()
            losses.append(nn.functional.cross_entropy(model(x[rows]), y[rows]))
            losses[-1].backward()
            optimiser.step()
        yield torch.stack(losses).mean().item()


if __name__ == "__main__":
    device = "cuda" if qdp.get_backend() == "cuda" else "cpu"
    train_x, test_x, train_y, test_y = (each.to(device) for each in digits())
    model, curve = make_model().to(device), []
    for loss in tqdm(itertools.islice(epochs(model, train_x, train_y), EPOCHS), total=EPOCHS, unit="epoch"):
        with torch.no_grad():
            scores = model(test_x)
        curve.append((loss, nn.functional.cross_entropy(scores, test_y).item()))

    axes = (figure := Figure()).subplots()
    axes.plot(range(1, EPOCHS + 1), curve, label=["training", "test"])
    axes.set(xlabel="epoch", ylabel="cross-entropy", yscale="log")
    axes.legend()
    figure.savefig("learning_curve.png")
    print(f"test accuracy {(scores.argmax(1) == test_y).double().mean():.3f}")
