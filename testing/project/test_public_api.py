"""The public names and signatures, and what is said of a missing extra."""

import enum
import importlib
import inspect
import re
import tomllib
from pathlib import Path

import pytest

from testing.conftest import ROOT

PINNED = Path(__file__).parents[1] / "public_api.txt"
MODULES = {
    "qdp": None,
    "qdp.encodings": None,
    "qdp.readouts": None,
    "qdp.jax": "jax",
    "qdp.pennylane": "pennylane",
    "qdp.qiskit": "qiskit_machine_learning",
    "qdp.torch": None,
    "qdp.torch_ref": None,
    "qdp.sklearn": None,
    "qdp.ray": "ray",
}


def described(name, value):
    """A line for the value, and for each public member that qdp itself gives it."""
    if isinstance(value, type) and not issubclass(value, enum.Enum):
        bases = [
            base
            for base in value.__mro__[1:-1]
            if not re.match("_|.*Mixin", base.__name__) and not base.__module__.startswith("qdp._")
        ]
        yield f"{name} is a class of {[base.__name__ for base in bases]}"
        own = {key for base in value.__mro__ if base.__module__.startswith("qdp") for key in vars(base)}
        special = {"__init__", "__iter__", "__len__", "__array__", "__dlpack__", "__dlpack_device__"}
        for key in sorted(
            key for key in own if key in special or not key.startswith(("_", "set_")) or key == "set_epoch"
        ):
            yield from described(f"{name}.{key}", getattr(value, key))
    elif inspect.isfunction(value):
        bare = [each.replace(annotation=each.empty) for each in inspect.signature(value).parameters.values()]
        yield f"{name}{inspect.Signature(bare)}"
    else:
        yield f"{name} = {[member.name for member in value]}" if isinstance(value, type) else name


def public_api(module):
    loaded = importlib.import_module(module)
    return [line for name in loaded.__all__ for line in described(f"{module}:{name}", getattr(loaded, name))]


@pytest.mark.parametrize("module", MODULES)
def test_the_public_interface_is_as_pinned(module):
    """New names and keyword-only options may be added to the file. Nothing else there may change."""
    if MODULES[module]:
        pytest.importorskip(MODULES[module])
    assert public_api(module) == [
        line for line in PINNED.read_text().splitlines() if line.startswith(f"{module}:")
    ]


@pytest.mark.parametrize(
    ("missing", "extra", "code"),
    [
        ("torch", "torch", "engine.encode([1, 0]).to_torch()"),
        ("torch", "torch", "import qdp.torch"),
        ("torch", "torch", "qdp.torch_ref"),
        ("torch", "torch", "qdp.QdpEngine(backend='pytorch')"),
        ("torch", "torch", "engine.encode('a.pt')"),
        ("sklearn", "sklearn", "import qdp.sklearn"),
        ("ray", "ray", "import qdp.ray"),
        ("jax", "jax", "import qdp.jax"),
        ("qiskit", "qiskit", "qdp.Circuit(1).to_qiskit()"),
        ("pennylane", "pennylane", "qdp.Circuit.from_pennylane(print, 1, 1)"),
        ("pennylane", "pennylane", "import qdp.pennylane"),
        ("qiskit_machine_learning", "qiskit", "import qdp.qiskit"),
        ("pyarrow", "csv", "engine.encode('a.csv')"),
        ("h5py", "hdf5", "engine.encode('a.h5')"),
        ("scipy", "matlab", "engine.encode('a.mat')"),
        ("PIL", "images", "engine.encode('a.png')"),
    ],
)
def test_a_missing_dependency_is_named_with_its_install_command(run_python, tmp_path, missing, extra, code):
    for name in ("a.pt", "a.csv", "a.h5", "a.mat", "a.png"):
        (tmp_path / name).write_text("1,2\n")
    program = f"""
        import sys
        sys.modules["{missing}"] = None
        import qdp
        engine = qdp.QdpEngine(backend="cpu")
        try:
            {code}
        except ImportError as error:
            print(error)
    """
    message = run_python(program)
    assert extra in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert all(part in message for part in (missing, "`pip install ", f"`{extra}` extra"))


def test_mahouts_names(run_python):
    program = """
        import qdp
        qdp.force_backend("pytorch")
        from qdp import BACKEND, QdpTensor
        print(BACKEND, QdpTensor is qdp.QuantumTensor, qdp.__version__)
    """
    assert run_python(program) == "pytorch True 0.3.0"
