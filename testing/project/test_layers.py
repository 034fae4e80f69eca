"""The core's folders import only from those below them, and the Python package has no cycle."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import qdp
from testing.conftest import ROOT

CORE = ROOT / "qdp-core" / "src"
BELOW = {
    "base": set(),
    "driver": {"base"},
    "memory": {"base", "driver"},
    "circuit": {"base"},
    "program": {"base", "circuit"},
    "passes": {"base", "circuit", "program"},
    "io": {"base", "driver", "memory"},
    "backend": {"base", "driver", "memory", "circuit", "program"},
    "engine": {"base", "driver", "memory", "circuit", "program", "io", "backend"},
    "xla": {"base", "driver", "memory", "circuit", "program", "io", "backend", "engine"},
}
needs_source = pytest.mark.skipif(not CORE.is_dir(), reason="a bundle has no Rust source")


@needs_source
def test_every_part_of_the_core_is_in_a_layer():
    assert {path.name for path in CORE.iterdir()} == {*BELOW, "lib.rs"}


@needs_source
@pytest.mark.parametrize("layer", BELOW)
def test_a_layer_imports_only_from_below(layer):
    for path in (CORE / layer).rglob("*.rs"):
        code = re.sub("//.*", "", path.read_text())
        assert {*re.findall(r"\bcrate::(\w*)", code)} <= {layer, *BELOW[layer]}, path
        depth = len(path.relative_to(CORE).parts) - (path.name == "mod.rs")
        assert "super::" * depth not in code, path


def imported_by(path, modules):
    """Those inside functions and for type checkers count too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in names)


def test_the_python_package_has_no_cycle():
    folder = Path(qdp.__file__).parent
    modules = {
        ".".join(path.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in [*folder.rglob("*.py"), folder / "_native.pyi"]
    }
    graph = {name: {*imported_by(path, modules)} & modules.keys() for name, path in modules.items()}
    assert len([*graphlib.TopologicalSorter(graph).static_order()]) == len(modules) > 20
