"""The core's passes as JAX primitives. Each module here imports JAX."""

from qdp._arguments import optional_module

optional_module("jax", "jax")
