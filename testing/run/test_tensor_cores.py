"""`encode_batch_tc`."""

import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import qdp
from qdp.encodings import IQPEmbedding, ZFeatureMap, ZZFeatureMap
from testing import oracle
from testing.samples import rows_for
from testing.writers import list_table

BOUND = {"float32": 5e-6, "float64": 1e-11}
METHODS = ["iqp", IQPEmbedding(2), ZZFeatureMap(reps=3, entanglement="circular")]


@pytest.fixture
def gpu(precision):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs compute capability 8.0")
    return qdp.QdpEngine(backend="cuda", precision=precision)


def assert_within_bound(engine, rows, qubits, method):
    states = engine.encode_batch_tc(rows, qubits, method).to_torch()
    assert oracle.error(states, oracle.states(method, rows, qubits, "cuda")) <= BOUND[engine.precision], (
        qubits
    )


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize("method", METHODS, ids=str)
def test_every_size_in_odd_batches(gpu, method):
    for qubits in range(2, 25):
        assert_within_bound(gpu, rows_for(method, qubits, (1 << 15 >> qubits) + 3 | 1), qubits, method)


@pytest.mark.gpu
def test_errors_do_not_pile_up_over_many_repeats(gpu):
    assert_within_bound(gpu, rows_for("angle", 15, 3), 15, IQPEmbedding(20))


@pytest.mark.gpu
@pytest.mark.parametrize("qubits", [10, 14, 19, 23])
def test_states_whose_weight_gathers_in_a_few_amplitudes(gpu, qubits):
    assert_within_bound(gpu, rows_for("iqp", qubits, 5) * [[0], [1e-9], [1e-4], [1e-2], [0.1]], qubits, "iqp")


@pytest.mark.gpu
def test_a_gpu_with_little_shared_memory(gpu, monkeypatch):
    monkeypatch.setenv("QDP_MAX_SHARED_BYTES", "65536")
    for qubits in (14, 18, 22):
        assert_within_bound(
            qdp.QdpEngine(backend="cuda", precision=gpu.precision), rows_for("iqp", qubits, 3), qubits, "iqp"
        )


@pytest.mark.gpu
def test_the_two_paths_stay_apart(gpu):
    rows = rows_for("iqp", 10, 7)
    before = gpu.encode_batch(rows, 10, "iqp").to_numpy()
    states = gpu.encode_batch_tc(list_table(rows)).to_numpy()
    assert np.array_equal(gpu.encode_batch(rows, 10, "iqp").to_numpy(), before)
    assert not np.array_equal(states, before)
    assert np.array_equal(gpu.encode_batch_tc(rows[3:4]).to_numpy(), states[3:4])
    rows[5, 20] = np.inf
    with pytest.raises(qdp.InvalidInputError, match="row 5"):
        gpu.encode_batch_tc(rows)


@pytest.mark.parametrize("method", ["amplitude", "iqp-z", ZFeatureMap()], ids=str)
def test_other_encodings_are_refused(engine, method):
    with pytest.raises(qdp.InvalidInputError, match="use encode_batch"):
        engine.encode_batch_tc([[1, 2]], 2, method)


@pytest.mark.parametrize("name", ["cpu", "pytorch"])
def test_other_back_ends_are_refused(name):
    with pytest.raises(qdp.DeviceError, match="tensor"):
        qdp.QdpEngine(backend=name).encode_batch_tc([[1, 2, 3]])


def test_only_this_paths_machine_code_has_tensor_core_instructions(tmp_path):
    path = os.pathsep.join([*(f"{folder}/nvidia/cu13/bin" for folder in sys.path), os.environ["PATH"]])
    if not (shutil.which("cuobjdump", path=path) and shutil.which("nvdisasm", path=path)):
        pytest.skip("needs cuobjdump and nvdisasm")
    if 90 not in (qdp._native.cuda_build() or [[]])[-1]:
        pytest.skip("this build has no code for sm_90")
    module = Path(qdp._native.__file__).read_bytes()
    start = module.index(struct.pack("<IHH", 0xBA55ED50, 1, 16))  # A fatbin's magic, version and header size.
    [size] = struct.unpack_from("<Q", module, start + 8)
    (image := tmp_path / "kernels.fatbin").write_bytes(module[start : start + 16 + size])

    def products(kernel):
        command = ["cuobjdump", "-sass", "-arch", "sm_90", "-fun", f"layers_{kernel}", image]
        code = subprocess.check_output(command, text=True, env={"PATH": path})
        assert f"Function : layers_{kernel}" in code
        return set(re.findall(r"\b[HI]MMA\b", code))

    for form in ("narrow", "plain", "general"):
        assert [products(f"tensor_{form}_{kind}") for kind in ("5_f32", "4_f64")] == [{"HMMA"}, {"IMMA"}]
    assert products("narrow_5_f32") == products("narrow_4_f64") == set()
