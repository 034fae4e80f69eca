"""Evaluates a user's `data_map_func` for many rows at once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from qdp._errors import InvalidInputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

Function: TypeAlias = Callable[[Any], Any]
#: What the core calls: the bytes of row-major features and their width in, the bytes of the angles out.
Angles: TypeAlias = Callable[[bytes, int], bytes]


class _Feature(NDArrayOperatorsMixin):
    """One feature of many rows that passes for a single number, as Qiskit's parameters do.

    It allows element-wise operations and nothing else, so a function that accepts it cannot mix rows up.
    """

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = values

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # `x *= y` asks for its result in x, which other expressions may share.
        options.pop("out", None)
        if method != "__call__" or options or ufunc.signature or ufunc.nout != 1:
            return NotImplemented
        if any(isinstance(item, list | tuple) or getattr(item, "ndim", 0) for item in inputs):
            return NotImplemented
        return _Feature(ufunc(*(item.values if isinstance(item, _Feature) else item for item in inputs)))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """NumPy takes the sine of an object by calling its method `sin`."""
        if not isinstance(ufunc := getattr(np, name, None), np.ufunc):
            raise AttributeError(name)
        return functools.partial(ufunc, self)

    def __bool__(self) -> bool:
        raise TypeError("rows may differ in this condition")


def _evaluate(function: Function, features: NDArray[Any]) -> NDArray[Any]:
    """The function's value for each row of `features`."""
    arguments = np.empty(features.shape[1], object)
    arguments[:] = [_Feature(column) for column in features.T]
    with np.errstate(all="ignore"):  # The core reports the row of an angle that is not finite.
        try:
            result = function(arguments)
        except Exception:  # It branches, or calls `math`. A true fault will show again row by row.
            result = None
        values = (
            result.values if isinstance(result, _Feature) else np.array([*map(function, features.copy())])
        )
    if values.shape != features.shape[:1] or values.dtype.kind not in "biuf":
        raise InvalidInputError(f"data_map_func must return one real number, not {values[0]!r:.60}")
    return values


def _singles(function: Function, features: NDArray[Any]) -> NDArray[Any]:
    return _evaluate(function, features.reshape(-1, 1)).reshape(features.shape).astype(float)


def listed(pairs: str | Sequence[tuple[int, int]], qubits: int, option: str) -> Sequence[tuple[int, int]]:
    """The pairs, each in the order in which Qiskit gives its features to the map."""
    if isinstance(pairs, str):
        closing = [(qubits - 1, 0)] if pairs == "ring" and qubits > 2 else []
        every = itertools.combinations(range(qubits), 2)
        return [*(every if pairs == "all" else itertools.pairwise(range(qubits))), *closing]
    for pair in pairs:
        if max(pair) >= qubits:
            raise InvalidInputError(f"{option} has the pair {pair}, but the qubits are 0 to {qubits - 1}")
    return pairs


def for_qubits(function: Function) -> Angles:
    return lambda raw, width: _singles(function, np.frombuffer(raw).reshape(-1, width)).tobytes()


def for_qubits_and_pairs(function: Function, pairs: str | Sequence[tuple[int, int]], sets: int) -> Angles:
    """Each set is the angles of the qubits and of all pairs. The second has every pair reversed."""

    def angles(raw: bytes, width: int) -> bytes:
        features = np.frombuffer(raw).reshape(-1, width)
        each = np.array(listed(pairs, width, "entanglement"), int).reshape(-1, 2)
        low, high = each.min(axis=1), each.max(axis=1)
        places = width + low * (2 * width - low - 1) // 2 + high - low - 1
        result = np.zeros((sets, len(features), width * (width + 1) // 2))
        result[:, :, :width] = _singles(function, features)
        for terms, ordered in zip(result, (each, each[:, ::-1]) if len(each) else (), strict=False):
            values = _evaluate(function, features[:, ordered].reshape(-1, 2))
            np.add.at(terms.T, places, values.reshape(len(features), -1).T)
        return result.swapaxes(0, 1).tobytes()

    return angles
