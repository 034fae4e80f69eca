"""The encodings in plain PyTorch, and the back end that runs on them. Each module here imports torch."""

from qdp._arguments import optional_module

optional_module("torch", "torch")
