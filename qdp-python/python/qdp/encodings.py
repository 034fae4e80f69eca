"""PennyLane's embeddings and Qiskit's feature maps, to be given as `encoding_method`.

Each has its namesake's arguments and gives its namesake's state, bit order and global phase included. The
objects are immutable, hashable and picklable.
"""

from __future__ import annotations

import cmath
import functools
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

from qdp import _data_map, _native
from qdp._arguments import MAX_QUBITS, choice, whole
from qdp._errors import InvalidInputError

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


def _pairs(name: str, value: Any) -> tuple[tuple[int, int], ...]:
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


def _finite(name: str, value: Any, kind: type) -> Any:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, kind) or not abs(number) < 1e308 or not cmath.isfinite(number):  # type: ignore[arg-type]
        raise InvalidInputError(f"{name} must be a finite {kind.__name__.lower()} number, not {value!r}")
    return number


def _check_map(function: object) -> None:
    if function is not None and not callable(function):
        raise InvalidInputError(f"data_map_func must be a function or None, not {function!r}")


@dataclass(frozen=True)
class _Encoding:
    def _lower(self) -> _native.Encoding:
        raise NotImplementedError

    @functools.cached_property
    def _lowered(self) -> _native.Encoding:
        return self._lower()

    def _settle(self, **values: object) -> None:
        """Replaces arguments by their checked, hashable forms."""
        self.__dict__.update(values)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))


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

    def _lower(self) -> _native.Encoding:
        pad = None if self.pad_with is None else (self.pad_with.real, self.pad_with.imag)
        return _native.Encoding.amplitude_embedding(pad, self.normalize)


@dataclass(frozen=True)
class AngleEmbedding(_Encoding):
    """PennyLane's: qubit k is rotated about an axis by feature k. There may be fewer features than qubits."""

    rotation: str = "X"

    def __post_init__(self) -> None:
        self._settle(rotation=choice("rotation", self.rotation, {"x": "X", "y": "Y", "z": "Z"}))

    def _lower(self) -> _native.Encoding:
        return _native.Encoding.angle_embedding(self.rotation)


@dataclass(frozen=True)
class BasisEmbedding(_Encoding):
    """PennyLane's: the row is the bits of a basis state, the most significant first."""

    def _lower(self) -> _native.Encoding:
        return _native.Encoding.basis_embedding()


@dataclass(frozen=True)
class IQPEmbedding(_Encoding):
    """PennyLane's: Hadamard gates, RZ by each feature and ZZ by each product of two, `n_repeats` times.

    `pattern` lists the pairs of qubits that interact. By default all do.
    """

    n_repeats: int = 1
    pattern: Iterable[Iterable[int]] | None = None

    def __post_init__(self) -> None:
        pattern = None if self.pattern is None else _pairs("pattern", self.pattern)
        self._settle(n_repeats=whole("n_repeats", self.n_repeats, 1, _MAX_REPEATS), pattern=pattern)

    def _lower(self) -> _native.Encoding:
        return _native.Encoding.iqp_embedding(self.n_repeats, "all" if self.pattern is None else self.pattern)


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

    def _lower(self) -> _native.Encoding:
        function = self.data_map_func
        return _native.Encoding.z_feature_map(self.reps, function and _data_map.for_qubits(function))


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
            self._settle(entanglement=_pairs("entanglement", self.entanglement))
        alpha = float(_finite("alpha", self.alpha, numbers.Real))
        self._settle(reps=whole("reps", self.reps, 1, _MAX_REPEATS), alpha=alpha)

    def _lower(self) -> _native.Encoding:
        named = isinstance(self.entanglement, str)
        pairs: Any = _ENTANGLEMENTS[str(self.entanglement)] if named else self.entanglement
        if self.data_map_func is None:
            return _native.Encoding.zz_feature_map(self.reps, pairs, self.alpha)
        # In every second repeat, "sca" gives the map each pair's features the other way round.
        sets = 2 if self.entanglement == "sca" else 1
        angles = _data_map.for_qubits_and_pairs(self.data_map_func, pairs, sets)
        return _native.Encoding.mapped_zz_feature_map(self.reps, self.alpha, sets, angles)
