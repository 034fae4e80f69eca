"""A quantum-kernel SVM on the wine data, with a plot of its accuracy against the kernel's bandwidth."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from qdp.encodings import IQPEmbedding
from qdp.sklearn import QuantumKernel

scales = np.geomspace(0.01, 2, 8)
model = make_pipeline(StandardScaler(), QuantumKernel(IQPEmbedding()), SVC(kernel="precomputed"))
search = GridSearchCV(model, {"quantumkernel__scale": scales}, cv=3).fit(*load_wine(return_X_y=True))

figure = Figure()
axes = figure.subplots()
axes.semilogx(scales, search.cv_results_["mean_test_score"], "o-")
axes.set(
    xlabel="bandwidth (scale of the features)", ylabel="cross-validated accuracy", title="13-qubit IQP kernel"
)
figure.savefig("bandwidth.png")
print(f"best accuracy {search.best_score_:.3f}; the plot is in bandwidth.png")
