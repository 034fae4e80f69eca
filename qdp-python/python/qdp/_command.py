"""The `qdp` command."""

import argparse
import ast
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import numpy as np

import qdp
from qdp import _backend, _methods, encodings
from qdp._arguments import PRECISIONS
from qdp._extension import FAILURE, native
from qdp._inputs import sources
from qdp._kernel.matrix import default_engine, gram
from qdp._progress import progress_bar
from qdp.encodings import EncodingMethod


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"qdp: {message} (see {self.prog} --help)\n")


def _encoding(text: str) -> EncodingMethod:
    """A name, or an object written as in Python. Its arguments are literals, and nothing is run."""
    name, bracket, rest = text.strip().partition("(")
    kinds = {kind.lower(): getattr(encodings, kind) for kind in encodings.__all__}
    try:
        if name.lower() not in kinds:
            return _methods.checked(text)
        call: Any = ast.parse(f"kind{bracket}{rest}" if bracket else "kind()", mode="eval").body
        options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        method: EncodingMethod = kinds[name.lower()](*map(ast.literal_eval, call.args), **options)
    except (qdp.QdpError, TypeError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    except (AttributeError, SyntaxError, ValueError):
        example = "ZZFeatureMap(reps=1, entanglement='linear')"
        raise argparse.ArgumentTypeError(f'cannot read {text!r}; write it like "{example}"') from None
    return method


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is complete."""
    path = path.resolve()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise qdp.InvalidInputError(f"cannot write {path}; name a file in a folder that exists")
    partial = path.with_name(f".qdp-{uuid.uuid4().hex}")
    try:
        with partial.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)


def _write_header(file: BinaryIO, shape: tuple[int, int], dtype: Any) -> None:
    """NumPy leaves room in the header for the row count to grow, so it can be written again."""
    file.seek(0)
    np.lib.format.write_array_header_1_0(
        file, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    )


def _source(options: argparse.Namespace) -> sources.Source:
    return sources.opened(options.input, options.columns, False, None)


def _encode(options: argparse.Namespace) -> None:
    engine, shown, rows = qdp.QdpEngine(0, options.precision, options.backend), sys.stderr.isatty(), 0
    batches = engine.stream(options.input, options.qubits, options.encoding, columns=options.columns)
    total = len(_source(options)) if shown else None
    with _replacing(options.output) as file, progress_bar(shown, total, "row") as advance:
        for batch in batches:
            rows += len(batch)
            _write_header(file, (rows, batch.shape[1]), batch.dtype)
            file.seek(0, os.SEEK_END)
            file.write(batch.to_numpy().data)
            advance(len(batch))


def _kernel(options: argparse.Namespace) -> None:
    named = options.backend != "auto"
    engine = (
        qdp.QdpEngine(0, options.precision, options.backend) if named else default_engine(options.precision)
    )
    source = _source(options)
    with _replacing(options.output) as file:

        def allocate(shape: tuple[int, int], dtype: str) -> Any:
            _write_header(file, shape, dtype)
            file.flush()
            # A mapped file that meets a full disk would kill the process, so the space is taken first.
            os.posix_fallocate(file.fileno(), file.tell(), shape[0] * shape[1] * np.dtype(dtype).itemsize)
            return np.memmap(file, dtype, "r+", file.tell(), shape)

        gram(source, None, options.encoding, options.qubits, engine, sys.stderr.isatty(), allocate).flush()


def _info(_: argparse.Namespace) -> None:
    from importlib.util import find_spec

    works = {
        "cuda": qdp.is_cuda_available(),
        "cpu": FAILURE is None,
        "pytorch": find_spec("torch") is not None,
    }
    print(f"qdp {qdp.__version__}")
    print(f"back ends: {', '.join(name for name in works if works[name])} (auto takes {qdp.get_backend()})")
    if works["cpu"]:
        print(f"CPU vectors: {native.vector_bits()} bits")
    if not works["cuda"]:
        print(f"CUDA is unavailable: {_backend.cuda_fault() or 'no NVIDIA driver was found'}")
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=index,name,memory.total,driver_version", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True)
        for line in answer.stdout.splitlines() if answer.returncode == 0 else []:
            gpu, _separator, driver = line.rpartition(", ")
            print(f"GPU {gpu}, driver {driver}")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("qdp", description="Turns classical data into quantum states and kernels.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="show the version, the back ends and the GPU").set_defaults(run=_info)
    for name, run, text in [
        ("encode", _encode, "write the state of each row"),
        ("kernel", _kernel, "write the matrix of fidelities between all rows"),
    ]:
        command = commands.add_parser(name, help=text, description=text.capitalize() + ".")
        command.set_defaults(run=run)
        add = command.add_argument
        add(
            "input",
            metavar="INPUT",
            help="a Parquet, Arrow, NumPy, PyTorch or CSV file, a folder, a quoted glob, or a Parquet URL",
        )
        add("-o", "--output", type=Path, required=True, help="the .npy file; it is replaced only on success")
        add("--qubits", type=int, help="by default, the fewest that fit the rows")
        add(
            "--encoding",
            type=_encoding,
            default="amplitude",
            help=f"{', '.join([*_methods.NAMES, *encodings.__all__])}; the last six take options, as in "
            "\"ZZFeatureMap(reps=1, entanglement='linear')\" (default: amplitude)",
        )
        add(
            "--columns",
            nargs="+",
            metavar="NAME",
            help="one list column, scalar columns, or an archive's key",
        )
        add("--precision", type=str.lower, choices=PRECISIONS, default="float32", help="default: float32")
        add(
            "--backend",
            type=str.lower,
            choices=["auto", *map(str, qdp.Backend)],
            default="auto",
            help="default: auto",
        )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options.run(options)
    except KeyboardInterrupt:
        print("qdp: interrupted", file=sys.stderr)
        return 130
    except (qdp.QdpError, OSError, ImportError, MemoryError) as error:
        print("qdp:", *str(error).split(), file=sys.stderr)
        return 1
    return 0
