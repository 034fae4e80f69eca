"""The angles that Python works out for a program, with a user's `data_map_func` or not, for many rows at
once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from qdp._circuit.program import Program
from qdp._circuit.steps import Pairs
from qdp._errors import InvalidInputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

Function: TypeAlias = Callable[[Any], Any]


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


def _pair_angles(pairs: Pairs, function: Function | None, features: NDArray[Any]) -> NDArray[Any]:
    """Of every pair of qubits, in the order (0,1), (0,2), …, (1,2), …."""
    rows, width = features.shape
    angles, each = (
        np.zeros((width * (width - 1) // 2, rows)),
        np.array(pairs.listed(width), int).reshape(-1, 2),
    )
    if len(each):
        given, low, high = features[:, each].reshape(-1, 2), each.min(axis=1), each.max(axis=1)
        with np.errstate(all="ignore"):
            values = np.prod(pairs.shift - given, axis=1) if function is None else _evaluate(function, given)
        np.add.at(angles, low * (2 * width - low - 1) // 2 + high - low - 1, values.reshape(rows, -1).T)
    return angles.T


def host_angles(program: Program, features: NDArray[Any]) -> NDArray[Any]:
    """For each of the program's layers, the angles of the qubits and then of any pairs, before they are
    scaled."""
    function, parts = program.data_map, []
    singles = (
        features if function is None else _evaluate(function, features.reshape(-1, 1)).reshape(features.shape)
    )
    for layer in program.layers:
        counts = np.array(layer.counts(features.shape[1]), float)
        parts.append(np.where(counts > 0, singles, 0) * counts)
        if layer.pairs is not None:
            parts.append(_pair_angles(layer.pairs, function, features))
    return np.concatenate(parts, axis=1)
