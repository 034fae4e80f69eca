"""Converters for Qiskit, and drop-ins for Qiskit Machine Learning. Each module here imports Qiskit."""

from qdp._arguments import optional_module

optional_module("qiskit", "qiskit")
