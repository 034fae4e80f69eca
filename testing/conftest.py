import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import hypothesis
import pytest
import torch

import qdp

ROOT = Path(__file__).parents[1]

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# A background job starts with Ctrl-C and hang-ups ignored, which the tests' processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.platform == "linux":
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
torch.set_num_threads(1)
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="fail, and do not skip, where there is no GPU"
    )


def pytest_configure(config):
    if config.getoption("--require-gpu") and not (qdp.is_cuda_available() and torch.cuda.is_available()):
        raise pytest.UsageError("there is no GPU that both qdp and PyTorch can use")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "run_python" in item.fixturenames:
            item.add_marker("own_process")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not qdp.is_cuda_available():
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("torch_cache") and "PYTORCH_NO_CUDA_MEMORY_CACHING" in os.environ:
        pytest.skip("without its cache, PyTorch has no graphs, memory counts or OutOfMemoryError")
    if item.get_closest_marker("linux") and sys.platform != "linux":
        pytest.skip("needs Linux")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture(scope="session", params=["float32", "float64"])
def precision(request):
    return request.param


@pytest.fixture
def _whole_states(monkeypatch):
    """For the tests of large states, whose short circuits would else run as light cones."""
    monkeypatch.setenv("QDP_METHOD", "state")


@pytest.fixture
def engine(backend):
    return qdp.QdpEngine(backend=backend, threads=3)


@pytest.fixture
def any_engine(backend, precision):
    return qdp.QdpEngine(backend=backend, precision=precision, threads=3)


@pytest.fixture
def cpu():
    return qdp.QdpEngine(backend="cpu", precision="float64", threads=3)


@pytest.fixture
def place(backend):
    """Puts NumPy rows on the engine's device."""
    return lambda rows: torch.tensor(rows, device=backend)


@pytest.fixture
def public_data():
    folder = Path(os.environ.get("QDP_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public test data is absent; set QDP_TEST_DATA to its folder")
    return folder


@pytest.fixture
def build_library(tmp_path):
    """Compiles C into a shared library in `tmp_path`."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")

    def build(name, source):
        command = ["cc", "-xc", "-shared", "-fPIC", "-o", tmp_path / name, "-"]
        subprocess.run(command, input=source, text=True, check=True)

    return build


@pytest.fixture
def run_python(tmp_path):
    """Runs a program in a process of its own, and returns what it printed."""

    def run(source, **environment):
        script = tmp_path / "program.py"
        script.write_text(textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, script],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=os.environ | environment,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
