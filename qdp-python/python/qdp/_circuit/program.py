"""A program: a built-in encoding, and the operations that follow it. Every encoding and circuit is one.

Row widths, valid random rows, the PyTorch form and the core's kernels are all read off it.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, assert_never

from qdp._arguments import MAX_QUBITS, MAX_STATE_QUBITS
from qdp._cached import cached_property
from qdp._circuit.expressions import Entry, Graph, pruned
from qdp._circuit.operations import CHANNELS, Operation
from qdp._circuit.steps import (
    FEATURE_LIMIT,
    Hadamards,
    Normalise,
    OneHot,
    Phases,
    Start,
    Step,
    Zero,
    may_overflow,
)
from qdp._errors import InvalidInputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

T = TypeVar("T")

#: A program keeps from this few to this many compiled forms, as far as they have no more than so many gates.
_CACHED, _CACHED_GATES = (32, 1024), 1 << 20


class Derivative(NamedTuple):
    """One order of a directional derivative. It doubles the row, the weights or both: the second half is the
    direction."""

    by_features: bool
    by_weights: bool


@dataclass(frozen=True, eq=False)
class Program:
    #: What messages call it.
    name: str
    start: Start = field(default_factory=Zero)
    steps: tuple[Step, ...] = ()
    #: Qubit 0 is the most significant bit of a state's index.
    is_big_endian: bool = False
    #: The only row width that it takes, if one was stated.
    features: int | None = None
    #: Takes the features of a qubit or of a pair, and gives the angle to use for it.
    data_map: Callable[[Any], Any] | None = None
    #: Gives the operations of an encoding that has no steps, for a qubit count. Their angles go in the graph.
    define: Callable[[Graph, int], list[Operation]] | None = None
    #: A built-in encoding alone has none, and fits any number. With one, `features` is set too.
    qubits: int | None = None
    #: Further qubits, which only its operations use. They hold measured bits, or are a device's.
    ancillas: int = 0
    weight_count: int = 0
    #: The expressions that the operations need, in the order of their first use.
    entries: tuple[Entry, ...] = ()
    operations: tuple[Operation, ...] = ()
    #: With any, it gives the derivative of its read-out, or a state and then that of the state. Its counts
    #: of qubits, features and weights stay those of the circuit itself.
    derivatives: tuple[Derivative, ...] = ()
    #: The same program without weights, and their values.
    bound: tuple[Program, NDArray[Any]] | None = None

    #: What has been made of it.
    cache: OrderedDict[object, Any] = field(default_factory=OrderedDict, init=False)
    #: The phase layers, as far as the point from which they repeat.
    layers: tuple[Phases, ...] = field(init=False)
    #: The largest valid magnitude of a feature, if there is one.
    limit: float | None = field(init=False)
    #: Whether it is a built-in encoding that does the same at every row width.
    fits_any_width: bool = field(init=False)

    def __post_init__(self) -> None:
        if self.steps and not isinstance(self.start, Zero):
            raise InvalidInputError(f"{self.name} has steps, which can only follow the start Zero")
        layers = [step for step in self.steps if isinstance(step, Phases)]
        period = next(
            size
            for size in range(1, len(layers) + 2)
            if layers[size:] == layers[: max(len(layers) - size, 0)]
        )
        is_limited = any(may_overflow(step) for step in set(self.steps))
        self.__dict__.update(layers=tuple(layers[:period]), limit=FEATURE_LIMIT if is_limited else None)
        self.__dict__["fits_any_width"] = not self.has_gates and self.start != OneHot(bits=True)

    def kept(self, key: object) -> Any:
        try:
            self.cache.move_to_end(key)
            return self.cache[key]
        except KeyError:
            return None

    def keep(self, key: object, made: T) -> T:
        """The least recently used makes room."""
        room = min(max(_CACHED_GATES // (len(self.operations) + 1), _CACHED[0]), _CACHED[1])
        self.cache[key] = made
        with contextlib.suppress(KeyError):  # Another thread may be doing the same.
            while len(self.cache) > room:
                self.cache.popitem(last=False)
        return made

    def bind(self, weights: NDArray[Any]) -> Program:
        """`weights` are doubles that nobody changes."""
        return dataclasses.replace(self, bound=(self, weights))

    def with_constants(self, weights: NDArray[Any]) -> Program:
        """The same with these values written in the place of its weights."""
        values = weights.tolist()
        entries = tuple(
            ("constant", values[each[1]], 0) if each[0] == "weight" else each for each in self.entries
        )
        return dataclasses.replace(self, weight_count=0, entries=entries, bound=None)

    def with_operations(self, graph: Graph, operations: list[Operation]) -> Program:
        """They take the place of its own. Their angles are in the graph."""
        entries, places = pruned(graph.entries, (angle for each in operations for angle in each.angles))
        return dataclasses.replace(
            self, entries=entries, operations=tuple([each.moved(places) for each in operations])
        )

    def fitted(self, width: int, stated: int | None) -> Program:
        """The program for rows of this width, where that decides what it does."""
        if self.define is not None:
            qubits, graph = self.fit_qubits(width, stated), Graph(self.entries)
            sized = dataclasses.replace(self, define=None, qubits=qubits, features=width)
            return sized.with_operations(graph, [*self.define(graph, qubits), *self.operations])
        if self.start == OneHot(bits=True) and self.qubits is None and width == 1 < (stated or 1):
            return dataclasses.replace(self, start=OneHot())
        return self

    @property
    def has_gates(self) -> bool:
        return self.qubits is not None or self.define is not None

    @cached_property
    def is_noisy(self) -> bool:
        """Whether its states are mixed."""
        return self.ancillas > 0 or not CHANNELS.keys().isdisjoint([each[0] for each in self.operations])

    @property
    def weights(self) -> int:
        """How many have no value yet."""
        return 0 if self.bound else self.weight_count

    @property
    def is_entangled(self) -> bool:
        """Whether its steps may join qubits."""
        return self.has_gates or any(layer.pairs is not None for layer in self.layers)

    @property
    def has_host_angles(self) -> bool:
        """Whether Python works out its angles, since the kernels know one plain layer and no data map."""
        return (
            self.data_map is not None
            or len(self.layers) > 1
            or any(layer.qubits is not None for layer in self.layers)
        )

    @property
    def takes_indices(self) -> bool:
        """Whether a row is one number, so that flat data is a batch."""
        return isinstance(self.start, OneHot) and not self.start.bits

    @property
    def ignores_single_values(self) -> bool:
        """Whether all rows of one value give the same state, up to a phase."""
        match self.start:
            case _ if self.has_gates:
                return False
            case Normalise(pad):
                return not pad
            case OneHot():
                return False
            case Zero():
                is_diagonal = all(
                    isinstance(step, Phases) or getattr(step, "axis", "") == "Z" for step in self.steps
                )
                return is_diagonal or all(
                    isinstance(step, Hadamards) or not step.scale for step in self.steps
                )
        assert_never(self.start)

    def widths(self, qubits: int) -> tuple[int, int]:
        """The fewest and the most values in a row."""
        start = self.start
        if self.qubits is not None:
            return self.features or 0, self.features or 0
        if isinstance(start, Normalise):
            return 1 << qubits if start.pad is None else 1, 1 << qubits
        if isinstance(start, OneHot):
            return (qubits, qubits) if start.bits else (1, 1)
        if isinstance(start, Zero):
            lists_pairs = any(layer.pairs is not None and layer.pairs.shift is None for layer in self.layers)
            width = qubits * (qubits + 1) // 2 if lists_pairs else qubits
            return 1 if start.may_be_short else width, width
        assert_never(start)

    def fit_qubits(self, width: int, stated: int | None, is_whole: bool = False) -> int:
        """The stated qubit count, or the smallest, if rows of `width` values fit it. With `is_whole`, states
        are needed."""
        qubits = self._fit_qubits(width, stated)
        if is_whole and qubits > MAX_STATE_QUBITS:
            raise InvalidInputError(
                f"{self.name} has {qubits} qubits, but for whole states num_qubits must be from 1 to "
                f"{MAX_STATE_QUBITS}; measure a read-out, or make a kernel matrix"
            )
        return qubits

    def _fit_qubits(self, width: int, stated: int | None) -> int:
        if self.qubits is not None:
            if width != self.features:
                raise InvalidInputError(
                    f"{self.name} takes rows of {self.features} values, but these have {width}"
                )
            if stated not in (None, self.qubits):
                raise InvalidInputError(f"{self.name} has {self.qubits} qubits, but num_qubits is {stated}")
            return self.qubits
        if self.features is not None and self.features != width:
            raise InvalidInputError(
                f"{self.name} has feature_dimension={self.features}, but the rows have {width} values"
            )
        if stated is None and self.takes_indices:
            raise InvalidInputError("basis indices do not tell the qubit count; set num_qubits")
        limit = MAX_STATE_QUBITS if isinstance(self.start, Normalise) else MAX_QUBITS
        for qubits in range(1, limit + 1) if stated is None else (stated,):
            least, most = self.widths(qubits)
            if least <= width <= most:
                return qubits
        if stated is None:
            raise InvalidInputError(f"rows of {width} values fit {self.name} on no qubit count up to {limit}")
        allowed = most if least == most else f"{least} to {most}"
        raise InvalidInputError(
            f"{self.name} on {stated} qubits takes rows of {allowed} values, but these have {width}"
        )
