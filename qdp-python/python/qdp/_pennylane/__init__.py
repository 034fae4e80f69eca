"""The converter for PennyLane, and its device. Each module here imports PennyLane."""

from qdp._arguments import optional_module

optional_module("pennylane", "pennylane")
