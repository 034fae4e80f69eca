"""Qiskit's parameter expressions as our symbols."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import qiskit

from qdp._arguments import optional_module
from qdp._errors import UnsupportedTypeError

#: Before this version, `sympify` swaps operands and has other faults.
_OLDEST_QISKIT = (2, 6, 3)
_NAME = r"[^\W\d]\w*(?:\[\d+\])?"
_FACTOR = rf"(?:{_NAME}|\d+(?:\.\d+)?)"
_is_name = re.compile(_NAME).fullmatch
_is_polynomial = re.compile(rf"{_FACTOR}(?:(?:\*| \+ | - ){_FACTOR})*").fullmatch
#: By SymPy's names.
_FUNCTIONS = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "exp", "log", "tanh", "conjugate")},
    **{"asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "Abs": abs, "Pow": operator.pow},
    "Add": lambda *terms: functools.reduce(operator.add, terms),
    "Mul": lambda *factors: functools.reduce(operator.mul, factors),
}


def _from_polynomial(text: str, symbols: Mapping[str, Any]) -> Any:
    total: Any = 0
    for sign, term in re.findall(r"([-+]) (\S+)", f"+ {text}"):
        product = _FUNCTIONS["Mul"](
            *(symbols[each] if each in symbols else float(each) for each in term.split("*"))
        )
        total = total + product if sign == "+" else total - product
    return total


def _from_tree(root: Any, symbols: Mapping[str, Any]) -> Any:
    """A sum's tree is as deep as it is long, so there is no recursion."""
    nodes, values = [root], dict[int, Any]()
    for node in nodes:
        nodes += node.args
    for node in reversed(nodes):
        if node.is_Symbol:
            value = symbols[node.name]
        elif not node.args:
            value = float(node) if node.is_real else complex(node)
        elif (name := type(node).__name__) in _FUNCTIONS:
            value = _FUNCTIONS[name](*(values[id(each)] for each in node.args))
        else:
            raise UnsupportedTypeError(f"an angle has the function {name}, which a circuit cannot evaluate")
        values[id(node)] = value
    return values[id(root)]


def as_angle(value: Any, symbols: Mapping[str, Any]) -> Any:
    """`symbols` has ours for the name of each parameter."""
    if isinstance(value, qiskit.circuit.Parameter):
        return symbols[value.name]
    if not isinstance(value, qiskit.circuit.ParameterExpression):
        return value
    names = {parameter.name for parameter in value.parameters}
    if not names:
        return value.numeric()
    # The time of `sympify` grows with the square of a sum's length. Any other text may be ambiguous: Qiskit
    # writes both a / (-b * c) and a / -b * c in the second way.
    text = str(value)
    if _is_polynomial(text) and all(map(_is_name, names)) and names.issuperset(re.findall(_NAME, text)):
        return _from_polynomial(text, symbols)
    if tuple(map(int, re.findall(r"\d+", qiskit.__version__)[:3])) < _OLDEST_QISKIT:
        raise UnsupportedTypeError(
            f"Qiskit {qiskit.__version__} may hand the angle {text:.60} over wrongly; update it to "
            f"{'.'.join(map(str, _OLDEST_QISKIT))} or later"
        )
    with optional_module("sympy", "qiskit").evaluate(False):  # It would rewrite abs(exp(t)), and take long.
        tree = value.sympify()
    return _from_tree(tree, symbols)
