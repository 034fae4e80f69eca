"""Angles as one graph of operations on features, weights and constants, and the symbols that users build it
with."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from qdp._arguments import real_number
from qdp._circuit.formulas import formula
from qdp._errors import InvalidInputError, UnsupportedTypeError

#: The functions of two operands. "index" is its left one if that is a whole number from zero to the right
#: one, and else NaN. "bit" is the bit of the left one that the right one numbers. Others have NumPy's names.
BINARY = frozenset({"add", "subtract", "multiply", "divide", "power", "index", "bit"})
LEAVES = frozenset({"feature", "weight", "constant"})

#: A leaf with its number or value and a zero, or a function with the places of two earlier entries. A
#: function of one operand has it twice.
Entry: TypeAlias = tuple[str, Any, int]


class Graph:
    """Entries, of which no two are alike."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = list(entries)
        self._places = {entry: place for place, entry in enumerate(self.entries)}

    def add(self, name: str, left: Any, right: int = 0) -> int:
        entry = name, left, right
        place = self._places.setdefault(entry, len(self.entries))
        if place == len(self.entries):
            self.entries.append(entry)
        return place

    def negated(self, place: int) -> int:
        name, left, right = self.entries[place]
        if name == "constant":
            return self.add(name, -left)
        minus_one = self.add("constant", -1.0)
        return (
            int(left) if (name, right) == ("multiply", minus_one) else self.add("multiply", place, minus_one)
        )

    def extend(self, entries: Iterable[Entry], leaf: Callable[[str, int], int]) -> list[int]:
        """Adds another graph's entries, and gives the place of each. `leaf` gives that of a feature or a
        weight. A function of constants becomes a constant."""
        places: list[int] = []
        for name, left, right in entries:
            if name in LEAVES:
                places.append(self.add(name, left) if name == "constant" else leaf(name, left))
                continue
            operands, value = [self.entries[places[left]], self.entries[places[right]]], math.nan
            if operands[0][0] == operands[1][0] == "constant":
                with np.errstate(all="ignore"):
                    value = float(getattr(np, name)(*(each[1] for each in operands[: 1 + (name in BINARY)])))
            is_folded = math.isfinite(value)
            places.append(
                self.add("constant", value) if is_folded else self.add(name, places[left], places[right])
            )
        return places

    def symbols(self, leaf: str, count: int) -> np.ndarray[Any, np.dtype[np.object_]]:
        array = np.fromiter((Symbol(self, self.add(leaf, number)) for number in range(count)), object, count)
        array.flags.writeable = False
        return array

    def place_of(self, value: Any, what: str = "an angle") -> int:
        """Of a symbol of this graph, or of a number."""
        if not isinstance(value, Symbol):
            if not (isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 0):
                return self.add("constant", real_number(what, value))
            return self.place_of(value.item(), what)
        if value._graph is not self:
            raise InvalidInputError(
                f"{what} has {value!r} of another circuit; use this circuit's own features and weights"
            )
        return value._place


def pruned(entries: Sequence[Entry], roots: Iterable[int]) -> tuple[tuple[Entry, ...], dict[int, int]]:
    """The entries that the roots need, in an order that follows from the roots alone, and the new place of
    each."""
    kept: list[Entry] = []
    places: dict[int, int] = {}
    for root in roots:
        waiting = [root]
        while waiting:
            place = waiting.pop()
            if place in places:
                continue
            name, left, right = entry = entries[place]
            if name not in LEAVES:
                if left not in places or right not in places:
                    waiting += place, right, left
                    continue
                entry = name, places[left], places[right]
            places[place] = len(kept)
            kept.append(entry)
    return tuple(kept), places


def is_partial(entries: Sequence[Entry], entry: Entry) -> bool:
    """Whether its function has no finite value for some operands of an ordinary size."""
    name, _, right = entry
    if name not in ("divide", "power") or entries[right][0] != "constant":
        return name in ("divide", "power", "arcsin", "arccos", "exp", "log", "sqrt", "index")
    value = entries[right][1]
    return bool(value == 0 if name == "divide" else value < 0 or value % 1)


def evaluated(
    entries: Sequence[Entry], leaf: Callable[[str, Any], Any], function: Callable[[str], Callable[..., Any]]
) -> list[Any]:
    """The value of each entry, in any kind of number."""
    values: list[Any] = []
    for name, left, right in entries:
        if name in LEAVES:
            values.append(leaf(name, left))
        else:
            values.append(function(name)(values[left], *([values[right]] if name in BINARY else [])))
    return values


def _binary(
    name: str, is_reflected: bool = False, neutral: float = math.nan
) -> Callable[[Symbol, Any], Symbol]:
    def method(self: Symbol, other: Any) -> Any:
        if getattr(other, "ndim", 0):
            return NotImplemented
        if name == "multiply" and isinstance(other, complex) and other.imag and not other.real:
            return Imaginary(self * other.imag)
        graph = self._graph
        places = self._place, graph.place_of(other, "an expression")
        if graph.entries[places[1]] == ("constant", neutral, 0):
            return self
        return type(self)(graph, graph.add(name, *(places[::-1] if is_reflected else places)))

    return method


def _unary(name: str) -> Callable[[Symbol], Symbol]:
    return lambda self: type(self)(self._graph, self._graph.add(name, self._place, self._place))


class Symbol:
    """A feature, a weight, or an expression of them. NumPy's functions call the methods of their names."""

    __slots__ = ("_graph", "_place")

    def __init__(self, graph: Graph, place: int) -> None:
        self._graph, self._place = graph, place

    __add__, __radd__ = _binary("add", False, 0), _binary("add", True, 0)
    __sub__, __rsub__ = _binary("subtract", False, 0), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply", False, 1), _binary("multiply", True, 1)
    __truediv__, __rtruediv__ = _binary("divide", False, 1), _binary("divide", True)
    __pow__, __rpow__ = _binary("power", False, 1), _binary("power", True)
    sin, cos, tan, exp, log = _unary("sin"), _unary("cos"), _unary("tan"), _unary("exp"), _unary("log")
    arcsin, arccos, arctan = _unary("arcsin"), _unary("arccos"), _unary("arctan")
    sqrt, tanh, __abs__ = _unary("sqrt"), _unary("tanh"), _unary("abs")

    def __neg__(self) -> Symbol:
        return self * -1

    def __pos__(self) -> Symbol:
        return self

    conjugate = __pos__

    def _refusal(self) -> UnsupportedTypeError:
        return UnsupportedTypeError(
            f"{self!r} has no value until the circuit runs, so it cannot be compared, branched on or made a "
            "number; use + - * / ** and NumPy's sin, cos, tan, arcsin, arccos, arctan, exp, log, sqrt, tanh "
            "and abs"
        )

    def _refuse(self, *_: object) -> NoReturn:
        raise self._refusal()

    __bool__ = __float__ = __complex__ = __int__ = __round__ = __mod__ = __floordiv__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __hash__ = object.__hash__

    def __deepcopy__(self, _: object) -> Symbol:
        return self

    def __repr__(self) -> str:
        return formula(self._graph.entries, self._place)


class Formula(Symbol):
    """An angle in a circuit's list of operations. It equals another of the same form."""

    __slots__ = ()

    def _form(self) -> tuple[Entry, ...]:
        return pruned(self._graph.entries, [self._place])[0]

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return isinstance(other, Symbol) and self._form() == Formula(other._graph, other._place)._form()

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return not self == other

    def __hash__(self) -> int:
        return hash(self._form())


class Imaginary:
    """i times a symbol. It is no angle, but PennyLane writes an evolution's coefficient so."""

    def __init__(self, imag: Symbol) -> None:
        self.imag = imag

    def __mul__(self, other: Any) -> Any:
        product = self.imag * (other if isinstance(other, Symbol) else 1j * other)
        return Imaginary(product) if isinstance(other, Symbol) else product

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / other)

    def __neg__(self) -> Any:
        return self * -1

    def conjugate(self) -> Any:
        return -self

    def __repr__(self) -> str:
        return f"1j * {self.imag!r}"
