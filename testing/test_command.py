"""The `qdp` command, in a process of its own."""

import os
import signal
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

import qdp
from testing.samples import rows_for
from testing.writers import scalar_table

ROWS = rows_for("angle", 3, 40)
COMMAND = [sys.executable, "-m", "qdp"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(scalar_table(ROWS), "a.parquet")
    np.save("bad.npy", np.vstack([ROWS, np.zeros(3)]))
    (tmp_path / "out.npy").write_text("earlier")


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)


def assert_untouched(tmp_path):
    assert sorted(os.listdir()) == ["a.parquet", "bad.npy", "out.npy"]
    assert (tmp_path / "out.npy").read_text() == "earlier"


def test_info():
    text = run("info").stdout
    assert qdp.__version__ in text
    assert ("CUDA is unavailable: " in text) != qdp.is_cuda_available()


@pytest.mark.parametrize("command", ["encode", "kernel"])
def test_options(backend, command):
    text, method = (
        "ZZFeatureMap(reps=1, entanglement='linear')",
        qdp.encodings.ZZFeatureMap(reps=1, entanglement="linear"),
    )
    options = [
        "--encoding",
        text,
        "--columns",
        "f2",
        "f0",
        "--qubits",
        "2",
        "--precision",
        "f64",
        "--backend",
        backend,
    ]
    done = run(command, "a.parquet", "-o", "out.npy", *options)
    assert (done.returncode, done.stderr) == (0, "")
    states = qdp.QdpEngine(precision="f64").encode(ROWS[:, [2, 0]], 2, method).to_numpy()
    expected = states if command == "encode" else np.abs(states @ states.conj().T) ** 2
    assert np.allclose(np.load("out.npy"), expected, rtol=0, atol=1e-12)


@pytest.mark.linux
def test_several_batches_with_a_bar_on_a_terminal():
    reader, terminal = os.openpty()
    arguments = ["encode", "a.parquet", "-o", "out.npy", "--qubits", "18"]
    subprocess.run(
        [*COMMAND, *arguments],
        stderr=terminal,
        check=True,
        env=os.environ | {"TQDM_NCOLS": "80", "TQDM_NROWS": "24"},
    )
    assert b"40/40" in os.read(reader, 1 << 16)
    assert np.allclose(np.load("out.npy", "r")[:, :3], ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True))


@pytest.mark.parametrize("command", ["encode", "kernel"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bad.npy"], "row 40"),
        (["absent.npy"], "absent.npy"),
        (["a.parquet", "--encoding", "ZZFeatureMap(reps=0)"], "reps must be"),
        (["a.parquet", "--encoding", "ZZFeatureMap(reps=print(1))"], "cannot read"),
        (["a.parquet", "-o", "absent/out.npy"], "folder that exists"),
        (["a.parquet"], "File too large: "),
    ],
)
@pytest.mark.linux
def test_an_error_is_one_line_and_leaves_the_output(tmp_path, command, arguments, message):
    import resource

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    done = run(command, "-o", "out.npy", *arguments, preexec_fn=small_disk if "large" in message else None)
    [line] = done.stderr.splitlines()
    assert done.returncode != 0
    assert message in line
    assert_untouched(tmp_path)


@pytest.mark.parametrize("sent", [getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP")])
@pytest.mark.linux
def test_an_interrupt_leaves_the_output(tmp_path, sent):
    np.save("bad.npy", np.ones((10_000, 18)))
    slow = ["encode", "bad.npy", "-o", "out.npy", "--backend", "cpu", "--encoding", "ZZFeatureMap(reps=1000)"]
    process = subprocess.Popen(
        [*COMMAND, *slow],
        stderr=subprocess.PIPE,
        text=True,
    )
    while len(os.listdir()) == 3 and process.poll() is None:
        os.sched_yield()
    process.send_signal(sent)
    assert (process.communicate()[1], process.returncode) == ("qdp: interrupted\n", 130)
    assert_untouched(tmp_path)


def test_version():
    assert run("--version").stdout == f"qdp {qdp.__version__}\n"


@pytest.mark.parametrize(
    "arguments",
    [
        "encode bad.npy -o bad.npy",
        "encode *.npy -o ./out.npy",
        "kernel a.parquet bad.npy -o bad.npy",
        "kernel a.parquet -o k.csv",
        "encode a.parquet -o b.PARQUET",
    ],
)
def test_an_output_that_would_destroy_or_mislead(tmp_path, arguments):
    done = run(*arguments.split(), "--encoding", "angle")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert_untouched(tmp_path)
    assert np.array_equal(np.load("bad.npy")[:-1], ROWS)


def test_the_chosen_features_are_listed(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,kind\n3,4,1\n4,,0\n")
    command = ["kernel", "a.csv", "-o", "out.npy", "--null-handling", "fill_zero"]
    assert "a, b, kind;" in run(*command).stderr
    assert "a, b;" in run(*command, "--exclude", "kind").stderr
    assert np.allclose(np.load("out.npy"), [[1, 0.36], [0.36, 1]])
    assert not run(*command, "--columns", "a", "b").stderr


def test_csv_flags_and_a_second_input(tmp_path):
    (tmp_path / "x.txt").write_bytes("größe\n9;0;1\n9;1,5;2\n".encode("cp1252"))
    (tmp_path / "y.txt").write_text("title\n9;1;0\n")
    flags = "--no-header --delimiter ; --decimal , --skip-rows 1 --text-encoding cp1252 --columns 1 2"
    assert not run("kernel", "x.txt", "y.txt", "-o", "out.npy", *flags.split()).stderr
    assert np.allclose(np.load("out.npy"), [[0], [0.36]])


def test_a_positional_argument_of_a_feature_map_is_refused():
    assert "reps=1" in run("encode", "bad.npy", "-o", "out.npy", "--encoding", "ZZFeatureMap(1)").stderr
