"""An independent reference: each encoding's circuit, applied gate by gate in complex128."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from qdp import encodings

#: The largest 2-norm of a state's error.
TOLERANCE = {torch.complex64: 2e-6, torch.complex128: 1e-12}


def _cis(angle: Tensor) -> Tensor:
    return torch.polar(torch.ones_like(angle), angle)


class Circuit:
    """A state for each row, which starts as all zeros. Gates act on index bits and take an angle per row."""

    def __init__(self, x: Tensor, qubits: int) -> None:
        self.qubits = qubits
        self.state = torch.zeros(len(x), 2**qubits, dtype=torch.complex128, device=x.device)
        self.state[:, 0] = 1

    def gate(self, bit: int, *matrix: Tensor | complex) -> None:
        a, b, c, d = (entry[:, None, None] if isinstance(entry, Tensor) else entry for entry in matrix)
        zero, one = self.state.view(len(self.state), -1, 2, 2**bit).unbind(2)
        self.state = torch.stack([a * zero + b * one, c * zero + d * one], 2).flatten(1)

    def hadamards(self) -> None:
        for bit in range(self.qubits):
            self.gate(bit, *(sign * math.sqrt(0.5) for sign in (1, 1, 1, -1)))

    def rotate(self, axis: str, bit: int, angle: Tensor) -> None:
        cos, sin = torch.cos(angle / 2), torch.sin(angle / 2)
        x, y = (cos, -1j * sin, -1j * sin, cos), (cos, -sin, sin, cos)
        self.gate(bit, *{"X": x, "Y": y, "Z": (cos - 1j * sin, 0, 0, cos + 1j * sin)}[axis])

    def phase(self, bit: int, angle: Tensor) -> None:
        self.gate(bit, 1, 0, 0, _cis(angle))

    def pair_phase(self, first: int, second: int, angle: Tensor, weights: list[list[float]]) -> None:
        """Multiplies by exp(i angle weights[b][b']), where the weights are symmetric."""
        low, high = sorted((first, second))
        table = _cis(angle[:, None, None] * angle.new_tensor(weights))
        state = self.state.view(len(self.state), -1, 2, 2 ** (high - low - 1), 2, 2**low)
        self.state = (state * table[:, None, :, None, :, None]).flatten(1)


def _amplitude(x: Tensor, qubits: int, pad: complex) -> Tensor:
    padding = torch.full((len(x), 2**qubits - x.shape[1]), pad, dtype=torch.complex128, device=x.device)
    padded = torch.cat([x.to(torch.complex128), padding], 1)
    padded = padded / padded.detach().abs().amax(1, keepdim=True)
    return padded / torch.view_as_real(padded).square().sum((1, 2)).sqrt()[:, None]


def _entangled(entanglement: Any, n: int, repeat: int) -> list[Any]:
    if not isinstance(entanglement, str):
        return list(entanglement)
    if entanglement == "full":
        return list(itertools.combinations(range(n), 2))
    pairs = [(k, k + 1) for k in range(n - 1)] + [(n - 1, 0)] * (
        entanglement in ("circular", "sca") and n > 2
    )
    return [pair[::-1] for pair in pairs] if entanglement == "sca" and repeat % 2 else pairs


def _qiskit(circuit: Circuit, method: Any, x: Tensor) -> None:
    def angle(*qubits: int) -> Tensor:
        if method.data_map_func is not None:
            return x.new_tensor([method.data_map_func(row) for row in x[:, qubits].cpu().numpy()])
        return x[:, qubits[0]] if len(qubits) == 1 else (math.pi - x[:, qubits]).prod(1)

    alpha = getattr(method, "alpha", 2.0)
    for repeat in range(method.reps):
        circuit.hadamards()
        for k in range(circuit.qubits):
            circuit.phase(k, alpha * angle(k))
        for i, j in _entangled(getattr(method, "entanglement", []), circuit.qubits, repeat):
            circuit.pair_phase(i, j, alpha * angle(i, j), [[0, 1], [1, 0]])


def _iqp_embedding(circuit: Circuit, method: Any, x: Tensor) -> None:
    top = circuit.qubits - 1
    for _ in range(method.n_repeats):
        circuit.hadamards()
        for k in range(circuit.qubits):
            circuit.rotate("Z", top - k, x[:, k])
        for i, j in _entangled("full" if method.pattern is None else method.pattern, circuit.qubits, 0):
            circuit.pair_phase(top - i, top - j, x[:, i] * x[:, j], [[-0.5, 0.5], [0.5, -0.5]])


def _named_phases(circuit: Circuit, method: str, x: Tensor) -> None:
    circuit.hadamards()
    for k in range(circuit.qubits):
        circuit.phase(k, x[:, k])
    pairs = itertools.combinations(range(circuit.qubits), 2) if method == "iqp" else []
    for column, (i, j) in enumerate(pairs, circuit.qubits):
        circuit.pair_phase(i, j, x[:, column], [[0, 0], [0, 1]])
    if method != "phase":
        circuit.hadamards()


def states(method: Any, rows: Any, qubits: int, device: Any = "cpu") -> Tensor:
    """The exact states of 2-D `rows`."""
    x = (rows if isinstance(rows, Tensor) else torch.tensor(rows.copy())).to(device)
    x = x.to(torch.complex128 if x.is_complex() else torch.float64)
    if method == "amplitude" or isinstance(method, encodings.AmplitudeEmbedding):
        return _amplitude(x, qubits, getattr(method, "pad_with", None) or 0)

    circuit = Circuit(x, qubits)
    if method == "basis" or isinstance(method, encodings.BasisEmbedding):
        for bit in range(qubits):
            flip = (x[:, 0].long() >> bit & 1).double() if method == "basis" else x[:, qubits - 1 - bit]
            circuit.gate(bit, 1 - flip, flip, flip, 1 - flip)
    elif method == "angle":
        for k in range(qubits):
            circuit.rotate("Y", k, 2 * x[:, k])
    elif isinstance(method, encodings.AngleEmbedding):
        for k in range(x.shape[1]):
            circuit.rotate(method.rotation, qubits - 1 - k, x[:, k])
    elif isinstance(method, encodings.IQPEmbedding):
        _iqp_embedding(circuit, method, x)
    elif isinstance(method, str):
        _named_phases(circuit, method, x)
    else:
        _qiskit(circuit, method, x)
    return circuit.state


def error(actual: Tensor, expected: Tensor) -> float:
    """The largest 2-norm of a state's error. It is infinite where the shapes differ or a value is NaN."""
    if actual.shape != expected.shape:
        return math.inf
    norms = torch.linalg.vector_norm(actual.to(expected.device) - expected, dim=1)
    return float(norms.nan_to_num(math.inf).max())
