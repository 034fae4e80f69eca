"""Drop-ins for Qiskit Machine Learning's fidelity kernels, neural networks and models.

They take their namesakes' keywords, and also `precision` ("float64" or "float32") and `backend`: "cuda",
"cpu", or "auto", which gives large jobs to a GPU.
"""

from qdp._arguments import optional_module

optional_module("qiskit", "qiskit")
optional_module("qiskit_machine_learning", "qiskit", "qiskit-machine-learning")

from qdp._qiskit.kernels import FidelityKernel, TrainableFidelityKernel  # noqa: E402
from qdp._qiskit.models import VQC, VQR  # noqa: E402
from qdp._qiskit.networks import EstimatorQNN, SamplerQNN  # noqa: E402

__all__ = ["VQC", "VQR", "EstimatorQNN", "FidelityKernel", "SamplerQNN", "TrainableFidelityKernel"]

# Pickles name the public path, so that private modules may move.
for _name in __all__:
    globals()[_name].__module__ = __name__
VQC._remainder.__module__ = __name__
