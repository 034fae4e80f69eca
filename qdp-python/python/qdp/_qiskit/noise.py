"""Aer's errors and noise models as our channels. They are read from their public dicts."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import Operator

from qdp._circuit.builder import Builder
from qdp._circuit.channels import Array, fewest, simplest, word_matrix
from qdp._errors import InvalidInputError

_RESET = np.array([[[1, 0], [0, 0]], [[0, 1], [0, 0]]], complex)
_STANDARD = get_standard_gate_name_mapping()


def _widened(matrix: Any, qubits: Sequence[int], count: int) -> Array:
    if [*qubits] == [*range(count)]:
        return np.asarray(matrix)
    if len(qubits) == 1:
        return np.kron(np.eye(1 << count - 1 - qubits[0]), np.kron(matrix, np.eye(1 << qubits[0])))
    return np.asarray(Operator(np.eye(1 << count)).compose(Operator(matrix), [*qubits]).data)


@functools.lru_cache(maxsize=256)
def _plain(name: str, parameters: tuple[Any, ...], qubits: tuple[int, ...], count: int) -> Array:
    if name == "pauli":
        matrices = [word_matrix(parameters[0])]
    elif name == "reset":
        matrices = [*_RESET]
    elif name in _STANDARD and hasattr(_STANDARD[name], "to_matrix"):
        matrices = [_STANDARD[name].base_class(*parameters).to_matrix()]
    else:
        raise InvalidInputError(
            f"an error of the noise has the step {name!r}, which is no gate, reset or Kraus channel"
        )
    return np.array([_widened(each, qubits, count) for each in matrices])


def _of_step(step: dict[str, Any], count: int) -> Array:
    if step["name"] in ("kraus", "unitary"):
        return np.array([_widened(each, step["qubits"], count) for each in step["params"]])
    return _plain(step["name"], tuple(step.get("params", ())), tuple(step["qubits"]), count)


def kraus_matrices(error: dict[str, Any], count: int) -> Array:
    """Of an error's dict, on so many qubits."""
    size, identity = 1 << count, np.eye(1 << count, dtype=complex)[None]

    def product(factors: Any) -> Array:
        result = identity
        for own in factors:
            result = fewest((own[:, None] @ result).reshape(-1, size, size))
        return result

    if error["type"] == "plerror":
        chances = [-math.expm1(-2 * rate) / 2 for rate in error["rates"]]
        pairs = zip([step["params"][0] for [step] in error["instructions"]], chances, strict=True)
        return product(
            np.array([math.sqrt(1 - own) * identity[0], math.sqrt(own) * word_matrix(word)])
            for word, own in pairs
        )
    branches = zip(error["instructions"], error["probabilities"], strict=True)
    return np.concatenate(
        [math.sqrt(own) * product(_of_step(step, count) for step in steps) for steps, own in branches]
    )


class Noise:
    """The errors of an Aer `NoiseModel`, for a circuit whose qubits stand for some of the model's."""

    def __init__(self, model: Any, places: Sequence[int]) -> None:
        self._places = places
        #: By a gate's name or label, and the model's qubits or None for all.
        self._errors: dict[tuple[str, tuple[int, ...] | None], dict[str, Any]] = {}
        self._channels: dict[tuple[int, int], Any] = {}
        for error in model.to_dict()["errors"]:
            names = ["read-out"] if error["type"] == "roerror" else error["operations"]
            for qubits in error.get("gate_qubits", [None]):
                self._errors |= {(name, qubits and tuple(qubits)): error for name in names}
        if any(
            name == "read-out" and own and len(own) > 1 and {*own} & {*places} for name, own in self._errors
        ):
            raise InvalidInputError(
                "the noise has a joint read-out error of several qubits; give one for each qubit"
            )

    def _error(self, name: str, qubits: Sequence[int]) -> dict[str, Any] | None:
        own = tuple(self._places[qubit] for qubit in qubits)
        return self._errors.get((name, own)) or self._errors.get((name, None))

    def add_after(
        self, circuit: Builder, operation: Any, qubits: Sequence[int], controls: Sequence[int] = ()
    ) -> None:
        """Adds the error of a gate or a reset, if it has one."""
        if (error := self._error(operation.label or operation.name, qubits)) is None:
            return
        if (key := (id(error), len(qubits))) not in self._channels:
            self._channels[key] = simplest(kraus_matrices(error, len(qubits)), len(qubits))
        circuit._add_channel(self._channels[key], qubits[::-1], controls)

    def flips(self, qubit: int, is_last: bool = False) -> tuple[float, float] | None:
        """The probabilities of reading 1 for 0, and 0 for 1. With `is_last`, they have the error before the
        measurement in them too, since nothing else sees that."""
        error, before = self._error("read-out", [qubit]), self._error("measure", [qubit]) if is_last else None
        table = np.eye(2) if error is None else np.array(error["probabilities"], float)
        if before is not None:
            matrices = kraus_matrices(before, 1)
            if abs((matrices[:, 0, 0].conj() * matrices[:, 0, 1]).sum()) > 1e-12:
                raise InvalidInputError(
                    "the error of measure turns the basis, so it is no read-out error; put it on a gate"
                )
            table = (abs(matrices) ** 2).sum(0).T @ table
        return (min(table[0, 1], 1.0), min(table[1, 0], 1.0)) if table[0, 1] or table[1, 0] else None
