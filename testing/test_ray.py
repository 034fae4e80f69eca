"""Ray and torchrun, each in a network namespace of its own where the system grants one."""

import importlib.util
import os
import socket
import subprocess

import pytest

from testing.cluster import isolated
from testing.conftest import ROOT

pytestmark = pytest.mark.own_process


def output_of(*arguments, **environment):
    done = subprocess.run(
        isolated(*arguments), capture_output=True, text=True, cwd=ROOT, env=os.environ | environment
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray")
def test_on_a_cluster_of_two_nodes(backend):
    printed = output_of(
        "-m",
        "pytest",
        "-q",
        # If Ray aborts the process, the reason would be lost with the captured file descriptors.
        "--capture=sys",
        "-p",
        "no:cacheprovider",
        "testing/on_a_cluster.py",
        "-m",
        "gpu" if backend == "cuda" else "not gpu",
    )
    assert "passed" in printed
    assert "skipped" not in printed


@pytest.mark.parametrize("example", ["two_ranks", "two_ranks_circuit"])
def test_training_on_two_ranks(example):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        port,
    ]
    printed = output_of(*launch, f"examples/{example}.py", GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")
    assert float(printed.split("test accuracy ")[1]) > 0.9
