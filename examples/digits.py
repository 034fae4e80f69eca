"""Writes scikit-learn's handwritten digits to Parquet, encodes them, and checks the states."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import load_digits

import qdp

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
