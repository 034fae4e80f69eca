"""A program: a start, and steps that act on it. It is the one description of an encoding.

Row widths, whether states are products, valid random rows, the PyTorch form and the core's kernels are all
read off it. Without gates it fits any number of qubits, and feature k belongs to qubit k.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, assert_never

from qdp._arguments import MAX_QUBITS
from qdp._errors import InvalidInputError
from qdp._program.gates import Gates

if TYPE_CHECKING:
    from numpy.typing import NDArray

T = TypeVar("T")

#: A program keeps from this few to this many compiled forms, as far as they have no more than so many gates.
_CACHED, _CACHED_GATES = (32, 1024), 1 << 20

#: The largest feature where features are scaled up or multiplied, so that no angle overflows.
FEATURE_LIMIT = 1e100


@dataclass(frozen=True)
class Zero:
    """|0…0⟩. With `may_be_short`, a row may lack the last features, which are then zero."""

    may_be_short: bool = False


@dataclass(frozen=True)
class OneHot:
    """A basis state. The row is its index or, with `bits`, the bits of that, the most significant first."""

    bits: bool = False


@dataclass(frozen=True)
class Normalise:
    """The row itself, scaled to norm one.

    Without `pad` it must have every amplitude. With `tolerance` it stays unscaled, and its norm must be that
    close to one.
    """

    pad: complex | None = None
    tolerance: float | None = None


@dataclass(frozen=True)
class Hadamards:
    """A Hadamard gate on each qubit."""


@dataclass(frozen=True)
class Rotations:
    """exp(−i `scale` xₖ P / 2) on each qubit k, where P is the Pauli matrix of the axis."""

    axis: Literal["X", "Y", "Z"]
    scale: float = 1.0


@dataclass(frozen=True)
class Pairs:
    """The pair terms of a phase layer. A pair's angle u adds u (w₀ + w₁ (yᵢ + yⱼ) + w₂ yᵢ yⱼ) to the
    phase."""

    #: "all", "chain", "ring", or a list in which a pair acts as often as it stands.
    which: str | tuple[tuple[int, int], ...]
    weights: tuple[int, int, int]
    #: The angle is (`shift` − xᵢ)(`shift` − xⱼ). Without one, the row goes on to list every pair's angle, in
    #: the order (0,1), (0,2), …, (1,2), ….
    shift: float | None = None
    #: The user's argument that chose them, for messages.
    option: str = ""
    #: A data map is given each pair's features the other way round.
    is_flipped: bool = False

    def listed(self, qubits: int) -> Sequence[tuple[int, int]]:
        """Each in the order in which a data map is given its features."""
        if isinstance(self.which, str):
            closing = [(qubits - 1, 0)] if self.which == "ring" and qubits > 2 else []
            every = itertools.combinations(range(qubits), 2)
            pairs = [*(every if self.which == "all" else itertools.pairwise(range(qubits))), *closing]
        else:
            pairs = list(self.which)
        for pair in pairs:
            if max(pair) >= qubits:
                raise InvalidInputError(
                    f"{self.option} has the pair {pair}, but the qubits are 0 to {qubits - 1}"
                )
        return [(second, first) for first, second in pairs] if self.is_flipped else pairs


@dataclass(frozen=True)
class Phases:
    """A phase that is quadratic in the qubits' bits y. Every angle is multiplied by `scale`.

    A qubit's angle u is its feature, and adds u (w₀ + w₁ yᵢ) to the phase.
    """

    scale: float = 1.0
    weights: tuple[int, int] = (0, 1)
    pairs: Pairs | None = None
    #: The qubits that have such a term, each as often as it stands. By default each has one. It needs
    #: `pairs`.
    qubits: tuple[int, ...] | None = None

    def counts(self, qubits: int) -> list[int]:
        """How often each qubit's term acts."""
        if self.qubits is None:
            return [1] * qubits
        if (last := max(self.qubits, default=0)) >= qubits:
            option = self.pairs and self.pairs.option
            raise InvalidInputError(f"{option} has the qubit {last}, but the qubits are 0 to {qubits - 1}")
        return [self.qubits.count(qubit) for qubit in range(qubits)]


Start: TypeAlias = Zero | OneHot | Normalise
Step: TypeAlias = Hadamards | Rotations | Phases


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
    #: They follow the steps, and fix the qubit count. `features` is then set.
    gates: Gates | None = None
    #: Gives the gates for a qubit count.
    make_gates: Callable[[int], Gates] | None = None
    #: The same program without weights, and their values.
    bound: tuple[Program, NDArray[Any]] | None = None
    #: A built-in encoding as text.
    literal: str = ""

    #: What has been made of it.
    cache: OrderedDict[object, Any] = field(default_factory=OrderedDict, init=False)
    #: The phase layers, as far as the point from which they repeat.
    layers: tuple[Phases, ...] = field(init=False)
    #: The largest valid magnitude of a feature, if there is one.
    limit: float | None = field(init=False)

    def __post_init__(self) -> None:
        if self.steps and not isinstance(self.start, Zero):
            raise InvalidInputError(f"{self.name} has steps, which can only follow the start Zero")
        layers = [step for step in self.steps if isinstance(step, Phases)]
        period = next(
            size
            for size in range(1, len(layers) + 2)
            if layers[size:] == layers[: max(len(layers) - size, 0)]
        )
        is_limited = any(_may_overflow(step) for step in set(self.steps))
        self.__dict__.update(layers=tuple(layers[:period]), limit=FEATURE_LIMIT if is_limited else None)

    def kept(self, key: object) -> Any:
        try:
            self.cache.move_to_end(key)
            return self.cache[key]
        except KeyError:
            return None

    def keep(self, key: object, made: T) -> T:
        """The least recently used makes room."""
        gates = len(self.gates.instructions) if self.gates else 0
        room = min(max(_CACHED_GATES // (gates + 1), _CACHED[0]), _CACHED[1])
        self.cache[key] = made
        with contextlib.suppress(KeyError):  # Another thread may be doing the same.
            while len(self.cache) > room:
                self.cache.popitem(last=False)
        return made

    def bind(self, weights: NDArray[Any]) -> Program:
        """`weights` are doubles that nobody changes."""
        return dataclasses.replace(self, bound=(self, weights))

    def bits(self, qubits: int) -> range:
        """The bit of a state's index for each qubit."""
        return range(qubits)[:: -1 if self.is_big_endian else 1]

    def fitted(self, width: int, stated: int | None) -> Program:
        """The program for rows of this width, where that decides what it does."""
        if self.make_gates is not None:
            gates = self.make_gates(self.fit_qubits(width, stated))
            return dataclasses.replace(self, gates=gates, make_gates=None, features=width)
        if (
            isinstance(self.start, OneHot)
            and self.start.bits
            and self.gates is None
            and width == 1 < (stated or 1)
        ):
            return dataclasses.replace(self, start=OneHot())
        return self

    @property
    def has_gates(self) -> bool:
        return self.gates is not None or self.make_gates is not None

    @property
    def weights(self) -> int:
        """How many have no value yet."""
        return 0 if self.gates is None or self.bound else self.gates.weights

    @property
    def is_entangled(self) -> bool:
        """Whether its steps may join qubits."""
        return self.has_gates or any(layer.pairs is not None for layer in self.layers)

    def host_angle_count(self, qubits: int) -> int:
        return sum(qubits if layer.pairs is None else qubits * (qubits + 1) // 2 for layer in self.layers)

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
    def backward_needs_states(self) -> bool:
        return self.is_entangled and isinstance(self.steps[-1], Phases)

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
        if self.gates is not None:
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

    def fit_qubits(self, width: int, stated: int | None) -> int:
        """The stated qubit count, or the smallest, if rows of `width` values fit it."""
        if self.gates is not None:
            if width != self.features:
                raise InvalidInputError(
                    f"{self.name} takes rows of {self.features} values, but these have {width}"
                )
            if stated not in (None, self.gates.qubits):
                raise InvalidInputError(
                    f"{self.name} has {self.gates.qubits} qubits, but num_qubits is {stated}"
                )
            return self.gates.qubits
        if self.features is not None and self.features != width:
            raise InvalidInputError(
                f"{self.name} has feature_dimension={self.features}, but the rows have {width} values"
            )
        if stated is None and self.takes_indices:
            raise InvalidInputError("basis indices do not tell the qubit count; set num_qubits")
        for qubits in range(1, MAX_QUBITS + 1) if stated is None else (stated,):
            least, most = self.widths(qubits)
            if least <= width <= most:
                return qubits
        if stated is None:
            raise InvalidInputError(
                f"rows of {width} values fit {self.name} on no qubit count up to {MAX_QUBITS}"
            )
        allowed = most if least == most else f"{least} to {most}"
        raise InvalidInputError(
            f"{self.name} on {stated} qubits takes rows of {allowed} values, but these have {width}"
        )


def _may_overflow(step: Step) -> bool:
    if isinstance(step, Hadamards):
        return False
    if isinstance(step, Rotations):
        return abs(step.scale) > 2
    if isinstance(step, Phases):
        return abs(step.scale) > 1 or (step.pairs is not None and step.pairs.shift is not None)
    assert_never(step)
