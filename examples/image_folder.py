"""Trains a quantum classifier from a folder of images, with a subfolder for each class.

The folder is written first, from scikit-learn's digits.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from tqdm import trange

import qdp
from qdp.torch import QuantumLayer

QUBITS, LAYERS, EPOCHS = 6, 6, 8
CLASSES = ["0", "1", "2", "3"]


def write_digits(root: Path) -> None:
    digits = load_digits(n_class=len(CLASSES))
    for number, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder := root / ("train" if number % 5 else "test") / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 15).astype(np.uint8)).resize((32, 32)).save(folder / f"{number}.png")


def loader(folder: Path) -> qdp.QuantumDataLoader:
    images = qdp.Images(folder, size=(8, 8), mode="L")
    return qdp.QuantumDataLoader(batch_size=32).source(images, labels="folder").rows()


def classifier() -> torch.nn.Module:
    """An image's 64 pixels are the amplitudes that the circuit starts from."""
    circuit = qdp.Circuit(QUBITS, 1 << QUBITS, QUBITS * LAYERS, start="amplitude")
    for layer in range(LAYERS):
        for qubit in range(QUBITS):
            circuit.ry(circuit.weights[layer * QUBITS + qubit], qubit)
        for qubit in range(QUBITS - 1):
            circuit.cz(qubit, qubit + 1)
    return torch.nn.Sequential(QuantumLayer(circuit), torch.nn.Linear(QUBITS, len(CLASSES)))


def main(root: Path) -> None:
    write_digits(root)
    torch.manual_seed(0)
    device = "cuda" if qdp.get_backend() == qdp.Backend.CUDA else "cpu"
    model, training = classifier().to(device), loader(root / "train").shuffle()
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in trange(EPOCHS, unit="epoch", disable=None):
        for rows, names in training:
            targets = torch.tensor(np.searchsorted(CLASSES, names), device=device)
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(rows), targets).backward()
            optimiser.step()
    right = [
        np.take(CLASSES, model(rows).argmax(1).tolist()) == names for rows, names in loader(root / "test")
    ]
    print(f"test accuracy {np.concatenate(right).mean():.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
