"""The `qdp` command."""

import argparse
import ast
import contextlib
import functools
import os
import shutil
import signal
import subprocess
import sys
import uuid
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import numpy as np

import qdp
from qdp import _backend, _methods, encodings
from qdp._arguments import NULL_HANDLING, PRECISIONS, qubit_count
from qdp._extension import FAILURE, native
from qdp._gram import matrix
from qdp._gram.device import Device, default_engine
from qdp._gram.sides import aligned, features_for
from qdp._inputs import sources
from qdp._inputs.borrowing import borrow_data
from qdp._inputs.selection import Name, Selection
from qdp._os import ENDING_SIGNALS, reserve
from qdp._progress import progress_bar
from qdp.encodings import EncodingMethod

#: The formats whose names an output must not have, since it would then be misread.
_OTHER_FORMATS = [
    "parquet",
    "arrow",
    "feather",
    "ipc",
    "arrows",
    "npz",
    "safetensors",
    "pt",
    "pth",
    "csv",
    "tsv",
]
_CSV_OPTIONS = ("header", "delimiter", "decimal", "skip_rows", "text_encoding")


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


def _column(text: str) -> Name:
    """Digits are a whole number, which may be a position."""
    return int(text) if text.isascii() and text.isdigit() and text == str(int(text)) else text


def _inputs(options: argparse.Namespace) -> list[Any]:
    given = {name: value for name in _CSV_OPTIONS if (value := getattr(options, name)) is not None}
    paths = [path for path in (options.input, getattr(options, "other", None)) if path is not None]
    return [qdp.CsvFile(path, **given) if given else path for path in paths]


def _selection(options: argparse.Namespace) -> Selection:
    columns = options.columns and tuple(name for name in options.columns if name not in options.exclude)
    return Selection(
        columns, NULL_HANDLING[options.null_handling], None, () if columns else tuple(options.exclude)
    )


def _inspect(options: argparse.Namespace) -> list[list[str]]:
    """Refuses an output that would destroy or mislead. Returns the scalar columns of each input."""
    if options.output.suffix.lower()[1:] in _OTHER_FORMATS:
        raise qdp.InvalidInputError(f"the output is a .npy file, so it cannot be named {options.output.name}")
    selection, found = _selection(options), []
    for data in _inputs(options):
        if FAILURE:
            names, files = list[str](), [data]
        else:
            names, _, files = native.Dataset.peek(
                borrow_data(data, selection, True), selection.for_core(), native.Threads(None)
            )
        if options.output.exists() and any(
            os.path.exists(file) and options.output.samefile(file) for file in files
        ):
            raise qdp.InvalidInputError(
                f"{options.output} is an input, and would be lost; choose another output"
            )
        found.append(names)
    return found


def _convert(options: argparse.Namespace) -> None:
    chosen = _inspect(options)
    options.write(options)
    for data, names in zip(_inputs(options), chosen, strict=True):
        if names and not options.columns:
            print(
                f"qdp: the features of {getattr(data, 'path', data)} are the columns {', '.join(names)}; "
                "--exclude leaves any out",
                file=sys.stderr,
            )


def _encode(options: argparse.Namespace) -> None:
    engine, shown, rows = qdp.QdpEngine(0, options.precision, options.backend), sys.stderr.isatty(), 0
    [data], selection = _inputs(options), _selection(options)
    batches = engine._driver.stream(data, (options.encoding, qubit_count(options.qubits), selection), None)
    total = len(sources.opened(data, selection, engine._threads)) if shown else None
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
    opened = [sources.opened(data, _selection(options), engine._threads) for data in _inputs(options)]
    sides = aligned(opened, options.encoding, options.qubits)
    device = Device(engine)
    features = features_for(sides, _methods.program_of(options.encoding), options.qubits, device.has_core)
    shape, dtype = (len(sides[0]), len(sides[1] or sides[0])), np.dtype(engine.precision)
    with _replacing(options.output) as file:
        _write_header(file, shape, dtype)
        file.flush()
        # A mapped file that meets a full disk would kill the process, so the space is taken first.
        reserve(file, shape[0] * shape[1] * dtype.itemsize)
        result = np.memmap(file, dtype, "r+", file.tell(), shape)
        matrix.fill(np.asarray(result), sides, features, device, sys.stderr.isatty())
        result.flush()
        del result  # Windows cannot rename a file that is mapped.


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
    if build := works["cpu"] and native.cuda_build():
        (major, minor), driver, architectures = build
        targets = ", ".join(f"sm_{number}" for number in architectures)
        print(f"build: CUDA {major}.{minor} for {targets}; it needs driver {driver} or later")
    elif works["cpu"]:
        print("build: CPU only")
    if not works["cuda"]:
        usual = "no NVIDIA driver was found" if build else "this qdp was built without it"
        print(f"CUDA is unavailable: {_backend.cuda_fault() or usual}")
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=index,name,memory.total,driver_version", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True)
        for line in answer.stdout.splitlines() if answer.returncode == 0 else []:
            gpu, _separator, driver = line.rpartition(", ")
            print(f"GPU {gpu}, driver {driver}")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("qdp", description="Turns classical data into quantum states and kernels.")
    parser.add_argument("--version", action="version", version=f"qdp {qdp.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="show the version, the back ends and the GPU").set_defaults(run=_info)
    for name, run, text in [
        ("encode", _encode, "write the state of each row"),
        ("kernel", _kernel, "write the matrix of fidelities between all rows"),
    ]:
        command = commands.add_parser(name, help=text, description=text.capitalize() + ".")
        command.set_defaults(run=_convert, write=run)
        add = command.add_argument
        add(
            "input",
            metavar="INPUT",
            help="a data file or an image, a folder, a quoted glob, or a Parquet URL",
        )
        if name == "kernel":
            add(
                "other",
                metavar="OTHER",
                nargs="?",
                help="a second input, whose rows are the matrix's columns",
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
            type=_column,
            help="a list column, scalar columns or an archive's key; in CSV without a header, positions",
        )
        add(
            "--exclude",
            nargs="+",
            metavar="NAME",
            type=_column,
            default=[],
            help="columns that are no features",
        )
        add(
            "--null-handling", type=str.lower, choices=NULL_HANDLING, default="reject", help="default: reject"
        )
        add("--precision", type=str.lower, choices=PRECISIONS, default="float32", help="default: float32")
        add(
            "--backend",
            type=str.lower,
            choices=["auto", *map(str, qdp.Backend)],
            default="auto",
            help="default: auto",
        )
        add = command.add_argument_group(
            "CSV", "With any of these, the input is read as CSV whatever its name."
        ).add_argument
        add(
            "--header",
            action=argparse.BooleanOptionalAction,
            help="whether the first record names the columns",
        )
        add(
            "--delimiter", type=lambda text: text.replace("\\t", "\t"), help="one character, or \\t for a tab"
        )
        add("--decimal", help='"." or ","')
        add("--skip-rows", type=int, metavar="N", help="the lines above the table")
        add("--text-encoding", metavar="NAME", help="default: utf-8")
    return parser


def _interrupt(*_: object) -> NoReturn:
    for number in ENDING_SIGNALS:  # A second one must not cut the clean-up short.
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


@contextlib.contextmanager
def _as_a_command() -> Iterator[None]:
    """Signals that would end the process raise, and each warning is one line."""
    with contextlib.ExitStack() as stack:
        for number in ENDING_SIGNALS:
            if (before := signal.getsignal(number)) not in (signal.SIG_IGN, None):  # As under nohup.
                stack.callback(signal.signal, number, before)
                signal.signal(number, _interrupt)
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = functools.partial(_show_once, set())
        yield


def _show_once(shown: set[str], message: object, *_: object) -> None:
    if str(message) not in shown:
        shown.add(str(message))
        print("qdp: warning:", message, file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with _as_a_command():
            options.run(options)
    except KeyboardInterrupt:
        print("qdp: interrupted", file=sys.stderr)
        return 130
    except (qdp.QdpError, OSError, ImportError, MemoryError) as error:
        print("qdp:", *str(error).split(), file=sys.stderr)
        return 1
    return 0
