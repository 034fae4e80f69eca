"""Derivatives beyond the first: a step of a physics-informed network, and the quantum Fisher information."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

import qdp
from benchmark.model import OURS, Case, Contender, Setup, Target, Workload
from benchmark.peers import circuits as peers
from benchmark.suites.circuits import Size
from testing.circuits import GRADIENT_TOLERANCE, distance, inputs, layered_spec

#: Each with how many times as fast as JAX its step must be.
ON_A_GPU = {Size(4, 1024): 1, Size(8, 4096): 3, Size(12, 1024): 3}
ON_A_CPU = {Size(4, 32): 1, Size(8, 256): 4}


def _jitted(function: Callable[..., Any], arrays: Any, device: str) -> Contender:
    import jax

    with jax.default_matmul_precision("highest"):
        placed = jax.device_put(arrays, jax.devices(device)[0])
        compiled = jax.jit(function).lower(*placed).compile()
    return Contender(lambda: jax.block_until_ready(compiled(*placed)))


def _heat_in_jax(model: peers.Model, x: Any, weights: Any) -> Any:
    """Even qubits read t and odd ones s, and u is the sum of the ⟨Z⟩. The loss is the sum of (uₜ − uₛₛ)²."""
    import jax
    import jax.numpy as jnp

    def loss(own: Any) -> Any:
        def u(t: Any, s: Any) -> Any:
            return model(jnp.stack([(t, s)[k % 2] for k in range(x.shape[1])], 1), own).sum(1)

        def by(function: Any) -> Any:
            return lambda value: jax.jvp(function, (value,), (jnp.ones_like(value),))[1]

        t, s = x[:, 0], x[:, 1]
        return ((by(lambda t: u(t, s))(t) - by(by(lambda s: u(t, s)))(s)) ** 2).sum()

    return jax.grad(loss)(weights)


def _heat_in_torch(model: peers.Model, x: Tensor, weights: Tensor) -> Tensor:
    t, s, weights = (each.detach().requires_grad_() for each in (x[:, 0], x[:, 1], weights))
    u = model(torch.stack([(t, s)[k % 2] for k in range(x.shape[1])], 1), weights).sum()
    by_t, by_s = torch.autograd.grad(u, (t, s), create_graph=True)
    [second] = torch.autograd.grad(by_s.sum(), s, create_graph=True)
    return torch.autograd.grad((by_t - second).square().sum(), weights)[0]


def _error(expected: Callable[[], Tensor]) -> Callable[[Any], float]:
    exact = functools.cache(expected)

    def error(result: Any) -> float:
        own = result if isinstance(result, Tensor) else torch.tensor(np.array(result))
        return distance(own.reshape(exact().shape), exact()) / float(exact().abs().max())

    return error


def _heat(setup: Setup, size: Size, way: str) -> Workload:
    """The expected gradient is ours in double precision, and each peer's is a check of that."""
    spec, device = layered_spec(size.qubits, size.layers), setup.device
    circuit, (x, flat) = spec.circuit(), inputs(spec, size.rows, size.real)
    arrays = x, flat.reshape(size.layers, -1, 3)
    tensors = [torch.tensor(each, device=device) for each in arrays]

    def native(rows: Any, weights: Any) -> Any:
        module = qdp.torch if isinstance(rows, Tensor) else qdp.jax
        return module.measure(
            rows,
            None,
            circuit,
            weights=weights.reshape(-1),
            **({"validate": False} if module is qdp.torch else {}),
        )

    def in_jax(model: peers.Model) -> Contender:
        return _jitted(functools.partial(_heat_in_jax, model), arrays, device)

    def on_device(name: str) -> Contender:
        model = peers.pennylane(name, size.qubits, False, interface="torch", diff_method="backprop")

        def step() -> Tensor:
            with torch.device(device):  # It makes tensors of its own.
                return _heat_in_torch(model, *tensors)

        return Contender(step if name == "default.qubit" else lambda: _heat_in_torch(model, *tensors))

    def expert() -> Contender:
        import jax.numpy as jnp

        return in_jax(peers.expert(jnp, np.asarray, size.qubits, size.real, False))

    ours: dict[str, Callable[[], Contender]] = {
        "JAX": lambda: in_jax(native),
        "PyTorch": lambda: Contender(lambda: _heat_in_torch(native, *tensors)),
        "qdp.qubit": lambda: on_device("qdp.qubit"),
    }
    peer = {"jax": expert} if way == "JAX" else {"pennylane": lambda: on_device("default.qubit")}
    error = _error(lambda: _heat_in_torch(native, *(each.double() for each in tensors)))
    return Workload({OURS: ours[way], **peer}, error, GRADIENT_TOLERANCE[size.real])


def _fisher(setup: Setup, size: Size) -> Workload:
    spec = layered_spec(size.qubits, size.layers)
    circuit, arrays = spec.circuit(), inputs(spec, size.rows, size.real)
    x, weights = (torch.tensor(each, device=setup.device) for each in arrays)

    def from_states(rows: Any, own: Any) -> Any:
        import jax

        model = peers.expert(jax.numpy, np.asarray, size.qubits, size.real, False, reads=False)
        slopes, states = jax.jacfwd(
            lambda flat: (model(rows, flat.reshape(size.layers, -1, 3)),) * 2, has_aux=True
        )(own)
        slopes = slopes - states[..., None] * (states.conj()[:, None] @ slopes)
        flat = slopes.reshape(-1, len(own))
        return 4 * (flat.conj().T @ flat).real / len(rows)

    return Workload(
        {
            OURS: lambda: Contender(lambda: qdp.quantum_fisher(x, circuit, weights)),
            "jax": lambda: _jitted(from_states, arrays, setup.device),
        },
        _error(lambda: qdp.quantum_fisher(x.double(), circuit, weights.double())),
        GRADIENT_TOLERANCE[size.real],
    )


def cases(setup: Setup) -> Iterator[Case]:
    sizes = {Size(2, 2, layers=1): 1} if setup.quick else ON_A_GPU if setup.device == "cuda" else ON_A_CPU
    for size, must in sizes.items():
        yield Case(f"heat in JAX, {size}", functools.partial(_heat, setup, size, "JAX"), Target("peer", must))
        for way in ("PyTorch", "qdp.qubit") if size.qubits <= 8 else ():
            yield Case(
                f"heat in {way}, {size}", functools.partial(_heat, setup, size, way), Target("peer", 20)
            )
    size = next(iter(sizes)) if setup.quick else Size(12, 32 if setup.device == "cuda" else 2)
    yield Case(f"quantum_fisher, {size}", functools.partial(_fisher, setup, size), Target("peer", 2))
