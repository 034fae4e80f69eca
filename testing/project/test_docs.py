"""The examples in the documentation and in `examples` run, and so does the benchmark."""

import json
import re
import runpy
import subprocess
import sys

import pytest

import qdp
from benchmark.__main__ import main as benchmark
from testing.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_page(page, backend, monkeypatch):
    if "with_noise" in code_of(page):
        pytest.importorskip("qiskit_aer")
    monkeypatch.setattr("qdp._backend._forced", qdp.Backend(backend))
    exec(compile(code_of(page), page.name, "exec"), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()


def test_the_reference_is_up_to_date():
    for module in ("jax", "pennylane", "qiskit_machine_learning", "ray"):
        pytest.importorskip(module)
    from tools import reference

    assert reference.PAGE.read_text("utf-8") == reference.page(), "run `make reference`"


def test_digits(capsys):
    runpy.run_path(str(ROOT / "examples" / "digits.py"))
    printed = capsys.readouterr().out
    assert "shape (1797, 64)" in printed
    assert float(printed.split()[-1]) > 0.95


def test_the_hybrid_classifier_learns(backend, run_python, tmp_path):
    script = str(ROOT / "examples" / "hybrid_classifier.py")
    program = (
        f"import qdp, runpy; qdp.force_backend('{backend}'); runpy.run_path({script!r}, run_name='__main__')"
    )
    assert float(run_python(program).removeprefix("test accuracy ")) > 0.9
    assert (tmp_path / "learning_curve.png").exists()


def test_the_image_classifier_learns(backend, monkeypatch, capsys):
    monkeypatch.setattr("qdp._backend._forced", qdp.Backend(backend))
    runpy.run_path(str(ROOT / "examples" / "image_folder.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


def test_the_reuploading_classifier_learns(capsys):
    pytest.importorskip("jax")
    runpy.run_path(str(ROOT / "examples" / "reuploading_jax.py"))
    assert float(capsys.readouterr().out.split()[-1]) > 0.95


def test_the_heat_equation_is_solved(tmp_path):
    script = str(
        ROOT / "examples" / "heat_equation.py"
    )  # It sets PyTorch's defaults, so it has a process of its own.
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    assert float(printed.split()[-1].rstrip(".")) < 0.01
    assert (tmp_path / "heat_equation.png").exists()


def test_every_contender_of_the_benchmark_is_right(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmark.runner.SECONDS", 0)
    monkeypatch.setattr("benchmark.runner.REPEATS", (1, 1))
    monkeypatch.setattr(
        sys, "argv", ["benchmark", "--quick", "--device", "cpu", "--cases", "qubits|rows|hybrid"]
    )
    assert not benchmark()
    results = json.loads((tmp_path / "results" / "benchmark.json").read_text())["results"]
    assert all(
        sum(bool(timing["ms"]) for timing in result["timings"].values())
        > (
            result["suite"] not in ("pages", "spelled-out", "shots")
            and not re.match("TorchLayer|bricks", result["name"])
        )
        for result in results
    )
    assert not any(timing["wrong"] for result in results for timing in result["timings"].values())
    assert (tmp_path / "results" / "benchmark.png").exists()


@pytest.mark.linux
def test_make_can_plot_from_a_notebook(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    rule = f"plot: ; '{sys.executable}' -c 'import matplotlib; print(\"loaded\")'"
    done = subprocess.run(["make", "-sC", ROOT, "--eval", rule, "plot"], capture_output=True, text=True)
    assert "loaded" in done.stdout, done.stderr


def test_the_kernel_svm(tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples" / "kernel_svm.py"))
    assert float(capsys.readouterr().out.split()[2].rstrip(";")) > 0.9
    assert (tmp_path / "bandwidth.png").exists()


@pytest.mark.parametrize(
    ("name", "plot"), [("kernel_alignment", "alignment"), ("projected_kernel", "projected")]
)
def test_a_better_kernel(name, plot, tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    plain, better = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert better > plain + 0.1
    assert (tmp_path / f"{plot}.png").exists()


def test_training_with_noise_pays_on_the_device(tmp_path, capsys):
    pytest.importorskip("qiskit_aer")
    runpy.run_path(str(ROOT / "examples" / "noisy_classifier.py"))
    without, better = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert better > max(without + 0.05, 0.9)
    assert (tmp_path / "noisy_classifier.png").exists()


def test_a_qubit_for_each_pixel(capsys):
    runpy.run_path(str(ROOT / "examples" / "wide_digits.py"))
    by_kernel, by_layer = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert min(by_kernel, by_layer) > 0.93


def test_handing_states_over(capsys):
    runpy.run_path(str(ROOT / "examples" / "hand_over.py"))
    assert len(re.findall(r"0\.(36|3599)", capsys.readouterr().out)) >= 3
