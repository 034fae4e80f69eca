"""Encodes scikit-learn's handwritten digits from Parquet, and classifies them by a quantum kernel."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import qdp
from qdp.sklearn import QuantumKernel

pixels, digits = load_digits(return_X_y=True)
engine = qdp.QdpEngine()

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "digits.parquet"
    pq.write_table(pa.table({"pixels": list(pixels), "digit": digits}), path)
    engine.encode(path)  # The first call starts threads and loads kernels.
    start = time.perf_counter()
    states = engine.encode(path, num_qubits=6, encoding_method="amplitude")
    elapsed = time.perf_counter() - start

expected = pixels / np.linalg.norm(pixels, axis=1, keepdims=True)
error = np.linalg.norm(states.to_numpy() - expected, axis=1).max()
if not error < 2e-6:
    raise SystemExit(f"the states are wrong by {error:.1e}")
print(f"device {states.device}, shape {states.shape}, {elapsed * 1e3:.2f} ms, largest error {error:.1e}")

# Each of 8 qubits is turned by one column of pixels, with a chain of CNOTs after each row.
circuit = qdp.Circuit(num_qubits=8, num_features=64)
for place, pixel in enumerate(circuit.features):
    circuit.ry(pixel, place % 8)
    if place % 8 == 7:
        circuit.cx(range(7), range(1, 8))
train, test, train_digits, test_digits = train_test_split(pixels, digits, random_state=0)
model = make_pipeline(QuantumKernel(circuit, scale=0.03), SVC(kernel="precomputed"))
start = time.perf_counter()
accuracy = model.fit(train, train_digits).score(test, test_digits)
print(
    f"a kernel classifier, fitted and tested in {time.perf_counter() - start:.2f} s: accuracy {accuracy:.3f}"
)
