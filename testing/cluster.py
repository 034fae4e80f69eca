"""A Ray cluster on this machine that contacts nothing else."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

#: Brings up the loopback interface of a new network namespace, and runs its arguments.
_WITH_LOOPBACK = """
import fcntl, os, socket, struct, sys
SET_FLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sh22x", b"lo", UP))
os.execv(sys.argv[1], sys.argv[1:])
"""


def isolated(*arguments: str) -> list[str]:
    """The command that runs Python with nothing but loopback, where the system allows that."""
    for options in ("-n", "-rn") if shutil.which("unshare") else ():
        prefix = ["unshare", options, sys.executable, "-c", _WITH_LOOPBACK, sys.executable]
        if subprocess.run([*prefix, "-c", ""], capture_output=True).returncode == 0:
            return [*prefix, *arguments]
    return [sys.executable, *arguments]


@contextlib.contextmanager
def local_cluster(nodes: int, gpus: int = 0) -> Iterator[None]:
    """Nodes of one core each. It changes the environment, so give it a process of its own."""
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Without this file, a head node asks the cloud's metadata address where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(
            HOME=home,
            RAY_TMPDIR=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_DATA_DISABLE_PROGRESS_BARS="1",
        )
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for node in range(nodes):
                head = {"include_dashboard": False, "num_gpus": gpus} if node == 0 else {"num_gpus": 0}
                cluster.add_node(
                    num_cpus=1, node_ip_address="127.0.0.1", object_store_memory=200 << 20, **head
                )
            ray.init(address=cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
            yield
        finally:
            ray.shutdown()
            cluster.shutdown()
