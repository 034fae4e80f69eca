"""PennyLane's embeddings and Qiskit's feature maps, to be given as `encoding_method`.

Each has its namesake's arguments and gives its namesake's state, bit order and global phase included. The
objects are immutable, hashable and picklable.
"""

from __future__ import annotations

import ast
import functools
import numbers
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeAlias, cast

from qdp import _data_map
from qdp._arguments import MAX_QUBITS, choice, whole
from qdp._errors import InvalidInputError
from qdp._extension import native

__all__ = [
    "AmplitudeEmbedding",
    "AngleEmbedding",
    "BasisEmbedding",
    "IQPEmbedding",
    "ZFeatureMap",
    "ZZFeatureMap",
]

_MAX_REPEATS = 1000
#: The pairs of each of Qiskit's entanglements. Its gates commute, so their order does not matter.
_ENTANGLEMENTS = {
    "full": "all",
    "linear": "chain",
    "reverse_linear": "chain",
    "pairwise": "chain",
    "circular": "ring",
    "sca": "ring",
}


def _checked_pairs(name: str, value: Any) -> tuple[tuple[int, int], ...]:
    try:
        listed = [(first, second) for first, second in value]
    except (TypeError, ValueError):
        raise InvalidInputError(f"{name} must be a list of pairs of qubits, not {value!r}") from None
    pairs = []
    for pair in listed:
        first, second = (whole(f"a qubit of {name}", qubit, 0, MAX_QUBITS - 1) for qubit in pair)
        if first == second:
            raise InvalidInputError(f"{name} has the pair {pair}, but a pair must be two different qubits")
        pairs.append((first, second))
    return tuple(pairs)


def _finite(name: str, value: Any, kind: type) -> complex:
    """The number as a float, or as a complex number where it has an imaginary part."""
    number: Any = value.item() if getattr(value, "ndim", None) == 0 else value
    if not (isinstance(number, kind) and abs(cast(complex, number)) <= sys.float_info.max):
        raise InvalidInputError(f"{name} must be a finite {kind.__name__.lower()} number, not {value!r}")
    exact = complex(cast(complex, number))
    return exact if exact.imag else exact.real


def _check_map(function: object) -> None:
    if function is not None and not callable(function):
        raise InvalidInputError(f"data_map_func must be a function or None, not {function!r}")


@dataclass(frozen=True)
class _Encoding:
    #: The object as text, from which one without a data map can be made again.
    _literal: ClassVar[str]

    def _lower(self) -> native.Encoding:
        raise NotImplementedError

    @functools.cached_property
    def _lowered(self) -> native.Encoding:
        return self._lower()

    def __post_init__(self) -> None:
        self._settle()

    def _arguments(self) -> tuple[object, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    def _settle(self, **values: object) -> None:
        """Replaces arguments by their checked, hashable forms."""
        self.__dict__.update(values)
        self.__dict__["_literal"] = repr((type(self).__name__, *self._arguments()))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), self._arguments()


def _from_literal(text: str) -> _Encoding:
    name, *arguments = ast.literal_eval(text)
    encoding: _Encoding = globals()[name](*arguments)
    return encoding


EncodingMethod: TypeAlias = str | _Encoding


@dataclass(frozen=True)
class AmplitudeEmbedding(_Encoding):
    """PennyLane's: the row is the state.

    A row has `2**n` values and norm one. `normalize` scales it to that norm. `pad_with` fills up a shorter
    row, and implies `normalize`.
    """

    pad_with: complex | None = None
    normalize: bool = False

    def __post_init__(self) -> None:
        if self.normalize not in (True, False):
            raise InvalidInputError(f"normalize must be True or False, not {self.normalize!r}")
        pad = None if self.pad_with is None else _finite("pad_with", self.pad_with, numbers.Complex)
        self._settle(pad_with=pad, normalize=bool(self.normalize))

    def _lower(self) -> native.Encoding:
        pad = None if self.pad_with is None else (self.pad_with.real, self.pad_with.imag)
        return native.Encoding.amplitude_embedding(pad, self.normalize)


@dataclass(frozen=True)
class AngleEmbedding(_Encoding):
    """PennyLane's: qubit k is rotated about an axis by feature k. There may be fewer features than qubits."""

    rotation: str = "X"

    def __post_init__(self) -> None:
        self._settle(rotation=choice("rotation", self.rotation, {"x": "X", "y": "Y", "z": "Z"}))

    def _lower(self) -> native.Encoding:
        return native.Encoding.angle_embedding(self.rotation)


@dataclass(frozen=True)
class BasisEmbedding(_Encoding):
    """PennyLane's: the row is the bits of a basis state, the most significant first."""

    def _lower(self) -> native.Encoding:
        return native.Encoding.basis_embedding()


@dataclass(frozen=True)
class IQPEmbedding(_Encoding):
    """PennyLane's: Hadamard gates, RZ by each feature and ZZ by each product of two, `n_repeats` times.

    `pattern` lists the pairs of qubits that interact. By default all do.
    """

    n_repeats: int = 1
    pattern: Iterable[Iterable[int]] | None = None

    def __post_init__(self) -> None:
        pattern = None if self.pattern is None else _checked_pairs("pattern", self.pattern)
        self._settle(n_repeats=whole("n_repeats", self.n_repeats, 1, _MAX_REPEATS), pattern=pattern)

    @property
    def _pairs(self) -> Any:
        return "all" if self.pattern is None else self.pattern

    def _lower(self) -> native.Encoding:
        return native.Encoding.iqp_embedding(self.n_repeats, self._pairs)


@dataclass(frozen=True)
class ZFeatureMap(_Encoding):
    """Qiskit's: a Hadamard gate and a phase of twice the feature on each qubit, `reps` times.

    `data_map_func` is given a sequence of one feature, and returns the angle to use in its place.
    """

    reps: int = 2
    data_map_func: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        _check_map(self.data_map_func)
        self._settle(reps=whole("reps", self.reps, 1, _MAX_REPEATS))

    def _lower(self) -> native.Encoding:
        angles = None if self.data_map_func is None else _data_map.for_qubits(self.data_map_func)
        return native.Encoding.z_feature_map(self.reps, angles)


@dataclass(frozen=True)
class ZZFeatureMap(_Encoding):
    """Qiskit's: Hadamard gates, then phases on each qubit and on pairs of qubits, `reps` times.

    `entanglement` is "full", "linear", "reverse_linear", "pairwise", "circular", "sca", or a list of pairs.
    `alpha` multiplies every angle. `data_map_func` is given a sequence of one or two features, and returns
    the angle of that qubit or pair. By default that is x, or (π - x)(π - y).
    """

    reps: int = 2
    entanglement: str | Iterable[Iterable[int]] = "full"
    alpha: float = 2.0
    data_map_func: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        _check_map(self.data_map_func)
        if isinstance(self.entanglement, str):
            choice("entanglement", self.entanglement, _ENTANGLEMENTS)
            self._settle(entanglement=self.entanglement.lower())
        else:
            self._settle(entanglement=_checked_pairs("entanglement", self.entanglement))
        alpha = _finite("alpha", self.alpha, numbers.Real)
        self._settle(reps=whole("reps", self.reps, 1, _MAX_REPEATS), alpha=alpha)

    @property
    def _pairs(self) -> Any:
        return _ENTANGLEMENTS[self.entanglement] if isinstance(self.entanglement, str) else self.entanglement

    @property
    def _sets(self) -> int:
        """In every second repeat, "sca" gives a data map each pair's features the other way round."""
        return 2 if self.entanglement == "sca" else 1

    def _angles(self) -> _data_map.Angles:
        return _data_map.for_qubits_and_pairs(
            cast(_data_map.Function, self.data_map_func), self._pairs, self._sets
        )

    def _lower(self) -> native.Encoding:
        if self.data_map_func is None:
            return native.Encoding.zz_feature_map(self.reps, self._pairs, self.alpha)
        return native.Encoding.mapped_zz_feature_map(self.reps, self.alpha, self._sets, self._angles())
