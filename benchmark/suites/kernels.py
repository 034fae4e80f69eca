"""Gram matrices."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import qdp
from benchmark.model import OURS, Case, Contender, Setup, Target, Workload
from benchmark.peers import simulators
from qdp.encodings import IQPEmbedding, ZZFeatureMap
from testing import oracle
from testing.samples import rows_for

TOLERANCE = 1e-5
ZZ = ZZFeatureMap()


class Size(NamedTuple):
    method: Any
    qubits: int
    rows: int
    #: `y` has so many rows, if there is one.
    columns: int | None = None
    real: str = "float32"

    def __str__(self) -> str:
        name = self.method if isinstance(self.method, str) else type(self.method).__name__
        extras = f" × {self.columns}" * bool(self.columns) + f", {self.real}" * (self.real != "float32")
        return f"{name}, {self.qubits} qubits, {self.rows} rows{extras}"


ON_A_GPU = {
    Size(ZZ, 8, 20_000): 1,
    Size(ZZ, 12, 20_000): 1,
    Size("amplitude", 8, 20_000): 1,
    Size("angle", 16, 20_000): 1,
    Size(ZZ, 8, 2000): 1,
    Size(ZZ, 8, 500): 1 / 1.5,
    Size(ZZ, 16, 8192): 2.5,
}
ON_A_CPU = {Size("amplitude", 8, 10_000): 1.3, Size(ZZ, 8, 10_000): 2}
#: With no symmetry to use, in double precision, and with few rows.
BEYOND = [Size(ZZ, 10, 4000, 4000), Size(ZZ, 10, 4000, None, "float64"), Size(ZZ, 4, 50), Size(ZZ, 20, 16)]


def _rows(size: Size, count: int) -> Any:
    """The first eight lie close together, since errors hide in the small fidelities of random rows."""
    rows = rows_for(size.method, size.qubits, count, size.real)
    rows[1:8] = rows[0] + rows[1:8] * (0.1 if size.method == "amplitude" else 0.02 / size.qubits)
    return rows


def _checker(size: Size, x: Any, y: Any, device: str) -> Callable[[Any], float]:
    count = min(len(x), len(y))
    chosen = (
        np.r_[:8, np.linspace(8, count - 1, 8).astype(int)] if size.qubits <= 20 else np.r_[0, 1, count - 1]
    ).clip(max=count - 1)

    @functools.cache
    def exact() -> Tensor:
        left, right = (oracle.states(size.method, side[chosen], size.qubits, device) for side in (x, y))
        return torch.square((left @ right.mH).abs()).cpu()

    return lambda matrix: float(
        (torch.as_tensor(matrix)[chosen][:, chosen].cpu() - exact()).abs().max().nan_to_num(1)
    )


def _closed_form(x: Tensor, y: Tensor) -> Tensor:
    return (x[:, None] - y).cos().square().prod(2)


def against_products(setup: Setup, size: Size, is_numpy: bool) -> Workload:
    """Each peer has our states, one matrix product, and the squared magnitude. On a CPU it reuses its
    memory."""
    arrays = [_rows(size, count) for count in (size.rows, size.columns) if count]
    given = arrays if is_numpy else [torch.from_numpy(rows).to(setup.device) for rows in arrays]
    engine = qdp.QdpEngine(backend=setup.device, precision=size.real)

    def on_a_cpu(xp: Any) -> Contender:
        def states(rows: Any) -> Any:
            made = engine.encode(rows, size.qubits, size.method).to_torch()
            return xp.asarray(made.real.contiguous() if size.method == "amplitude" else made)

        shape = len(arrays[0]), len(arrays[-1])
        overlaps, out = (
            xp.empty(shape, dtype=states(given[0]).dtype),
            xp.empty(shape, dtype=getattr(xp, size.real)),
        )

        def matrix() -> Any:
            sides = [*map(states, given)]
            if size.method == "amplitude":
                return xp.square(xp.matmul(sides[0], sides[-1].T, out=out), out=out)
            xp.matmul(sides[0], sides[-1].conj().T, out=overlaps)
            if xp is np:
                return np.square(np.abs(overlaps, out=out), out=out)
            return torch.square(overlaps.real, out=out).addcmul_(overlaps.imag, overlaps.imag)

        return Contender(matrix)

    def peer() -> Contender:
        closed = _closed_form if setup.quick else torch.compile(_closed_form, dynamic=False)

        def matrix() -> Tensor:
            if size.method == "angle":
                sides = [torch.as_tensor(rows, device=setup.device) for rows in given]
                return closed(sides[0], sides[-1])
            sides = [engine.encode(rows, size.qubits, size.method).to_torch() for rows in given]
            if size.method == "amplitude":
                sides = [states.real.contiguous() for states in sides]
                return (sides[0] @ sides[-1].T).square_()
            return (sides[0] @ sides[-1].mH).abs().square_()

        return Contender((lambda: matrix().cpu().numpy()) if is_numpy else matrix)

    x, y = given[0], given[1] if size.columns else None
    peers: dict[str, Callable[[], Contender]] = {"pytorch": peer}
    if setup.device == "cpu" and size.method != "angle":
        peers = {"pytorch": lambda: on_a_cpu(torch), "numpy": lambda: on_a_cpu(np)}
    return Workload(
        {OURS: lambda: Contender(lambda: qdp.fidelity_kernel(x, y, size.method, engine=engine)), **peers},
        _checker(size, arrays[0], arrays[-1], setup.device),
        TOLERANCE,
    )


def _against_simulators(device: str, size: Size) -> Workload:
    rows, engine = _rows(size, size.rows), qdp.QdpEngine(backend=device)

    def with_qiskit() -> Contender:
        from qiskit.circuit.library import zz_feature_map
        from qiskit_machine_learning.kernels import FidelityStatevectorKernel

        kernel = FidelityStatevectorKernel(feature_map=zz_feature_map(size.qubits))
        return Contender(functools.partial(kernel.evaluate, rows))

    def with_pennylane() -> Contender:
        encode = simulators.pennylane(size.method, size.qubits)
        return Contender(lambda: np.abs((made := encode(rows).numpy()) @ made.conj().T) ** 2)

    contenders: dict[str, Callable[[], Contender]] = {
        OURS: lambda: Contender(lambda: qdp.fidelity_kernel(rows, None, size.method, engine=engine))
    }
    if device == "cpu":
        contenders |= {"qiskit": with_qiskit} if size.method == ZZ else {"pennylane": with_pennylane}
    return Workload(contenders, _checker(size, rows, rows, device), TOLERANCE)


def gram_matrices(setup: Setup) -> Iterator[Case]:
    is_gpu = setup.device == "cuda"
    sizes: dict[Size, float | None] = {**(ON_A_GPU if is_gpu else ON_A_CPU), **dict.fromkeys(BEYOND)}
    if setup.quick:
        sizes = dict.fromkeys(Size(method, 4, 32) for method in (ZZ, "amplitude", "angle"))
    for size, must in sizes.items():
        for is_numpy in (False, True) if must or setup.quick else (False,):
            yield Case(
                f"{size}, {'NumPy' if is_numpy else 'tensors'}",
                functools.partial(against_products, setup, size, is_numpy),
                None if must is None else Target("peer", min(must, 1) if is_numpy and is_gpu else must),
            )
    for method, must in ((ZZ, 150), (IQPEmbedding(2), 10)):
        size = Size(method, *((4, 32) if setup.quick else (8, 500)), real="float64")
        yield Case(
            f"{size._replace(real='float32')}, cpu",
            functools.partial(_against_simulators, "cpu", size),
            Target("peer", must),
        )
    if is_gpu and not setup.quick:
        size = Size(ZZ, 24, 2 * torch.cuda.get_device_properties().total_memory // (8 << 24) + 1)
        yield Case(f"{size} (twice the GPU's memory)", functools.partial(_against_simulators, "cuda", size))
