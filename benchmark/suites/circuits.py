"""A layered circuit: its forward pass, and a step that adds the gradients by the rows and the weights."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import qdp
import qdp.torch
from benchmark.model import OURS, OURS_IN_JAX, Case, Contender, Setup, Target, Workload
from benchmark.peers import circuits as peers
from benchmark.suites import resident
from benchmark.verify import checker
from qdp.encodings import AngleEmbedding, ZZFeatureMap
from qdp.readouts import Expectations
from testing.circuits import GRADIENT_TOLERANCE, TOLERANCE, Spec, distance, inputs, layered_spec

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.4")

#: `lightning.qubit` takes one row after another, and is timed on so many.
LIGHTNING_ROWS = 32


class Size(NamedTuple):
    qubits: int
    rows: int
    is_amplitude: bool = False
    layers: int = 6
    real: str = "float32"

    def __str__(self) -> str:
        extras = f", {self.layers} layers" * (self.layers != 6) + f", {self.real}" * (self.real != "float32")
        return f"{'amplitude, ' * self.is_amplitude}{self.qubits} qubits × {self.rows}{extras}"


#: Each with how many times as fast as the best peer it must be.
LARGE = {Size(8, 65536): 4, Size(12, 4096): 4, Size(16, 256): 3, Size(20, 32): 3, Size(16, 256, True): 3}
SMALL = {Size(4, 32): 1, Size(8, 32): 2, Size(12, 32): 2, Size(16, 32): 2, Size(10, 256, True): 2}
ON_A_CPU = [Size(4, 32), Size(8, 32), Size(12, 32), Size(16, 32), Size(8, 4096), Size(10, 256, True)]
QUICK = [Size(3, 4, layers=1), Size(3, 4, True, 1)]


def in_a_graph(call: Callable[[], Any]) -> Callable[[], Any]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        call()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call()

    def replay(_: object = call) -> Any:  # The graph reads tensors that only `call` keeps alive.
        graph.replay()
        return result

    return replay


def with_torch(model: peers.Model, arrays: tuple[Any, Any], device: str, is_step: bool) -> Callable[[], Any]:
    x, weights = (
        each if isinstance(each, Tensor) else torch.tensor(each, device=device, requires_grad=is_step)
        for each in arrays
    )
    if is_step:
        return lambda: torch.autograd.grad(model(x, weights).square().sum(), (x, weights))
    return lambda: model(x, weights)


def with_jax(
    make: Callable[[Any], peers.Model], arrays: tuple[Any, Any], device: str, is_step: bool
) -> Contender:
    import jax

    with jax.enable_x64(arrays[0].dtype == np.float64), jax.default_matmul_precision("highest"):
        model, placed = make(jax.numpy), jax.device_put(arrays, jax.devices(device)[0])
        function = jax.grad(lambda *both: (model(*both) ** 2).sum(), (0, 1)) if is_step else model
        compiled = jax.jit(function).lower(*placed).compile()

    def call() -> Any:
        return jax.block_until_ready(compiled(*placed))

    return Contender(jax.enable_x64()(call) if arrays[0].dtype == np.float64 else call)


def error_of(spec: Spec, size: Size, device: str, is_step: bool) -> Callable[[Any], float]:
    """Two rows are checked against the oracle, and the weights' gradient against ours in double."""
    x, weights = (
        torch.tensor(each, device=device).double().requires_grad_(is_step)
        for each in inputs(spec, size.rows, size.real)
    )

    def ends(rows: int) -> list[int]:
        return sorted({0, rows - 1})

    @functools.cache
    def expected(rows: int) -> tuple[Tensor, ...]:
        values = spec.read(spec.states(x[ends(rows)], weights), Expectations())
        if not is_step:
            return (values,)
        ours = qdp.torch.measure(x[:rows], None, spec.circuit(), weights=weights)
        return torch.autograd.grad(values.square().sum(), x)[0][ends(rows)], torch.autograd.grad(
            ours.square().sum(), weights
        )[0]

    def error(result: Any) -> float:
        first, *rest = (
            each if isinstance(each, Tensor) else torch.tensor(np.array(each))
            for each in (result if is_step else [result])
        )
        pairs = zip(
            [first[ends(len(first))], *(each.flatten() for each in rest)], expected(len(first)), strict=True
        )
        return max(
            distance(own, exact) / (float(exact.abs().max()) if is_step else 1) for own, exact in pairs
        )

    return error


def workload(
    setup: Setup, size: Size, is_step: bool, is_graphed: bool = False, against: tuple[str, ...] | None = None
) -> Workload:
    qubits, device = size.qubits, setup.device
    spec = layered_spec(qubits, size.layers, "amplitude" if size.is_amplitude else None)
    x, flat = inputs(spec, size.rows, size.real)
    arrays = x, flat.reshape(size.layers, qubits, 3)

    def ours() -> Contender:
        layer = qdp.torch.QuantumLayer(
            spec.circuit(), weights=torch.tensor(flat, device=device)
        ).requires_grad_(is_step)
        call = with_torch(lambda rows, _: layer(rows), (x, layer.weight), device, is_step)
        return Contender(in_a_graph(call) if is_graphed else call)

    def ours_in_jax() -> Contender:
        circuit = spec.circuit()
        return with_jax(
            lambda _: lambda rows, own: qdp.jax.measure(rows, None, circuit, weights=own),
            (x, flat),
            device,
            is_step,
        )

    def eager() -> Callable[[], Any]:
        model = peers.expert(
            torch, functools.partial(torch.tensor, device=device), qubits, size.real, size.is_amplitude
        )
        return with_torch(model, arrays, device, is_step)

    def with_pennylane(name: str, rows: int, **options: Any) -> Contender:
        if qubits > 16:
            raise TimeoutError("not run above 16 qubits")
        model = peers.pennylane(name, qubits, size.is_amplitude, interface="torch", **options)

        def on_first(count: int) -> Callable[[], Any]:
            call = with_torch(model, (x[:count], arrays[1]), device, is_step)

            def on_device() -> Any:
                with torch.device(device):  # It makes tensors of its own.
                    return call()

            return on_device

        return Contender(on_first(rows), min(rows / size.rows, 1), smallest=on_first(1))

    contenders: dict[str, Callable[[], Contender]] = {
        OURS: ours,
        OURS_IN_JAX: ours_in_jax,
        "jax": lambda: with_jax(
            lambda xp: peers.expert(xp, np.asarray, qubits, size.real, size.is_amplitude),
            arrays,
            device,
            is_step,
        ),
        "pytorch": lambda: Contender(eager()),
        "pennylane": lambda: with_pennylane("default.qubit", size.rows, diff_method="backprop"),
    }
    if device == "cuda":
        contenders["graph"] = lambda: Contender(in_a_graph(eager()))
    elif (
        not size.is_amplitude or not is_step
    ):  # Its adjoint method cannot differentiate a state's preparation.
        contenders["lightning"] = lambda: with_pennylane(
            "lightning.qubit", LIGHTNING_ROWS, diff_method="adjoint", device_vjp=True
        )
    if (
        device == "cpu" and qubits <= 4
    ):  # On more qubits it loses to the other peers, and compiles for minutes.
        model = functools.partial(
            peers.pennylane, "default.qubit", qubits, size.is_amplitude, interface="jax"
        )
        contenders["pennylane-jit"] = lambda: with_jax(lambda _: model(), arrays, device, is_step)
    chosen = {name: make for name, make in contenders.items() if against is None or name in (OURS, *against)}
    return Workload(
        chosen,
        error_of(spec, size, device, is_step),
        (GRADIENT_TOLERANCE if is_step else TOLERANCE)[size.real],
    )


class _Nothing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor) -> Tensor:
        return torch.empty_like(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient, gradient[0]


def _both_eager(setup: Setup, size: Size) -> Workload:
    """The floor is the step of a layer that does nothing, which is PyTorch's own time."""
    floor = with_torch(
        _Nothing.apply,
        (np.ones((size.rows, size.qubits), size.real), np.ones(size.qubits, size.real)),
        setup.device,
        True,
    )
    return dataclasses.replace(workload(setup, size, True, against=("pytorch",)), floor=floor)


def _both_in_jax(setup: Setup, size: Size) -> Workload:
    own = workload(setup, size, True)
    return dataclasses.replace(
        own, contenders={OURS: own.contenders[OURS_IN_JAX], "jax": own.contenders["jax"]}
    )


def _as_a_circuit(setup: Setup, method: Any, qubits: int) -> Workload:
    """The floor is the built-in encoding of the same states."""
    count, engine = max(resident.state_bytes(setup) // 8 >> qubits, 1), qdp.QdpEngine(backend=setup.device)
    rows = resident.random_rows(method, qubits, count, torch.float32, setup.device)

    def ours() -> Contender:
        from qiskit.circuit.library import zz_feature_map

        circuit = qdp.Circuit(qubits, qubits, bit_order="big")
        for k in range(qubits):
            circuit.ry(circuit.features[k], k)
        own = qdp.Circuit.from_qiskit(zz_feature_map(qubits)) if isinstance(method, ZZFeatureMap) else circuit
        return Contender(lambda: engine.encode(rows, qubits, own).to_torch())

    return Workload(
        {OURS: ours},
        checker(method, rows, qubits, setup.device),
        TOLERANCE["float32"],
        lambda: engine.encode(rows, qubits, method).to_torch(),
    )


def _beyond(setup: Setup, is_step: bool) -> Iterator[Case]:
    """Double precision, and ten times the depth."""
    size = Size(12, 4096 if setup.device == "cuda" else 32)
    if not setup.quick:
        yield Case(
            str(own := size._replace(real="float64")),
            functools.partial(workload, setup, own, is_step, against=("pytorch",)),
        )
        yield Case(
            str(own := size._replace(layers=60)),
            functools.partial(workload, setup, own, is_step, against=()),
        )


def forward(setup: Setup) -> Iterator[Case]:
    sizes = LARGE if setup.device == "cuda" else dict.fromkeys(ON_A_CPU, 3)
    for size in QUICK if setup.quick else sizes:
        yield Case(
            str(size), functools.partial(workload, setup, size, False), Target("peer", sizes.get(size, 1))
        )
    if setup.device == "cuda" and not setup.quick:
        yield Case(str(size := Size(4, 32)), functools.partial(workload, setup, size, False))
    yield from _beyond(setup, False)


def spelled_out(setup: Setup) -> Iterator[Case]:
    for title, method in (("zz_feature_map", ZZFeatureMap()), ("a layer of RY", AngleEmbedding("Y"))):
        for qubits in [4] if setup.quick else [10, 16]:
            yield Case(
                f"{title}, {qubits} qubits",
                functools.partial(_as_a_circuit, setup, method, qubits),
                Target("floor", 1.5),
            )


def steps(setup: Setup) -> Iterator[Case]:
    sizes = LARGE if setup.device == "cuda" else {size: 1.5 if size.qubits == 4 else 4 for size in ON_A_CPU}
    for size in QUICK if setup.quick else sizes:
        yield Case(
            str(size), functools.partial(workload, setup, size, True), Target("peer", sizes.get(size, 1))
        )
    for size, must in SMALL.items() if setup.device == "cuda" and not setup.quick else ():
        yield Case(
            f"{size}, ours in a graph",
            functools.partial(workload, setup, size, True, True),
            Target("peer", must),
        )
        yield Case(
            f"{size}, both eager",
            functools.partial(_both_eager, setup, size),
            Target("peer", 15),
        )
        yield Case(f"{size}, ours in JAX", functools.partial(_both_in_jax, setup, size), Target("peer", must))
    yield from _beyond(setup, True)
