"""Circuits under test, as plain lists of gates, with an oracle that shares no code with the package.

A gate is its method's name, a function from features and weights to its angles, its other arguments, and its
controls. The angles' function is given symbols for a circuit and tensors for the oracle.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import qdp
from qdp import readouts
from qdp._circuit.operations import BASES, CONTROLLED
from testing import oracle

#: The largest 2-norm of a state's error, and a gradient's error relative to the largest.
TOLERANCE = {"float32": 1e-5, "float64": 1e-11}
GRADIENT_TOLERANCE = {"float32": 1e-4, "float64": 1e-10}
GATE_NAMES = [*BASES, *CONTROLLED]

_EYE, _X, _Y, _Z = np.eye(2), np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])
PAULI = {"I": _EYE, "X": _X, "Y": _Y, "Z": _Z}
_SX = np.array([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2
_CONSTANT = {
    **{"h": (_X + _Z) / math.sqrt(2), "x": _X, "y": _Y, "z": _Z, "sx": _SX, "sxdg": _SX.conj()},
    **{name: np.diag([1, 1j**power]) for name, power in {"s": 1, "sdg": -1, "t": 0.5, "tdg": -0.5}.items()},
    "swap": np.eye(4)[[0, 2, 1, 3]],
}

#: Each takes NumPy or PyTorch, a feature and a weight, and is smooth for all values.
EXPRESSIONS: list[Callable[[Any, Any, Any], Any]] = [
    lambda _, x, w: x,
    lambda _, x, w: w,
    lambda _, x, w: 0.7,
    lambda _, x, w: math.pi * x + w,
    lambda _, x, w: (1 - x) * w - x / 3,
    lambda m, x, w: m.sin(x) * m.cos(w) + m.tan(m.tanh(w)),
    lambda m, x, w: m.arcsin(m.tanh(x) / 2) - m.arccos(m.sin(w) / 2) + m.arctan(-x),
    lambda m, x, w: m.log(1 + x**2) / m.sqrt(m.exp(w / 4)) + abs(w + 10),
    lambda _, x, w: 1.5**x + (2 + x * x) ** (w / 8) + 1 / (2 + w**2),
]


class Gate(NamedTuple):
    name: str
    qubits: Sequence[int]
    angles: Callable[[Any, Any, Any], Sequence[Any]] = lambda *_: ()
    controls: Sequence[int] = ()
    #: Letters, or a matrix.
    rest: Any = None


def _matrix(base: str, angles: Sequence[Tensor], rest: Any, like: Tensor) -> Tensor:
    """For each row or for all. The first qubit is the most significant."""
    constant = functools.partial(torch.tensor, dtype=like.dtype, device=like.device)
    if not angles:
        return constant(rest if base == "unitary" else _CONSTANT[base])
    half = angles[0].reshape(-1, 1, 1) / 2
    if base == "global_phase":
        return torch.exp(2j * half)
    if base == "p":
        return constant(np.diag([1, 0])) + torch.exp(2j * half) * constant(np.diag([0, 1]))
    if base == "u":
        theta, phi, lam = (
            _matrix(name, [angle], None, like) for name, angle in zip(("ry", "p", "p"), angles, strict=True)
        )
        return phi @ theta @ lam
    word = constant(functools.reduce(np.kron, [PAULI[letter] for letter in base[1:].upper()]))
    return half.cos() * constant(np.eye(len(word))) - 1j * half.sin() * word


@functools.lru_cache(maxsize=64)
def _indices(qubits: int, bits: tuple[int, ...]) -> Any:
    axes = [qubits - 1 - bit for bit in bits]
    index = np.moveaxis(np.arange(1 << qubits).reshape((2,) * qubits), axes, range(len(axes)))
    return index.reshape(1 << len(bits), -1)


def _grouped(qubits: int, bits: tuple[int, ...], device: Any) -> Tensor:
    """The indices, with an axis for the values of these bits, of which the first is the most significant."""
    return torch.as_tensor(_indices(qubits, bits), device=device)


def _acted(state: Tensor, matrix: Tensor, bits: Sequence[int], controls: Sequence[int] = ()) -> Tensor:
    index = _grouped(state.shape[1].bit_length() - 1, (*controls, *bits), state.device)[-(1 << len(bits)) :]
    return state.index_copy(1, index.flatten(), (matrix @ state[:, index]).flatten(1))


@dataclass
class Spec:
    qubits: int
    features: int
    weights: int
    gates: list[Gate] = field(default_factory=list)
    start: Any = None
    order: str = "little"
    uses_features: bool = True

    def bits(self, qubits: Sequence[int]) -> list[int]:
        return [qubit if self.order == "little" else self.qubits - 1 - qubit for qubit in qubits]

    def circuit(self) -> qdp.Circuit:
        circuit = qdp.Circuit(
            self.qubits, self.features, self.weights, start=self.start, bit_order=self.order
        )
        for name, qubits, angles, controls, rest in self.gates:
            if name == "pauli_rotation":
                arguments: Any = [
                    " ".join(f"{letter}{qubit}" for letter, qubit in zip(rest, qubits, strict=True))
                ]
            else:
                arguments = {"unitary": (rest, qubits), "mcx": (qubits[:-1], *qubits[-1:])}.get(name, qubits)
            options = {"controls": controls} if controls else {}
            assert (
                getattr(circuit, name)(*angles(np, circuit.features, circuit.weights), *arguments, **options)
                is circuit
            )
        return circuit

    def states(self, x: Any, weights: Any = None) -> Tensor:
        x = torch.as_tensor(x)
        x = x if x.is_complex() else x.double()
        weights = torch.as_tensor([] if weights is None else weights, dtype=torch.float64, device=x.device)
        if self.start is None:
            state = oracle.Circuit(x, self.qubits).state
        else:
            state = oracle.states(self.start, x, self.qubits, x.device)
        return self.applied(self.gates, state, x, weights)

    def applied(self, gates: Sequence[Gate], state: Tensor, x: Tensor, weights: Tensor) -> Tensor:
        for name, qubits, angles, controls, rest in gates:
            base, leading = (
                ("x", len(qubits) - 1)
                if name in ("ccx", "mcx")
                else (name[1:], 1)
                if name[0] == "c"
                else (name, 0)
            )
            own = [
                torch.as_tensor(each, dtype=torch.float64, device=x.device)
                for each in angles(torch, x.T, weights.movedim(-1, 0))
            ]
            bits = self.bits(qubits[leading:])[:: -1 if name == "unitary" and self.order == "little" else 1]
            held = self.bits([*controls, *qubits[:leading]])
            if name == "pauli_rotation":  # Its matrix may be as large as the circuit's.
                image, half = state, own[0].reshape(-1, 1) / 2
                for letter, bit in zip(rest, bits, strict=True):
                    image = _acted(image, torch.tensor(PAULI[letter]).to(state), [bit])
                mask, index = sum(1 << bit for bit in held), torch.arange(state.shape[1], device=x.device)
                state = torch.where(index & mask == mask, half.cos() * state - 1j * half.sin() * image, state)
            else:
                state = _acted(state, _matrix(base, own, rest, state), bits, held)
        return state

    def _expectation(self, state: Tensor, word: str) -> Tensor:
        image = state
        for factor in word.replace("I", "").split():
            image = _acted(image, torch.tensor(PAULI[factor[0]]).to(state), self.bits([int(factor[1:])]))
        return (state.conj() * image).real.sum(1)

    def read(self, state: Tensor, readout: Any) -> Tensor:
        """Without a read-out, the states."""
        every = range(self.qubits)
        if isinstance(readout, readouts.BlochVectors):
            return torch.stack(
                [self._expectation(state, f"{letter}{k}") for k in every for letter in "XYZ"], 1
            ).unflatten(1, (-1, 3))
        if isinstance(readout, readouts.Expectations):
            sums = readout.observables or [{f"Z{k}": 1} for k in every]
            return torch.stack(
                [
                    sum(value * self._expectation(state, word) for word, value in each.items())
                    for each in sums
                ],
                1,
            )  # type: ignore[misc]
        if readout is None:
            return state
        bits = self.bits(readout.qubits or every)[:: -1 if self.order == "little" else 1]
        lines = state[:, _grouped(self.qubits, (*bits,), state.device)]
        return (
            lines @ lines.mH
            if isinstance(readout, readouts.DensityMatrix)
            else (lines * lines.conj()).real.sum(2)
        )


def random_gate(random: np.random.Generator, spec: Spec, name: str) -> Gate | None:
    """None if it needs more qubits."""
    base, leading = CONTROLLED.get(name, (name, 0))
    own = BASES[base].qubits
    count = (int(random.integers(1, min(spec.qubits, 4) + 1)) if own is None else own) + (
        int(random.integers(0, 5)) if leading is None else leading
    )
    if count > spec.qubits:
        return None
    qubits, rest = random.permutation(spec.qubits).tolist(), None
    controls = qubits[count : count + random.choice([0, 0, 0, 1, 2, 3])] if own == 1 and name == base else []
    if name == "unitary":
        rest = np.linalg.qr(random.normal(size=(1 << count, 2 << count)).view(complex))[0]
    elif name == "pauli_rotation":
        rest = "".join(random.choice([*"XYZ"], count))
    picks = random.integers(0, 1 << 20, (BASES[base].angles, 3))

    def angles(module: Any, x: Any, w: Any) -> list[Any]:
        usable = [each for each in (x, w) if len(each) and (each is w or spec.uses_features)]
        return [
            EXPRESSIONS[kind % len(EXPRESSIONS)](
                module, usable[0][i % len(usable[0])], usable[-1][j % len(usable[-1])]
            )
            if usable
            else kind / 1e5
            for kind, i, j in picks
        ]

    return Gate(name, qubits[:count], angles, controls, rest)


def random_spec(
    qubits: int, count: int, seed: int = 0, names: Sequence[str] = GATE_NAMES, **options: Any
) -> Spec:
    random = np.random.default_rng([qubits, count, seed])
    spec = Spec(
        qubits, **{"features": 3, "weights": 4, "order": ("little", "big")[(qubits + seed) % 2], **options}
    )
    # The first gates leave no amplitude zero.
    spec.gates = [random_gate(random, spec, "u")._replace(qubits=[k], controls=()) for k in range(qubits)]  # type: ignore[union-attr]
    while len(spec.gates) < qubits + count:
        spec.gates += filter(None, [random_gate(random, spec, str(random.choice(names)))])
    return spec


#: Each takes a path of its own through the core.
KINDS = {
    "blocks": ["rxx", "ryy", "rzz", "crx", "cx", "cz", "ry", "u", "unitary"],
    "parity": ["rxx", "ryy", "rzz", "rxx", "ryy", "swap", "cz", "rz"],
    "real": ["ry", "cry", "h", "x", "z", "cx", "cz", "ccx", "swap", "unitary"],
    "signs": ["cz", "cz", "cz", "z", "u"],
    "words": ["pauli_rotation", "cry", "rz"],
}


def kind_spec(kind: str, qubits: int, count: int = 48, seed: int = 0, **options: Any) -> Spec:
    """Its gates come in bursts on two to four neighbours, but for "words", whose rotations have any width."""
    random = np.random.default_rng([qubits, count, seed])
    spec = random_spec(qubits, 0, seed, **options)
    if kind == "real":
        spec.gates = [
            random_gate(random, spec, "ry")._replace(qubits=[k], controls=()) for k in range(qubits)
        ]  # type: ignore[union-attr]
    while len(spec.gates) < qubits + count:
        size = qubits if kind in ("words", "signs") else min(qubits, random.choice([2, 2, 2, 3, 4]))
        near, narrow = (random.integers(qubits) + np.arange(size)) % qubits, replace(spec, qubits=size)
        for name in random.choice(KINDS[kind], 8):
            if gate := random_gate(random, narrow, str(name)):
                if name == "pauli_rotation":
                    gate = gate._replace(qubits=range(size), rest="".join(random.choice([*"XYZ"], size)))
                if name == "unitary" and kind == "real":
                    gate = gate._replace(rest=np.linalg.qr(gate.rest.real)[0])
                spec.gates.append(
                    gate._replace(
                        qubits=near[[*gate.qubits]].tolist(), controls=near[[*gate.controls]].tolist()
                    )
                )
    return spec


def layered_spec(qubits: int, layers: int = 6, start: Any = None) -> Spec:
    """`AngleEmbedding` and `StronglyEntanglingLayers(ranges=[1])` in turn. After a start, only the latter."""
    spec = Spec(
        qubits, qubits if start is None else 1 << qubits, 3 * qubits * layers, start=start, order="big"
    )
    for layer in range(layers):
        for k in range(qubits):
            spec.gates += [Gate("rx", [k], lambda _, x, w, k=k: [x[k]])] * (start is None)  # type: ignore[misc]
            for at, name in enumerate(("rz", "ry", "rz"), 3 * (layer * qubits + k)):
                spec.gates.append(Gate(name, [k], lambda _, x, w, at=at: [w[at]]))  # type: ignore[misc]
        spec.gates += [Gate("cx", [k, (k + 1) % qubits]) for k in range(qubits * (qubits > 1))]
    return spec


def phased_spec(qubits: int) -> Spec:
    """As in QAOA, with signs too. Its last layer of phases reads the features."""
    spec, every = Spec(qubits, qubits, 4), range(qubits)

    def angle(layer: int, k: int, _: Any, x: Any, w: Any) -> list[Any]:
        return [x[k] + w[3] if layer < 0 else w[layer] * (w[3] + k if layer < 2 else x[k])]

    for layer in range(3):
        spec.gates += [Gate("rx", [k], functools.partial(angle, -1, k)) for k in every]
        spec.gates += [Gate("cz", [k, (k + 1) % qubits]) for k in every]
        spec.gates += [Gate("rzz", [k, (k + 2) % qubits], functools.partial(angle, layer, k)) for k in every]
    return spec


SHAPES = ("real", "ising", "cz", "ladder")


def shaped_spec(shape: str, qubits: int, layers: int = 6) -> Spec:
    """Each layer is RY(xₖ) on every qubit, and then the shape's gates. "bricks2" and "bricks4" have constant
    matrices on so many qubits, which every other layer shifts by half of that."""
    spec, random = Spec(qubits, qubits, 0, order="big"), np.random.default_rng(0)
    every, pairs = [[k] for k in range(qubits)], [[k, k + 1] for k in range(qubits - 1)]

    def add(names: Sequence[str], places: list[list[int]]) -> None:
        for place, name in itertools.product(places, names):
            spec.gates.append(Gate(name, place, lambda _, x, w, at=spec.weights: [w[at]]))  # type: ignore[misc]
            spec.weights += 1

    for layer in range(layers):
        spec.gates += [Gate("ry", [k], lambda _, x, w, k=k: [x[k]]) for k in range(qubits)]  # type: ignore[misc]
        if shape in ("real", "cz"):
            add(["ry"] if shape == "real" else ["rz", "ry", "rz"], every)
            spec.gates += [Gate("cz", pair) for pair in pairs]
        elif shape == "ising":
            add(["rxx", "ryy", "rzz"], pairs[::2] + pairs[1::2])
        elif shape == "ladder":
            add(["crx"], pairs)
        else:
            size = int(shape[-1])
            for first in range(layer % 2 * size // 2, qubits - size + 1, size):
                matrix = np.linalg.qr(random.normal(size=(1 << size, 2 << size)).view(complex))[0]
                spec.gates.append(Gate("unitary", [*range(first, first + size)], rest=matrix))
    return spec


def inputs(spec: Spec, rows: int, dtype: Any = np.float64) -> tuple[Any, Any]:
    random = np.random.default_rng([spec.qubits, rows])
    return random.uniform(-3, 3, (rows, spec.features)).astype(dtype), random.uniform(
        -3, 3, spec.weights
    ).astype(dtype)


def readouts_for(qubits: int, seed: int = 0) -> list[Any]:
    random = np.random.default_rng([qubits, seed])

    def word() -> str:
        return " ".join(
            f"{random.choice([*'XYZ'])}{k}"
            for k in random.permutation(qubits)[: random.integers(1, qubits + 1)]
        )

    return [
        readouts.Expectations(),
        readouts.Expectations([word(), {word(): 0.5, word(): -0.25, "I": 0.125}, word()]),
        readouts.BlochVectors(),
        readouts.Probabilities(),
        readouts.Probabilities(random.permutation(qubits)[: max(qubits // 3, 1)]),
        readouts.DensityMatrix(random.permutation(qubits)[: min((qubits + 1) // 2, 3)]),
    ]


def distance(actual: Any, expected: Tensor) -> float:
    """The largest difference. It is infinite where the shapes differ or a value is NaN."""
    actual = torch.as_tensor(actual, device=expected.device)
    if actual.shape != expected.shape:
        return math.inf
    return float((actual - expected).detach().abs().nan_to_num(math.inf).max())
