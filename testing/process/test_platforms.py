"""Other drivers, builds and operating systems than this machine's."""

import shutil
import subprocess

import pytest

import qdp
from testing.conftest import ROOT

BUILD = qdp._native.cuda_build()
INFO = """
    import qdp._command
    qdp._command.main(["info"])
    try:
        qdp.QdpEngine(backend="cuda")
    except qdp.DeviceError as error:
        print("refused:", error)
"""


def test_a_build_tells_what_it_needs(run_python):
    text = run_python(INFO)
    if BUILD is None:
        assert "build: CPU only" in text
        assert "refused: this qdp was built for the CPU alone" in text
    else:
        assert f"needs driver {({12: 525, 13: 580})[BUILD[0][0]]} or later" in text


@pytest.mark.linux
@pytest.mark.skipif(BUILD is None, reason="this build is for the CPU alone")
@pytest.mark.parametrize(
    ("version", "capability"), [(11080, 90), (12000, 90), (13000, 90), (13000, 70), (13000, 61)]
)
def test_a_driver_and_a_gpu_are_taken_if_the_build_serves_them(
    run_python, build_library, tmp_path, version, capability
):
    source = f"""
        int cuInit(unsigned flags) {{ return 0; }}
        int cuDriverGetVersion(int* out) {{ *out = {version}; return 0; }}
        int cuDeviceGetCount(int* out) {{ *out = 1; return 0; }}
        int cuDeviceGetAttribute(int* out, int which, int device) {{
            *out = which == 75 ? {capability} / 10 : {capability} % 10;
            return 0;
        }}
    """
    build_library("libcuda.so.1", source)
    text = run_python(
        "import qdp; print(qdp.is_cuda_available(), qdp._backend.cuda_fault())", LD_LIBRARY_PATH=str(tmp_path)
    )
    (major, _), driver, architectures = BUILD
    if version < 1000 * major:
        assert f"install driver {driver} or newer" in text
    elif capability < architectures[0]:
        assert f"has compute capability {capability / 10}" in text
    else:
        assert text == "True None"


@pytest.mark.linux
@pytest.mark.skipif(BUILD is None, reason="this build is for the CPU alone")
def test_fork_while_another_thread_starts_the_driver(run_python, build_library, tmp_path):
    source = """
        #include <unistd.h>
        int cuDriverGetVersion(int* out) { *out = 13000; return 0; }
        int cuInit(unsigned flags) { if (write(99, "!", 1)) for (;;) pause(); return 0; }
    """
    build_library("libcuda.so.1", source)
    program = """
        import os, signal, threading, qdp
        started, end = os.pipe()
        os.dup2(end, 99)
        threading.Thread(target=qdp.is_cuda_available, daemon=True).start()
        os.read(started, 1)
        if not os.fork():
            signal.alarm(30)
            try:
                qdp.QdpEngine(backend="cuda")
            except qdp.DeviceError as error:
                print("spawn" in str(error), qdp.QdpEngine(backend="cpu").encode([3, 4]).shape, flush=True)
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(program, LD_LIBRARY_PATH=str(tmp_path)) == "True (1, 2)\n0"


@pytest.mark.gpu
@pytest.mark.parametrize(("limit", "waits"), [("12000", True), ("13000", False)])
def test_memory_is_reused_safely_with_and_without_a_fence_of_the_driver(run_python, limit, waits):
    program = """
        import torch, qdp
        engine, side = qdp.QdpEngine(backend="cuda"), torch.cuda.Stream()
        rows = torch.rand(64, 1 << 16, device="cuda")
        states, other = engine.encode(rows).to_torch(), rows + 1
        expected, copy = states.clone(), torch.empty_like(states)
        torch.cuda._sleep(1), torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(2 * 10**9)
            copy.copy_(states)
        address = states.data_ptr()
        del states
        again = engine.encode(other, validate=False).to_torch()
        print(side.query())
        torch.cuda.synchronize()
        assert again.data_ptr() == address and torch.equal(copy, expected)
    """
    assert run_python(program, QDP_MAX_DRIVER_API=limit) == str(waits)


def test_without_the_names_that_only_unix_has(run_python):
    program = """
        import os, signal, sys
        # These look at the real system when they are imported.
        import numpy as np, pyarrow.compute, sklearn.base, torch, tqdm.auto
        for name in (
            "fork register_at_fork sched_getaffinity sched_setaffinity sysconf posix_fallocate posix_fadvise "
            "pread preadv pwrite mkfifo getuid geteuid uname killpg statvfs fdatasync O_NONBLOCK O_CLOEXEC"
        ).split():
            vars(os).pop(name, None)
        on_windows = "SIGABRT SIGFPE SIGILL SIGINT SIGSEGV SIGTERM SIG_DFL SIG_IGN".split()
        for name in [*vars(signal)]:
            if name.startswith(("SIG", "pthread_", "alarm", "setitimer")) and name not in on_windows:
                delattr(signal, name)
        sys.modules["fcntl"] = sys.modules["resource"] = None

        import qdp, qdp._command, qdp.sklearn, qdp.torch
        rows = np.random.default_rng(0).random((600, 4))
        np.savetxt("a.csv", rows)
        for command in ("encode", "kernel"):
            assert qdp._command.main([command, "a.csv", "-o", f"{command}.npy", "--backend", "cpu"]) == 0
        gram = qdp.fidelity_kernel(rows, engine=qdp.QdpEngine(backend="pytorch"))
        assert np.allclose(np.load("kernel.npy"), gram, atol=1e-5)
        assert np.allclose(np.load("encode.npy"), qdp.torch.encode(torch.tensor(rows), 2, "amplitude"))
        print(sum(map(len, qdp.QuantumDataLoader().source("a.csv").shuffle())), qdp._os.physical_bytes() > 0)
    """
    assert run_python(program) == "600 True"


@pytest.mark.linux
@pytest.mark.skipif(BUILD is None, reason="this build is for the CPU alone")
@pytest.mark.parametrize("code", [47, 917, 123456])
def test_a_code_that_a_later_driver_gives(run_python, build_library, tmp_path, code):
    source = f"""
        int cuDriverGetVersion(int* out) {{ *out = 13050; return 0; }}
        int cuInit(unsigned flags) {{ return {code}; }}
    """
    build_library("libcuda.so.1", source)
    program = "import qdp; print(qdp.QdpEngine().backend, qdp._backend.cuda_fault())"
    assert run_python(program, LD_LIBRARY_PATH=str(tmp_path)).startswith(
        f"cpu cuInit failed with error {code}"
    )


@pytest.mark.linux
@pytest.mark.skipif((ROOT / "wheels").exists(), reason="a bundle builds nothing")
@pytest.mark.parametrize("name", ["micromamba", "mamba", "conda"])
def test_make_finds_any_conda(tmp_path, name):
    for tool in ("make", "uname", "tr", "echo"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    (tmp_path / name).touch(0o755)
    command = ["make", "-sC", ROOT, "--eval", "found: ; @echo $(CONDA)", "found"]
    done = subprocess.run(command, capture_output=True, text=True, env={"PATH": str(tmp_path)})
    assert done.stdout.strip() == str(tmp_path / name), done.stderr
