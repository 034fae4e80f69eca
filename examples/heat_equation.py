"""Solves the heat equation uₜ = κ uₓₓ with a physics-informed quantum circuit, and plots it beside the exact
solution in heat_equation.png.

The rod has the length one, starts as sin(πx), and is held at zero at both ends. The loss needs the circuit's
second derivative by x, and training needs the gradient of that.
"""

import math

import numpy as np
import torch
from matplotlib.figure import Figure

import qdp
import qdp.torch

QUBITS, LAYERS, KAPPA = 4, 4, 0.15
torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
torch.set_default_device("cuda" if qdp.is_cuda_available() and torch.cuda.is_available() else "cpu")

circuit = qdp.Circuit(QUBITS, num_features=2, num_weights=3 * QUBITS * LAYERS)
for scales, first, second in circuit.weights.reshape(LAYERS, 3, QUBITS):
    circuit.ry(scales * np.tile(circuit.features, QUBITS // 2) + first, range(QUBITS))
    circuit.rx(second, range(QUBITS)).cx(range(QUBITS - 1), range(1, QUBITS))
layer = qdp.torch.QuantumLayer(circuit, weights=torch.randn(circuit.num_weights) / 2)
mix = torch.nn.Linear(QUBITS, 1)


def u(t: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """The factors make it meet the conditions at the start and at the ends, whatever the circuit does."""
    learned: torch.Tensor = mix(layer(torch.stack([t, x], -1)))[..., 0]
    return torch.sin(math.pi * x) + 4 * t * x * (1 - x) * learned


points = torch.rand(2, 256)
optimiser = torch.optim.LBFGS([layer.weight, *mix.parameters()], max_iter=200, line_search_fn="strong_wolfe")


def residual() -> torch.Tensor:
    t, x = (each.clone().requires_grad_() for each in points)
    by_t, by_x = torch.autograd.grad(u(t, x).sum(), (t, x), create_graph=True)
    [by_x_twice] = torch.autograd.grad(by_x.sum(), x, create_graph=True)
    optimiser.zero_grad()
    (loss := (by_t - KAPPA * by_x_twice).square().mean()).backward()
    return loss.detach()


optimiser.step(residual)

with torch.no_grad():
    t, x = torch.meshgrid(torch.linspace(0, 1, 5), torch.linspace(0, 1, 41), indexing="ij")
    found, exact = u(t, x).cpu(), (torch.exp(-KAPPA * math.pi**2 * t) * torch.sin(math.pi * x)).cpu()
print(f"The largest error is {(found - exact).abs().max():.1e}.")

figure = Figure(figsize=(7, 4), layout="constrained")
axes = figure.subplots()
for time, own, right in zip(t[:, 0].tolist(), found, exact, strict=True):
    [line] = axes.plot(x[0].cpu(), right, label=f"t = {time:g}")
    axes.plot(x[0].cpu(), own, ".", color=line.get_color())
axes.set(xlabel="x", ylabel="u", title="The circuit (dots) and the exact solution (lines)")
axes.legend()
figure.savefig("heat_equation.png")
