"""A PennyLane function's leading state preparation as a `start`, and the symbols that it is traced with."""

from __future__ import annotations

import contextvars
import inspect
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qdp._circuit.expressions import Entry, Graph, Symbol
from qdp._errors import UnsupportedTypeError
from qdp._pennylane.gates import autoray, qml
from qdp.encodings import AmplitudeEmbedding, BasisEmbedding, _Encoding

_CONSTRUCTORS = [inspect.unwrap(kind.__init__).__code__ for kind in (qml.StatePrep, qml.BasisState)]
_HASH = qml.operation.Operator.hash.fget.__code__


@dataclass
class Trace:
    """What one call of a function has asked of its symbols."""

    #: Each `BasisState` with a symbol that it has made a bit of.
    bits: list[tuple[Any, Symbol]] = field(default_factory=list)
    #: The function may have caught them, and taken another way.
    refusals: list[UnsupportedTypeError] = field(default_factory=list)


TRACE: contextvars.ContextVar[Trace] = contextvars.ContextVar("trace")


def _asking(methods: list[Any]) -> Any:
    """The operation that is running one of these methods, if any."""
    frame = inspect.currentframe()
    while frame and frame.f_code not in methods:
        frame = frame.f_back
    return frame and frame.f_locals["self"]


class Traced(Symbol):
    """PennyLane checks the values of a state that it prepares. That check is passed, since a start makes it
    again on each row. No other question about a value is answered."""

    __slots__ = ()

    def _preparation(self) -> Any:
        """The operation whose constructor asks."""
        operation = _asking(_CONSTRUCTORS) if TRACE.get(None) else None
        return self._refuse() if operation is None else operation

    def __mod__(self, _: object) -> Any:  # type: ignore[override]
        """A gate's hash is made from its angles, modulo 2π. With symbols it is that of the gate's
        identity."""
        operation = _asking([_HASH])
        return self._refuse() if operation is None else id(operation)

    def __repr__(self) -> str:
        operation = _asking([_HASH])
        return super().__repr__() if operation is None else str(id(operation))

    def _refusal(self) -> UnsupportedTypeError:
        TRACE.get(Trace()).refusals.append(refusal := super()._refusal())
        return refusal

    def _agree(self, _: object) -> Any:
        return self._preparation() is not None

    __eq__ = __le__ = _agree  # type: ignore[assignment]

    def __hash__(self) -> int:
        self._preparation()
        return 0

    def __int__(self) -> int:  # type: ignore[override]
        operation = self._preparation()
        TRACE.get().bits.append((operation, self))
        return 0


autoray.register_backend(Traced, "numpy")


def _is_norm(entries: list[Entry], place: int, features: int) -> bool:
    """Whether it is the square root of the sum of all features' squares."""

    def base(place: int, exponent: float) -> int | None:
        name, left, right = entries[place]
        is_power = name == "power" and entries[right][:2] == ("constant", exponent)
        is_same = name == "sqrt" if exponent == 0.5 else name == "multiply" and left == right
        return left if is_power or is_same else None

    squared, waiting = Counter[Entry | None](), [base(place, 0.5)]
    while waiting and len(squared) + len(waiting) <= features:
        if (term := waiting.pop()) is not None and entries[term][0] == "add":
            waiting += entries[term][1:]
        elif term is not None and (inner := base(term, 2)) is not None:
            squared[entries[entries[inner][1] if entries[inner][0] == "abs" else inner]] += 1
        else:
            return False
    return not waiting and squared == Counter(("feature", number, 0) for number in range(features))


def _unscaled(entries: list[Any], places: list[int], features: int) -> tuple[list[int], bool | None]:
    """The values without the positive factors that all share, and whether the last of those gave them norm
    one. That is None if there is no factor."""
    is_unit = None
    while (name := entries[places[0]][0]) in ("multiply", "divide"):
        side = 1 if name == "multiply" and entries[entries[places[0]][1]][0] == "constant" else 2
        factor = entries[places[0]][side]
        is_norm = name == "divide" and _is_norm(entries, factor, features)
        is_positive = entries[factor][0] == "constant" and entries[factor][1] > 0
        if not (is_norm or is_positive) or any(
            (entries[place][0], entries[place][side]) != (name, factor) for place in places
        ):
            break
        places = [entries[place][3 - side] for place in places]
        is_unit = is_norm if is_unit is None else is_unit and is_norm
    return places, is_unit


def _amplitudes(operation: Any, graph: Graph, features: int, qubits: int) -> AmplitudeEmbedding | None:
    options, state = operation.hyperparameters, [*np.ravel(operation.data[0])]
    row, padding = state[:features], state[features:]
    if len(state) != 1 << len(operation.wires) or any(isinstance(value, Symbol) for value in padding):
        return None
    places, is_unit = _unscaled(graph.entries, [*map(graph.place_of, row)], features)
    if [graph.entries[place] for place in places] != [("feature", number, 0) for number in range(features)]:
        return None
    is_scaled = bool(options["normalize"] or options["pad_with"] is not None or is_unit)
    is_checked, pad = is_scaled or options["validate_norm"], padding[0] if padding else options["pad_with"]
    if len({*padding}) > 1 or (is_unit is not None and (any(padding) or not is_scaled)):
        return None
    if len(state) == 1 << qubits and not padding:
        return AmplitudeEmbedding(pad, is_scaled, validate_norm=is_checked)
    if len(state) == 1 << qubits and is_scaled:
        return AmplitudeEmbedding(pad, True)
    # Zeros leave the other qubits as they are.
    return AmplitudeEmbedding(0) if is_checked and not any(padding) else None


def leading_start(operation: Any, trace: Trace, graph: Graph, features: int, qubits: int) -> _Encoding | None:
    """The start that does to every row what the operation does."""
    if isinstance(operation, qml.StatePrep):
        return None if trace.bits else _amplitudes(operation, graph, features, qubits)
    bits = [graph.entries[graph.place_of(bit)] for owner, bit in trace.bits if owner is operation]
    is_whole = len(trace.bits) == len(operation.wires) == qubits
    is_row = bits == [("feature", number, 0) for number in range(features)]
    return BasisEmbedding() if is_whole and is_row and features == qubits else None
