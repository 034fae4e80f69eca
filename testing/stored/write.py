"""Writes what users may have stored, with whichever release is installed: `python write.py FOLDER`.

Each pickle holds an object and what `results` made of it in that release.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch

import qdp
from qdp import encodings

ROWS = np.arange(1, 61).reshape(20, 3) / 7
BITS = np.array([[0, 1, 1], [1, 0, 0]])
CSV = "a,b,answer\n" + "".join(f"{row + 1},2,{'yes' if row % 3 else 'no'}\n" for row in range(20))


def array_loader():
    return (
        qdp.QuantumDataLoader(batch_size=3)
        .backend("cpu")
        .source(ROWS, labels=np.arange(20))
        .shuffle()
        .seed(5)
    )


def csv_loader():
    """It needs `CSV` as a.csv in the working directory."""
    return qdp.QuantumDataLoader(batch_size=3).backend("cpu").source("a.csv", labels="answer").shuffle()


def results(stored):
    if isinstance(stored, dict):
        stored = (array_loader if stored["access"] is None else csv_loader)().load_state_dict(stored)
    if isinstance(stored, qdp.QuantumDataLoader):
        return np.concatenate([np.asarray(batch) for _ in range(2) for batch, _ in stored])
    if isinstance(stored, qdp.QuantumTensor):
        return stored.to_numpy()
    if isinstance(stored, qdp.Images):
        return qdp.QdpEngine(backend="cpu").encode(stored).to_numpy()
    if isinstance(stored, qdp.QdpEngine):
        return stored.encode(ROWS).to_numpy()
    if isinstance(stored, torch.nn.Module):
        return stored(torch.tensor(ROWS)).detach().numpy()
    if type(stored).__module__ == "qdp.readouts":
        return qdp.QdpEngine(backend="cpu").measure(ROWS, None, "phase", readout=stored)
    if hasattr(stored, "transform"):
        return stored.transform(ROWS[::-1])
    rows = BITS if isinstance(stored, encodings.BasisEmbedding) else ROWS
    return qdp.QdpEngine(backend="cpu").encode(rows, encoding_method=stored).to_numpy()


def after_two_batches(loader):
    list(loader)
    batches = iter(loader)
    next(batches), next(batches)
    return loader.state_dict()


def circuit():
    made = qdp.Circuit(3, 3, 2, start=encodings.AngleEmbedding())
    x, w = made.features, made.weights
    made.u(np.sin(x[0]) * w[1], 0.5, w[0], 1, controls=[2]).pauli_rotation(x[1] ** 2, "Y0 X2").cswap(0, 1, 2)
    return made.unitary(np.fft.fft(np.eye(4)) / 2, [2, 0]).global_phase(w[0])


def objects():
    return {
        "engine": qdp.QdpEngine(0, "float64", "cpu", threads=2),
        "amplitude-embedding": encodings.AmplitudeEmbedding(0.5j),
        "angle-embedding": encodings.AngleEmbedding("Y"),
        "basis-embedding": encodings.BasisEmbedding(),
        "iqp-embedding": encodings.IQPEmbedding(2, [(0, 2)]),
        "z-feature-map": encodings.ZFeatureMap(reps=3, data_map_func=np.sum),
        "zz-feature-map": encodings.ZZFeatureMap(3, "sca", 0.5),
        "loader": array_loader().encoding(encodings.IQPEmbedding()).drop_last(),
        "resumed-loader": array_loader().load_state_dict(after_two_batches(array_loader())),
        "csv-loader": csv_loader(),
        "quantum-kernel": qdp.sklearn.QuantumKernel(encodings.ZZFeatureMap(reps=1), scale=0.5).fit(ROWS),
        "encoder": qdp.torch.Encoder(3, encodings.ZZFeatureMap()),
        "checkpoint": after_two_batches(array_loader()),
        "csv-checkpoint": after_two_batches(csv_loader()),
        "pauli-feature-map": encodings.PauliFeatureMap(paulis=["X", "YZ"], entanglement="sca"),
        "circuit": circuit().bind([1, 2]),
        "quantum-layer": qdp.torch.QuantumLayer(circuit(), qdp.readouts.BlochVectors(), weights=[1, 2]),
        "expectations": qdp.readouts.Expectations(["X0", {"Y1 X2": 0.5}]),
        "probabilities": qdp.readouts.Probabilities([2, 0]),
        "density-matrix": qdp.readouts.DensityMatrix([1]),
        "states": qdp.QdpEngine(backend="cpu").encode(ROWS)[2:5],
        "images": qdp.Images(np.arange(1, 97, dtype=np.uint8).reshape(2, 4, 4, 3), size=(2, 3), mode="L"),
        "row-loader": array_loader().rows(),
        "quantum-features": qdp.sklearn.QuantumFeatures("angle", scale=[1, 2, 3]).fit(ROWS),
    }


if __name__ == "__main__":
    Path("a.csv").write_text(CSV)
    for name, stored in objects().items():
        data = pickle.dumps(stored)
        Path(sys.argv[1], f"{name}.pickle").write_bytes(
            pickle.dumps((data, results(pickle.loads(data)).tolist()))
        )
    Path("a.csv").unlink()
