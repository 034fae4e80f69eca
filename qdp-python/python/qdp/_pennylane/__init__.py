"""The PennyLane device, which translates tapes into circuits and read-outs. Each module here imports
PennyLane."""

from qdp._arguments import optional_module

optional_module("pennylane", "pennylane")
