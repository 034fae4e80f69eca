"""Writes `docs/reference.md`, or the file that is named, from the signatures and docstrings of the public
modules."""

import enum
import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
MODULES = [
    "",
    ".encodings",
    ".readouts",
    ".torch",
    ".jax",
    ".sklearn",
    ".pennylane",
    ".qiskit",
    ".ray",
    ".torch_ref",
]


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] == "qdp"


def _call(name: str, value: Any) -> str:
    if not callable(value) or (isinstance(value, type) and issubclass(value, enum.Enum | BaseException)):
        return f"`{name}`"
    parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
    return f"`{name}{inspect.Signature([each.replace(annotation=each.empty) for each in parameters])}`"


def _text(value: Any) -> str:
    """Its docstring, with the section `Args` as a list."""
    written = inspect.cleandoc(value.__doc__ or "")
    if written.startswith(f"{getattr(value, '__name__', '')}("):  # Python made it up from the signature.
        return ""
    text, _, arguments = written.partition("Args:\n")
    return (text + re.sub(r"(?m)^    (\w+):", r"- `\1`:", arguments).replace("\n        ", "\n  ")).strip()


def _members(kind: type) -> Iterator[str]:
    found = {
        name: value for base in reversed(kind.__mro__) if _is_ours(base) for name, value in vars(base).items()
    }
    for name in found:
        value = getattr(kind, name)
        if not name.startswith("_") and (
            isinstance(value, property) or (inspect.isroutine(value) and _is_ours(value))
        ):
            first, _, rest = f"{_call(name, value)}: {_text(value)}".removesuffix(": ").partition("\n")
            yield "\n".join([f"- {first}", *(f"  {line}".rstrip() for line in rest.splitlines())])


def page() -> str:
    parts = ["# Reference", "`make reference` writes this page from the docstrings."]
    for module in (importlib.import_module(f"qdp{suffix}") for suffix in MODULES):
        parts += [f"## {module.__name__}", _text(module)]
        for name in module.__all__:
            if getattr(value := getattr(module, name), "__name__", None) == name and not inspect.ismodule(
                value
            ):
                members = "\n".join(_members(value)) if isinstance(value, type) else ""
                parts += [
                    f"### {name}",
                    _call(name, value),
                    _text(value),
                    members and f"It has:\n\n{members}",
                ]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1] if sys.argv[1:] else PAGE).write_text(page(), "utf-8")
