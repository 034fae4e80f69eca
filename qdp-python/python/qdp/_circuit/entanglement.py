"""Users' lists of pairs, and Qiskit's `entanglement` argument."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NoReturn

from qdp._arguments import MAX_QUBITS, choice, integer_in_range
from qdp._circuit.steps import Pairs, Phases
from qdp._errors import InvalidInputError

#: The pairs of each of Qiskit's entanglements. Its gates commute, so their order does not matter.
_NAMED = {
    "full": "all",
    "linear": "chain",
    "reverse_linear": "chain",
    "pairwise": "chain",
    "circular": "ring",
    "sca": "ring",
}


class _FrozenDict(dict[int, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return type(self), (dict(self),)

    def __setitem__(self, *_: object) -> NoReturn:
        raise TypeError("an encoding's options cannot be changed; make a new one")


def checked_groups(name: str, value: Any, size: int) -> tuple[Any, ...]:
    """Groups of `size` different qubits each."""
    try:
        listed = [tuple(group) for group in value]
    except TypeError:
        listed = [()]
    if any(len(group) != size for group in listed):
        what = "pairs of qubits" if size == 2 else f"tuples of {size} qubits"
        raise InvalidInputError(f"{name} must be a list of {what}, not {value!r}")
    groups = tuple(
        tuple(integer_in_range(f"a qubit of {name}", qubit, 0, MAX_QUBITS - 1) for qubit in group)
        for group in listed
    )
    for group in groups:
        if len(set(group)) < size:
            raise InvalidInputError(f"{name} has the pair {group}, but a pair must be two different qubits")
    return groups


def checked_entanglement(value: Any) -> Any:
    """The same in a hashable form."""
    if isinstance(value, str):
        choice("entanglement", value, _NAMED)
        return value.lower()
    if not isinstance(value, Mapping):
        return checked_groups("entanglement", value, 2)
    sizes = {
        integer_in_range("a key of entanglement", key, 1, MAX_QUBITS): groups for key, groups in value.items()
    }
    return _FrozenDict({size: checked_groups("entanglement", sizes[size], size) for size in sorted(sizes)})


def zz_layer(entanglement: Any, alpha: float, may_flip: bool) -> Phases:
    """One repeat of `ZZFeatureMap`. In every second one, "sca" turns each pair round, which a data map can
    tell."""
    qubits, which = None, _NAMED[entanglement] if isinstance(entanglement, str) else entanglement
    if isinstance(entanglement, dict):
        qubits, which = tuple(qubit for [qubit] in entanglement.get(1, ())), entanglement.get(2, ())
    # A pair's phase is on y ⊕ y' = y + y' − 2 y y'.
    pairs = Pairs(which, (0, 1, -2), math.pi, "entanglement", may_flip and entanglement == "sca")
    return Phases(alpha, pairs=pairs, qubits=qubits)


def iqp_layer(which: Any) -> Phases:
    """One repeat of `IQPEmbedding`."""
    # With s = 1 − 2y, the phase is −(x/2) s for a qubit and −(x x'/2) s s' for a pair.
    return Phases(0.5, (-1, 2), Pairs(which, (-1, 2, -4), 0.0, "pattern"))
