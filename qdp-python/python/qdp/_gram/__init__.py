"""Fidelity kernels: what is compared for each encoding, and the matrix in tiles."""
