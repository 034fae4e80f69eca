"""PennyLane's embeddings and Qiskit's feature maps, to be given as `encoding_method`.

Each has its namesake's arguments and gives its namesake's state, bit order and global phase included. The
objects are immutable, hashable and picklable.
"""

from __future__ import annotations

import ast
import functools
import math
import numbers
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar, cast

from qdp._arguments import check_version, choice, integer_in_range
from qdp._circuit.entanglement import checked_entanglement, checked_groups, iqp_layer, zz_layer
from qdp._circuit.method import Method
from qdp._circuit.pauli_map import pauli_map
from qdp._circuit.program import Program
from qdp._circuit.steps import FEATURE_LIMIT, Hadamards, Normalise, OneHot, Phases, Rotations, Zero
from qdp._errors import InvalidInputError, UnsupportedTypeError

__all__ = [
    "AmplitudeEmbedding",
    "AngleEmbedding",
    "BasisEmbedding",
    "IQPEmbedding",
    "PauliFeatureMap",
    "ZFeatureMap",
    "ZZFeatureMap",
]

_MAX_REPEATS = 1000
_PICKLE_VERSION = 1
#: How far from one PennyLane lets the norm of a state be.
_NORM_TOLERANCE = 1e-5 + 1e-10


def _finite(name: str, value: Any, kind: type) -> complex:
    """The number as a float, or as a complex number where it has an imaginary part."""
    number: Any = value.item() if getattr(value, "ndim", None) == 0 else value
    if not (isinstance(number, kind) and abs(cast(complex, number)) <= sys.float_info.max):
        raise InvalidInputError(f"{name} must be a finite {kind.__name__.lower()} number, not {value!r}")
    exact = complex(cast(complex, number))
    return exact if exact.imag else exact.real


def _flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise InvalidInputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


@dataclass(frozen=True)
class _Encoding(Method):
    #: The keywords that its stored forms hold by position.
    _STORED: ClassVar[tuple[str, ...]] = ()

    def _checked(self) -> dict[str, Any]:
        """The arguments in their checked, hashable forms."""
        return {}

    def _define(self) -> Program:
        raise NotImplementedError

    def __post_init__(self) -> None:
        self.__dict__.update(self._checked())
        positional, keywords = self._arguments()
        literal = repr(
            (type(self).__name__, *map(self._as_literal, positional), *([keywords] if keywords else []))
        )
        self.__dict__.update(_program=self._define())
        has_function = any(map(callable, [*positional, *keywords.values()]))
        self.__dict__["_stamp"] = self._register() if has_function else literal

    def _as_literal(self, argument: object) -> object:
        return argument

    def _arguments(self) -> tuple[tuple[object, ...], dict[str, object]]:
        """The positional ones, and the keywords that differ from their defaults."""
        values = [
            (field, getattr(self, field.name), field.kw_only and field.name not in self._STORED)
            for field in fields(self)
        ]
        keywords = {field.name: value for field, value, named in values if named and value != field.default}
        positional = [value for _, value, named in values if not named]
        return tuple(dict(value) if isinstance(value, dict) else value for value in positional), keywords

    def __reduce__(self) -> tuple[type, tuple[object, ...], dict[str, object]]:
        positional, keywords = self._arguments()
        return type(self), positional, {"version": _PICKLE_VERSION, "keywords": keywords}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(type(self).__name__, state, _PICKLE_VERSION)
        if state["keywords"]:
            self.__dict__.update(state["keywords"])
            self.__post_init__()


def _from_literal(text: str) -> _Encoding:
    name, *arguments = ast.literal_eval(text)
    keywords = arguments.pop() if arguments and isinstance(arguments[-1], dict) else {}
    kind = globals()[name]
    named = dict(zip(kind._STORED, arguments, strict=False))
    encoding: _Encoding = kind(*arguments[len(named) :], **named, **keywords)
    return encoding


EncodingMethod: TypeAlias = str | Method


@dataclass(frozen=True)
class AmplitudeEmbedding(_Encoding):
    """PennyLane's: the row is the state.

    A row has `2**n` values and norm one. `normalize` scales it to that norm. `pad_with` fills up a shorter
    row, and implies `normalize`. Without `validate_norm`, a row of any other norm passes as it is.
    """

    pad_with: complex | None = None
    normalize: bool = False
    _: KW_ONLY
    validate_norm: bool = True

    def _checked(self) -> dict[str, Any]:
        return {
            "pad_with": None
            if self.pad_with is None
            else _finite("pad_with", self.pad_with, numbers.Complex),
            "normalize": _flag("normalize", self.normalize),
            "validate_norm": _flag("validate_norm", self.validate_norm),
        }

    def _define(self) -> Program:
        is_scaled = self.normalize or self.pad_with is not None
        tolerance = None if is_scaled else _NORM_TOLERANCE if self.validate_norm else math.inf
        return Program("AmplitudeEmbedding", Normalise(self.pad_with, tolerance), is_big_endian=True)


@dataclass(frozen=True)
class AngleEmbedding(_Encoding):
    """PennyLane's: qubit k is rotated about an axis by feature k. There may be fewer features than qubits."""

    rotation: str = "X"

    def _checked(self) -> dict[str, Any]:
        return {"rotation": choice("rotation", self.rotation, {"x": "X", "y": "Y", "z": "Z"})}

    def _define(self) -> Program:
        steps = (Rotations(cast(Literal["X", "Y", "Z"], self.rotation)),)
        return Program("AngleEmbedding", Zero(may_be_short=True), steps, is_big_endian=True)


@dataclass(frozen=True)
class BasisEmbedding(_Encoding):
    """PennyLane's: the row is the bits of a basis state, the most significant first.

    Where `num_qubits` is stated and above 1, it may also be one integer, which has those bits.
    """

    def _define(self) -> Program:
        return Program("BasisEmbedding", OneHot(bits=True), is_big_endian=True)


@dataclass(frozen=True)
class IQPEmbedding(_Encoding):
    """PennyLane's: Hadamard gates, RZ by each feature and ZZ by each product of two, `n_repeats` times.

    `pattern` lists the pairs of qubits that interact. By default all do.
    """

    n_repeats: int = 1
    pattern: Iterable[Iterable[int]] | None = None

    def _checked(self) -> dict[str, Any]:
        pattern = None if self.pattern is None else checked_groups("pattern", self.pattern, 2)
        return {
            "n_repeats": integer_in_range("n_repeats", self.n_repeats, 1, _MAX_REPEATS),
            "pattern": pattern,
        }

    def _define(self) -> Program:
        steps = (Hadamards(), iqp_layer("all" if self.pattern is None else self.pattern)) * self.n_repeats
        return Program("IQPEmbedding", steps=steps, is_big_endian=True)


def _checked_map(options: ZFeatureMap | ZZFeatureMap | PauliFeatureMap) -> dict[str, Any]:
    """The arguments that Qiskit's feature maps share."""
    if options.data_map_func is not None and not callable(options.data_map_func):
        raise InvalidInputError(f"data_map_func must be a function or None, not {options.data_map_func!r}")
    alpha, features = _finite("alpha", options.alpha, numbers.Real), options.feature_dimension
    if abs(alpha) > FEATURE_LIMIT:
        raise InvalidInputError(f"alpha must be a number within ±{FEATURE_LIMIT:g}, not {alpha}")
    features = None if features is None else integer_in_range("feature_dimension", features, 1)
    return {
        "reps": integer_in_range("reps", options.reps, 1, _MAX_REPEATS),
        "alpha": alpha,
        "feature_dimension": features,
    }


def _checked_entangling_map(options: ZZFeatureMap | PauliFeatureMap) -> dict[str, Any]:
    """`_each` has the entanglement of each repeat."""
    shared, given = _checked_map(options), options.entanglement
    if callable(given):
        return shared | {"_each": [checked_entanglement(given(repeat)) for repeat in range(shared["reps"])]}
    given = checked_entanglement(given)
    return shared | {"entanglement": given, "_each": [given] * shared["reps"]}


_Map = TypeVar("_Map", bound=type)


def _refuses_positions(kind: _Map) -> _Map:
    """Qiskit's first argument is the number of features. Only a stored object's whole list of arguments,
    which no call that is written for Qiskit can be taken for, is read by position."""
    initialise, stored = vars(kind)["__init__"], vars(kind).get("_STORED", ())

    @functools.wraps(initialise)
    def __init__(self: Any, *arguments: Any, **keywords: Any) -> None:
        is_stored = len(arguments) == len(stored) > 1 and not isinstance(arguments[1], numbers.Number)
        if arguments and (keywords or not is_stored):
            name, count = kind.__name__, f"{arguments[0]!r:.20}"
            raise UnsupportedTypeError(
                f"{name} takes keywords only; write {name}(feature_dimension={count}) for the number of "
                f"features, which is Qiskit's first argument, or {name}(reps={count}) for the repeats"
            )
        initialise(self, **dict(zip(stored, arguments, strict=False)), **keywords)

    setattr(kind, "__init__", __init__)  # noqa: B010
    return kind


@_refuses_positions
@dataclass(frozen=True, kw_only=True)
class ZFeatureMap(_Encoding):
    """Qiskit's: a Hadamard gate and a phase of `alpha` times the feature on each qubit, `reps` times.

    `data_map_func` is given a sequence of one feature, and returns the angle to use in its place.
    `feature_dimension` is checked against the row width.
    """

    _STORED = "reps", "data_map_func"

    reps: int = 2
    data_map_func: Callable[[Any], Any] | None = None
    alpha: float = 2.0
    feature_dimension: int | None = None

    def _checked(self) -> dict[str, Any]:
        return _checked_map(self)

    def _define(self) -> Program:
        steps = (Hadamards(), Phases(self.alpha)) * self.reps
        return Program(
            "ZFeatureMap", steps=steps, features=self.feature_dimension, data_map=self.data_map_func
        )


@_refuses_positions
@dataclass(frozen=True, kw_only=True)
class ZZFeatureMap(_Encoding):
    """Qiskit's: Hadamard gates, then phases on each qubit and on pairs of qubits, `reps` times.

    `entanglement` is "full", "linear", "reverse_linear", "pairwise", "circular", "sca", a list of pairs, a
    dict such as `{1: [(0,), (2,)], 2: [(0, 1)]}` that lists the qubits too, or a function from the number of
    a repeat to any of those. `alpha` multiplies every angle. `data_map_func` is given a sequence of one or
    two features, and returns the angle of that qubit or pair. By default that is x, or (π - x)(π - y).
    `feature_dimension` is checked against the row width.
    """

    _STORED = "reps", "entanglement", "alpha", "data_map_func"

    reps: int = 2
    entanglement: str | Iterable[Iterable[int]] | Mapping[int, Any] | Callable[[int], Any] = "full"
    alpha: float = 2.0
    data_map_func: Callable[[Any], Any] | None = None
    feature_dimension: int | None = None

    def _checked(self) -> dict[str, Any]:
        return _checked_entangling_map(self)

    def _as_literal(self, argument: object) -> object:
        """A function stands for its one answer. Where it has several, no operator is given the object."""
        return self.__dict__["_each"][0] if argument is self.entanglement and callable(argument) else argument

    def _define(self) -> Program:
        each, has_map = self.__dict__["_each"], self.data_map_func is not None
        layers = [
            zz_layer(given, self.alpha, has_map and repeat % 2 == 1) for repeat, given in enumerate(each)
        ]
        steps = tuple(step for layer in layers for step in (Hadamards(), layer))
        return Program(
            "ZZFeatureMap", steps=steps, features=self.feature_dimension, data_map=self.data_map_func
        )


@_refuses_positions
@dataclass(frozen=True, kw_only=True)
class PauliFeatureMap(_Encoding):
    """Qiskit's: Hadamard gates, then a phase for each Pauli string on each group of qubits, `reps` times.

    `paulis` is a list of strings such as "Z" or "XY", by default ["Z", "ZZ"]. The other arguments are those
    of `ZZFeatureMap`. `data_map_func` is called once for each group, with symbols.
    """

    paulis: Iterable[str] | None = None
    reps: int = 2
    entanglement: str | Iterable[Iterable[int]] | Mapping[int, Any] | Callable[[int], Any] = "full"
    alpha: float = 2.0
    data_map_func: Callable[[Any], Any] | None = None
    feature_dimension: int | None = None

    def _checked(self) -> dict[str, Any]:
        if self.paulis is None:
            return _checked_entangling_map(self)
        given = (
            [*self.paulis]
            if isinstance(self.paulis, Iterable) and not isinstance(self.paulis, str)
            else [None]
        )
        if not all(isinstance(each, str) and re.fullmatch("[IXYZ]+", each.upper()) for each in given):
            raise InvalidInputError(
                f'paulis must be a list of strings such as ["Z", "XY"], not {self.paulis!r}'
            )
        return _checked_entangling_map(self) | {"paulis": tuple(str(each).upper() for each in given)}

    def _define(self) -> Program:
        make = functools.partial(
            pauli_map, cast(Any, self.paulis), self.__dict__["_each"], self.alpha, self.data_map_func
        )
        return Program("PauliFeatureMap", features=self.feature_dimension, define=make)
