"""Drop-ins for Qiskit Machine Learning. Each module here imports it."""

from qdp._arguments import optional_module

optional_module("qiskit", "qiskit")
optional_module("qiskit_machine_learning", "qiskit", "qiskit-machine-learning")
