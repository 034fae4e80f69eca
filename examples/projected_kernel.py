"""The projected quantum kernel beside the fidelity kernel, on more and more qubits.

Fidelities between different rows fall as the states grow, and the SVM then has ever less to learn
from. The projected kernel compares each qubit's Bloch vector, and loses less.
"""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from qdp.encodings import IQPEmbedding
from qdp.sklearn import QuantumFeatures, QuantumKernel

QUBITS = [2, 4, 6, 8, 10, 12, 14]

pixels, digits = (part[:300] for part in load_digits(return_X_y=True))
encoding = IQPEmbedding(n_repeats=2)
models = {
    "fidelity": make_pipeline(QuantumKernel(encoding), SVC(kernel="precomputed")),
    "projected": make_pipeline(QuantumFeatures(encoding), SVC(kernel="rbf")),
}
scores: dict[str, list[float]] = {name: [] for name in models}
fidelities = []
for qubits in QUBITS:
    x = make_pipeline(PCA(qubits), MinMaxScaler((-2, 2))).fit_transform(pixels)
    fidelities.append(np.median(QuantumKernel(encoding).fit_transform(x)))
    for name, model in models.items():
        scores[name].append(cross_val_score(model, x, digits, cv=3).mean())

figure = Figure(figsize=(9, 3.5), layout="constrained")
left, right = figure.subplots(1, 2)
left.semilogy(QUBITS, fidelities, "o-")
left.set(xlabel="qubits", ylabel="median fidelity")
for name, values in scores.items():
    right.plot(QUBITS, values, "o-", label=f"{name} kernel")
right.set(xlabel="qubits", ylabel="cross-validated accuracy")
right.legend()
figure.savefig("projected.png")
summary = ", ".join(f"{name} {values[-1]:.3f}" for name, values in scores.items())
print(f"accuracy on {QUBITS[-1]} qubits: {summary}; the plot is in projected.png")
