"""An expression as the text that a user would write, such as `0.5*x[0] + w[3]`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

#: Each with how tightly it binds.
_OPERATORS = {
    "add": (" + ", 1),
    "subtract": (" - ", 1),
    "multiply": ("*", 2),
    "divide": ("/", 2),
    "power": ("**", 4),
}
_NEGATION, _ATOM = 3, 5
#: Where parts are shared, the text can be exponentially longer than the expression.
_MOST_PIECES = 4096


def _parts(entries: Sequence[tuple[str, Any, int]], place: int) -> tuple[list[Any], int]:
    """Texts and operands, and how tightly the whole binds. An operand has how tightly it must."""
    name, left, right = entries[place]
    if name == "constant":
        return [repr(left).removesuffix(".0")], _NEGATION if left < 0 else _ATOM
    if name in ("feature", "weight"):
        return [f"{'x' if name == 'feature' else 'w'}[{left}]"], _ATOM
    if name not in _OPERATORS:
        return [f"{name}(", (left, 0), ")"], _ATOM
    if name == "multiply" and entries[right][:2] == ("constant", -1):
        return ["-", (left, _NEGATION + 1)], _NEGATION
    sign, own = _OPERATORS[name]
    return [(left, own + (name == "power")), sign, (right, own + (name != "power"))], own


def formula(entries: Sequence[tuple[str, Any, int]], place: int) -> str:
    """A sum may be as deep as it is long, so there is no recursion."""
    pieces: list[str] = []
    waiting: list[Any] = [(place, 0)]
    while waiting and len(pieces) < _MOST_PIECES:
        if isinstance(item := waiting.pop(), str):
            pieces.append(item)
        else:
            parts, binding = _parts(entries, item[0])
            waiting += reversed(["(", *parts, ")"] if binding < item[1] else parts)
    return "".join(pieces) + "…" * bool(waiting)
