"""The tests of `qdp.ray`. test_ray.py runs them in a process of their own."""

import logging
import os
import re
import signal
import time

import numpy as np
import pytest

import qdp
from qdp.encodings import ZFeatureMap, ZZFeatureMap
from testing.circuits import random_spec
from testing.cluster import local_cluster
from testing.conftest import ROOT
from testing.noise import noisy_spec
from testing.samples import rows_for

ROWS = rows_for("angle", 5, 200)


@pytest.fixture(scope="module")
def ray(backend):
    with local_cluster(2, gpus=int(backend == "cuda")):
        import ray

        assert len(ray.nodes()) == 2
        yield ray


def dying_once(marker):
    """A function that kills the first process to call it a second time."""
    calls = []

    def survive():
        calls.append(0)
        if len(calls) == 2 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    return survive


def test_mapped_states_equal_the_engines_though_a_worker_dies(ray, engine, tmp_path):
    survive = dying_once(tmp_path / "died")

    def describe(states):
        survive()
        return {"state": states.to_numpy().view(np.float32), "device": [states.device] * len(states)}

    dataset = ray.data.from_items(
        [{"x": row, "id": number} for number, row in enumerate(ROWS)], override_num_blocks=8
    )
    workers = 1 if engine.backend == "cuda" else 2
    mapped = qdp.ray.map_states(
        dataset, describe, 5, ZZFeatureMap(), keep="id", batch_size=16, workers=workers
    )
    found = sorted(mapped.take_all(), key=lambda row: row["id"])
    expected = engine.encode(ROWS, 5, ZZFeatureMap())
    assert (tmp_path / "died").exists()
    assert [row["id"] for row in found] == list(range(len(ROWS)))
    assert {row["device"] for row in found} == {expected.device}
    assert np.array_equal([row["state"] for row in found], expected.to_numpy().view(np.float32))


def test_the_kernel_equals_a_single_processs_though_a_worker_dies(ray, engine, tmp_path):
    survive = dying_once(tmp_path / "died")
    mortal = ZZFeatureMap(data_map_func=lambda x: survive() or x[0] * x[-1])
    matrix = qdp.ray.fidelity_kernel(ROWS, None, mortal, tile_rows=70)
    expected = qdp.fidelity_kernel(
        ROWS, None, ZZFeatureMap(data_map_func=lambda x: x[0] * x[-1]), engine=engine
    )
    assert (tmp_path / "died").exists()
    assert np.array_equal(matrix, matrix.T)
    assert (matrix.diagonal() == 1).all()
    assert np.allclose(matrix, expected, rtol=0, atol=2e-6)


def test_a_noisy_circuit(ray, engine):
    circuit, readout = noisy_spec(3, 6, features=5).circuit().bind([1, 2, 3, 4]), qdp.readouts.Probabilities()
    dataset = ray.data.from_items([{"x": row, "id": number} for number, row in enumerate(ROWS)])
    mapped = qdp.ray.map_states(dataset, np.sqrt, None, circuit, readout=readout, keep="id", workers=1)
    found = [row["value"] for row in sorted(mapped.take_all(), key=lambda row: row["id"])]
    assert np.array_equal(found, np.sqrt(engine.measure(ROWS, None, circuit, readout=readout)))
    matrix = qdp.ray.fidelity_kernel(ROWS, None, circuit, tile_rows=70)
    assert np.allclose(matrix, qdp.fidelity_kernel(ROWS, None, circuit, engine=engine), rtol=0, atol=2e-6)


def test_the_kernel_of_a_data_set_and_an_array(ray, engine):
    matrix = qdp.ray.fidelity_kernel(ray.data.from_numpy(ROWS), ROWS[:77], "angle", precision="float64")
    assert np.allclose(matrix, (np.cos(ROWS[:, None] - ROWS[:77]) ** 2).prod(2), rtol=0, atol=1e-12)


def test_a_data_sets_rows_keep_their_order_though_its_first_block_is_late(ray, engine):
    first = ROWS[0]

    def delayed(batch):
        time.sleep(2 * np.array_equal(batch["data"][0], first))
        return batch

    dataset = ray.data.from_numpy(np.split(ROWS, 4)).map_batches(delayed, batch_size=None)
    matrix = qdp.ray.fidelity_kernel(dataset, ROWS[:3], "angle")
    assert np.allclose(matrix, qdp.fidelity_kernel(ROWS, ROWS[:3], "angle", engine=engine), rtol=0, atol=2e-6)
    assert not dataset.context.execution_options.preserve_order


def test_the_first_bad_row_of_a_kernel_is_named_and_not_logged(ray, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ray"), "propagate", True)
    rows = ROWS.copy()
    rows[[150, 199]] = 0
    # Repeated, because each error leaves tiles behind, at whatever stage they have reached.
    for _ in range(100):
        with pytest.raises(qdp.InvalidInputError, match=r"^row 150:") as caught:
            qdp.ray.fidelity_kernel(rows)
        assert caught.value.row == 150
    assert "row 150" not in caplog.text


def test_a_kernel_starts_few_tiles_after_a_bad_row(ray, tmp_path):
    def noted(x):
        (tmp_path / f"{np.max(x[0]):.0f}").touch()
        return x[0]

    rows, method = np.repeat(np.arange(1.0, 21), 2)[:, None], ZFeatureMap(data_map_func=noted)
    rows[0] = np.nan
    with pytest.raises(qdp.InvalidInputError, match=r"^row 0:"):
        qdp.ray.fidelity_kernel(rows, None, method, tile_rows=2)
    # These tiles queue behind whatever the error has left.
    qdp.ray.fidelity_kernel(np.full((10, 1), 99.0), None, method, tile_rows=2)
    assert (tmp_path / "99").exists()
    assert not (tmp_path / "20").exists()


def test_bad_arguments_are_refused_before_any_work(ray):
    for name, value in [
        ("encoding_method", "fourier"),
        ("workers", 0),
        ("precision", "half"),
        ("backend", "tpu"),
    ]:
        with pytest.raises(qdp.InvalidInputError, match=name):
            qdp.ray.map_states(None, len, **{name: value})


def test_the_documented_example(ray):
    [code] = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "scaling.md").read_text(), re.DOTALL)
    exec(code, {})


def test_circuits(ray, engine):
    spec = random_spec(4, 30, features=5)
    circuit = spec.circuit().bind(weights := [1.0, 2, 3, 4])
    expected = spec.states(ROWS, weights).numpy()
    dataset = ray.data.from_items([{"x": row, "id": number} for number, row in enumerate(ROWS)])
    mapped = qdp.ray.map_states(
        dataset, lambda states: states.to_numpy().real, None, circuit, keep="id", workers=1
    )
    found = [row["value"] for row in sorted(mapped.take_all(), key=lambda row: row["id"])]
    assert np.allclose(found, expected.real, atol=1e-5)
    matrix = qdp.ray.fidelity_kernel(ROWS, None, circuit, tile_rows=70)
    assert np.allclose(matrix, np.abs(expected @ expected.conj().T) ** 2, atol=1e-5)
