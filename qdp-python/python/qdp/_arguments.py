"""Checks of the arguments that several classes share."""

import importlib
import math
import numbers
import operator
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any, TypeVar

from qdp._errors import InvalidInputError, UnsupportedTypeError

T = TypeVar("T")

#: Of a circuit, and of a whole state.
MAX_QUBITS, MAX_STATE_QUBITS = 1024, 40
MAX_SIZE = 2**62

PRECISIONS = {"float32": "float32", "float64": "float64", "f32": "float32", "f64": "float64"}
#: Whether each policy turns nulls into zeros.
NULL_HANDLING = {"reject": False, "fill_zero": True}


def integer_in_range(name: str, value: Any, least: int, most: int = MAX_SIZE) -> int:
    """`value` as an int from `least` to `most`."""
    try:
        number = operator.index(value)
    except TypeError:
        number = least - 1
    if least <= number <= most and value is not True and value is not False:
        return number
    bounds = f"of at least {least}" if most == MAX_SIZE and number < least else f"from {least} to {most}"
    raise InvalidInputError(f"{name} must be a whole number {bounds}, not {value!r}")


def refuse_trainable(name: str, value: object) -> None:
    """For what becomes a constant. PennyLane's own arrays all claim a gradient, and pass."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled():
        raise InvalidInputError(
            f"{name} requires grad, and its gradient would be lost; detach it, or train it as a circuit's "
            "weights with qdp.torch"
        )


def real_number(name: str, value: Any) -> float:
    """A finite number, or any framework's scalar, as a float."""
    if type(value) is not float:
        refuse_trainable(name, value)
        number: Any = value.item() if getattr(value, "ndim", None) == 0 else value
        if not isinstance(number, numbers.Complex) or number.imag:
            raise UnsupportedTypeError(f"{name} must be one real number, not {value!r:.80}")
        try:
            value = float(number.real)
        except OverflowError:
            value = math.inf
    if not math.isfinite(value):
        raise InvalidInputError(f"{name} must be finite, not {value}")
    return float(value)


def qubit_count(value: object, most: int = MAX_QUBITS) -> int | None:
    return None if value is None else integer_in_range("num_qubits", value, 1, most)


def choice(name: str, value: object, options: Mapping[str, T]) -> T:
    """What `options` holds for `value`, in any letter case."""
    if isinstance(value, str) and value.lower() in options:
        return options[value.lower()]
    raise InvalidInputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")


def check_version(what: str, state: Mapping[str, Any], newest: int) -> None:
    """Refuses a pickle that a later release wrote."""
    if state.get("version", 0) > newest:
        raise InvalidInputError(
            f"this {what} was stored in version {state['version']} of its format, and this qdp reads up to "
            f"version {newest}; update qdp"
        )


def optional_module(name: str, extra: str, package: str | None = None) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        message = f"this needs {name}; run `pip install {package or name}`, or install qdp's `{extra}` extra"
        raise ImportError(message, name=name) from error
