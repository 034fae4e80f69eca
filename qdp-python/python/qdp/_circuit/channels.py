"""The checks of a channel, and its constant forms."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qdp._arguments import refuse_trainable
from qdp._circuit.expressions import Entry
from qdp._circuit.operations import BASES, CHANNELS, Operation
from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._inputs.tensors import on_host

Array = np.ndarray[Any, Any]

MAX_KRAUS_QUBITS = 2
#: Kraus matrices on up to so many qubits are looked at for a mixture of Pauli words.
_MAX_PAULI_QUBITS = 5
#: How far Σ K†K may be from the identity, and a sum of probabilities above one.
_TOLERANCE = 1e-6
#: Anything smaller is rounding.
_NOTHING = 1e-14
_PAULIS = {
    "I": np.eye(2),
    **{letter: np.reshape(BASES[letter.lower()].matrix or (), (2, 2)) for letter in "XYZ"},
}


def strengths(operation: Operation, entries: Sequence[Entry]) -> list[float]:
    """NaN stands for one that is computed."""
    return [entries[at][1] if entries[at][0] == "constant" else math.nan for at in operation.angles]


def check_strengths(operation: Operation, entries: Sequence[Entry]) -> None:
    """Of those that are constant. The core checks the others for each row."""
    name, values, words = operation.name, strengths(operation, entries), 4 ** len(operation.qubits)
    for label, value in zip(itertools.cycle(CHANNELS[name]), values):
        most = words / (words - 1) if name == "depolarizing" else 1
        if label in ("t1", "t2", "time"):
            if value < 0 or (value == 0 and label != "time"):
                least = "at least" if label == "time" else "above"
                raise InvalidInputError(f"{label} of {name} must be {least} 0, not {value}")
        elif value < 0 or value > most:
            raise InvalidInputError(f"{label} of {name} must be from 0 to {most:.6g}, not {value}")
    if name in ("pauli_channel", "reset_error") and (total := np.nansum(values)) > 1 + _TOLERANCE:
        raise InvalidInputError(f"the probabilities of {name} add up to {total:.6g}, which is more than 1")
    if name == "thermal_relaxation" and values[1] / 2 > values[0]:
        raise InvalidInputError(
            f"t2 can be at most 2 t1, but t1 is {values[0]:.6g} and t2 is {values[1]:.6g}"
        )


def checked_kraus(matrices: Any, qubits: int) -> Array:
    """As one array. A single matrix counts as a list of one."""
    size = 1 << qubits
    for each in matrices if isinstance(matrices, list | tuple) else [matrices]:
        refuse_trainable("a Kraus matrix", each)
    try:
        array = on_host(matrices).astype("<c16")
    except (TypeError, ValueError) as error:
        raise UnsupportedTypeError(
            f"kraus takes constant matrices of numbers, all of one shape ({error})"
        ) from None
    if array.shape[-2:] != (size, size) or array.ndim > 3:
        raise InvalidInputError(
            f"Kraus matrices on {qubits} qubits have the shape (count, {size}, {size}), not {array.shape}"
        )
    array = array.reshape(-1, size, size)
    with np.errstate(all="ignore"):
        error_size = np.abs((array.conj().transpose(0, 2, 1) @ array).sum(0) - np.eye(size)).max()
    if not error_size <= _TOLERANCE:
        raise InvalidInputError(
            f"the Kraus matrices do not preserve the trace: the sum of K†K is {error_size:.2g} away from "
            "the identity"
        )
    return array


def kraus_of(operation: Operation) -> Array:
    size = 1 << len(operation.qubits)
    return np.frombuffer(operation.argument, "<c16").reshape(-1, size, size)


def word_matrix(word: str) -> Array:
    """The first letter is on the most significant bit."""
    return functools.reduce(np.kron, [_PAULIS[letter] for letter in word], np.ones((1, 1), complex))


@functools.cache
def _words(qubits: int) -> tuple[list[str], Array]:
    words = ["".join(each) for each in itertools.product("IXYZ", repeat=qubits)]
    return words, np.array([word_matrix(word).ravel() for word in words])


def simplest(matrices: Array, qubits: int) -> dict[str, float] | Array:
    """The same channel as Pauli words with their probabilities if it is one, and else as the fewest Kraus
    matrices."""
    if qubits <= _MAX_PAULI_QUBITS:
        words, basis = _words(qubits)
        parts = matrices.reshape(len(matrices), -1) @ basis.conj().T / 2**qubits
        chi = parts.T @ parts.conj()
        if np.abs(chi - np.diag(chi.diagonal())).max() < _NOTHING:
            return {
                word: own
                for word, own in zip(words[1:], chi.diagonal().real[1:], strict=True)
                if own > _NOTHING**2
            }
    if qubits > MAX_KRAUS_QUBITS:
        raise InvalidInputError(
            f"a channel on {qubits} qubits must be a mixture of Pauli words on up to {_MAX_PAULI_QUBITS}; "
            f"any other can have {MAX_KRAUS_QUBITS}"
        )
    return fewest(matrices)


def fewest(matrices: Array) -> Array:
    """Kraus matrices of the same channel, of which there are no more than each has elements."""
    if len(matrices) <= matrices[0].size:
        return matrices
    return np.asarray(np.linalg.qr(matrices.reshape(len(matrices), -1), "r")).reshape(-1, *matrices.shape[1:])


def _relaxation(name: str, values: Sequence[float]) -> tuple[float, float, float]:
    """What is left of X and Y, what is left of Z, and what Z gains."""
    match name, values:
        case "measure", _:
            return 0, 1, 0
        case "reset", _:
            return 0, 0, 1
        case "reset_error", [p0, p1]:
            return 1 - p0 - p1, 1 - p0 - p1, p0 - p1
        case "phase_damping", [gamma]:
            return math.sqrt(1 - gamma), 1, 0
        case "thermal_relaxation", [t1, t2, time, excited]:
            return math.exp(-time / t2), math.exp(-time / t1), -math.expm1(-time / t1) * (1 - 2 * excited)
    gamma, excited, *_ = *values, 0
    return math.sqrt(1 - gamma), 1 - gamma, gamma * (1 - 2 * excited)


def as_kraus(operation: Operation, values: Sequence[float], is_big_endian: bool) -> Array:
    """The Kraus matrices of a constant channel, with its first qubit on the least significant bit."""
    name, count = operation.name, len(operation.qubits)
    if name == "kraus":
        order = [0, 2, 1, 3] if is_big_endian and count == 2 else range(1 << count)
        return kraus_of(operation)[:, order][:, :, order]
    if name in ("depolarizing", "pauli_channel"):
        words = operation.argument or _words(count)[0][1:]
        chances = np.array(values if operation.argument else [values[0] / 4**count] * len(words))
        terms = zip(["I" * count, *words], [max(1 - chances.sum(), 0), *chances], strict=True)
        return np.array([math.sqrt(chance) * word_matrix(word[::-1]) for word, chance in terms if chance])
    across, along, gain = _relaxation(name, values)
    choi = np.diag([1 + along + gain, 1 - along + gain, 1 - along - gain, 1 + along - gain]) / 2
    choi[0, 3] = choi[3, 0] = across
    chances, vectors = np.linalg.eigh(choi)
    return np.reshape((vectors * np.sqrt(chances.clip(0))).T[chances > _NOTHING**2], (-1, 2, 2))
