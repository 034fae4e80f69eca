"""The conditions of Qiskit's `if_test`."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

from qiskit.circuit import ClassicalRegister, Clbit
from qiskit.circuit.classical import expr

from qdp._errors import InvalidInputError

_BINARY = {
    **dict.fromkeys(["BIT_AND", "LOGIC_AND"], operator.and_),
    **dict.fromkeys(["BIT_OR", "LOGIC_OR"], operator.or_),
    **{"BIT_XOR": operator.xor, "EQUAL": operator.eq, "NOT_EQUAL": operator.ne, "LESS": operator.lt},
    **{"LESS_EQUAL": operator.le, "GREATER": operator.gt, "GREATER_EQUAL": operator.ge},
    **{"SHIFT_LEFT": operator.lshift, "SHIFT_RIGHT": operator.rshift},
}


def _bits(holder: Any) -> list[Any]:
    if not isinstance(holder, Clbit | ClassicalRegister):
        raise InvalidInputError(f"a condition can read bits and registers, but not the variable {holder!r}")
    return [holder] if isinstance(holder, Clbit) else [*holder]


def bits_of(condition: Any) -> list[Any]:
    holders = (
        [condition[0]] if isinstance(condition, tuple) else [each.var for each in expr.iter_vars(condition)]
    )
    return [bit for holder in holders for bit in _bits(holder)]


def value_of(condition: Any, bits: Mapping[Any, int]) -> int:
    """Given the value of each of its bits."""
    match condition:
        case holder, wanted:
            return value_of(expr.lift(holder), bits) == int(wanted)
        case expr.Var():
            return sum(bits[bit] << place for place, bit in enumerate(_bits(condition.var)))
        case expr.Value():
            return int(condition.value)
        case expr.Index():
            return value_of(condition.target, bits) >> value_of(condition.index, bits) & 1
        case expr.Cast():
            value = value_of(condition.operand, bits)
            value = value if hasattr(condition.type, "width") else bool(value)
        case expr.Unary() if condition.op.name in ("BIT_NOT", "LOGIC_NOT"):
            value = ~int(value_of(condition.operand, bits))
        case expr.Binary() if condition.op.name in _BINARY:
            value = _BINARY[condition.op.name](
                value_of(condition.left, bits), value_of(condition.right, bits)
            )
        case _:
            raise InvalidInputError(
                f"a condition can compare and combine bits, but not as in {condition!r:.80}"
            )
    return value & (1 << getattr(condition.type, "width", 1)) - 1
