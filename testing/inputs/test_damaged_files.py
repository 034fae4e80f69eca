"""Damaged files give our errors and nothing else."""

import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qdp
from testing.samples import rows_for
from testing.writers import WRITERS, list_table

ROWS = rows_for("amplitude", 3, 40).round()
SAMPLES = WRITERS | {
    "pages.parquet": lambda rows, path: pq.write_table(
        list_table(rows),
        path,
        compression="none",
        data_page_size=99,
        write_batch_size=9,
        data_page_version="1.0",
    )
}
PATCHES = st.one_of(
    st.binary(min_size=1, max_size=3), st.sampled_from([b"\xff" * 8, b"\xff\xff\xff\x7f", b"\0" * 8])
)


@pytest.fixture(scope="module", params=SAMPLES)
def sample(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / request.param
    SAMPLES[request.param](ROWS, path)
    return path, path.read_bytes()


def peak_kibibytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def outcome(engine, path):
    """The number of rows, or the error."""
    Path("/proc/self/clear_refs").write_text("5")  # The high-water mark starts again from here.
    before = peak_kibibytes()
    try:
        result = len(engine.encode(path))
    except (qdp.FileFormatError, qdp.InvalidInputError, qdp.UnsupportedTypeError) as error:
        result = error
    assert peak_kibibytes() - before < 256 << 10, "KiB were allocated on trust"
    assert isinstance(result, int) or path.name in str(result)
    return result


@settings(max_examples=80)
@given(patches=st.lists(st.tuples(st.integers(0, 10**6), PATCHES), min_size=1, max_size=3))
@pytest.mark.linux
def test_overwritten_bytes(cpu, sample, patches):
    path, whole = sample
    damaged = bytearray(whole)
    for place, patch in patches:
        start = place % len(whole)
        damaged[start : start + len(patch)] = patch
    path.write_bytes(damaged)
    outcome(cpu, path)


@pytest.mark.linux
def test_a_file_cut_short(cpu, sample):
    path, whole = sample
    for length in range(1, len(whole), len(whole) // 23):
        path.write_bytes(whole[:length])
        result = outcome(cpu, path)
        # Text and IPC streams have no end that could be missed, if the cut falls between two rows or batches.
        assert isinstance(result, Exception) or path.name.endswith("sv") or "stream" in path.name


@pytest.mark.linux
def test_a_greedy_reader_is_noticed_every_time(tmp_path):
    class Greedy:
        def encode(self, path):
            return np.ones(300 << 20, np.uint8)[:1].copy()

    for _ in range(2):
        with pytest.raises(AssertionError, match="on trust"):
            outcome(Greedy(), tmp_path)
