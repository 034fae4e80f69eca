"""Classifies scikit-learn's handwritten digits with a qubit for each of their 64 pixels, in two ways.

A state of 64 qubits fits no memory. These circuits are shallow and local, so qdp needs no state, and is still
exact.
"""

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import qdp
import qdp.torch
from qdp.sklearn import QuantumKernel

pixels, digits = load_digits(return_X_y=True)
x, test_x, y, test_y = train_test_split(pixels / 16, digits, random_state=0)

# A kernel: the map joins each pixel to the next, so its states are matrix product states.
kernel = QuantumKernel(qdp.encodings.ZZFeatureMap(reps=1, entanglement="linear"), scale=0.1)
machine = make_pipeline(kernel, SVC(kernel="precomputed")).fit(x, y)
print(f"kernel: test accuracy {machine.score(test_x, test_y):.3f}")

# A trained layer: it joins each pixel to its four neighbours, so each ⟨Z⟩ has a light cone of five qubits.
grid = np.arange(64).reshape(8, 8)
circuit = qdp.Circuit(num_qubits=64, num_features=64, num_weights=3 * 64)
scales, shifts, turns = circuit.weights.reshape(3, 64)
circuit.ry(scales * circuit.features + shifts, range(64))
circuit.cz(grid[:, :-1].ravel(), grid[:, 1:].ravel()).cz(grid[:-1].ravel(), grid[1:].ravel())
circuit.ry(turns, range(64))

torch.manual_seed(0)
layer = qdp.torch.QuantumLayer(circuit, weights=np.repeat([1.5, 0.1, 0.5], 64).astype("float32"))
model = torch.nn.Sequential(layer, torch.nn.Linear(64, 10))
optimiser, rows, labels = torch.optim.Adam(model.parameters(), 0.02), torch.tensor(x).float(), torch.tensor(y)
for _ in range(15):
    for batch in torch.randperm(len(rows)).split(64):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(rows[batch]), labels[batch]).backward()
        optimiser.step()
guesses = model(torch.tensor(test_x).float()).argmax(1).numpy()
print(f"layer: test accuracy {np.mean(guesses == test_y):.3f}")
