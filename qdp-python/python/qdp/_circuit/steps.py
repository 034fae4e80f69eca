"""What a built-in encoding is made of: a start, and steps that act on it. Feature k belongs to qubit k."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, assert_never

from qdp._errors import InvalidInputError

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


def may_overflow(step: Step) -> bool:
    if isinstance(step, Hadamards):
        return False
    if isinstance(step, Rotations):
        return abs(step.scale) > 2
    if isinstance(step, Phases):
        return abs(step.scale) > 1 or (step.pairs is not None and step.pairs.shift is not None)
    assert_never(step)
