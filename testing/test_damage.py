"""Damaged files give our errors and nothing else."""

import resource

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
    if request.param.endswith("sv"):
        pytest.importorskip("duckdb")
    path = tmp_path_factory.mktemp("damage") / request.param
    SAMPLES[request.param](ROWS, path)
    return path, path.read_bytes()


def outcome(engine, path):
    """The number of rows, or the error."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    try:
        result = len(engine.encode(path))
    except (qdp.FileFormatError, qdp.InvalidInputError, qdp.UnsupportedTypeError) as error:
        result = error
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak < 256 << 10, (
        "KiB were allocated on trust"
    )
    assert isinstance(result, int) or path.name in str(result)
    return result


@settings(max_examples=80)
@given(patches=st.lists(st.tuples(st.integers(0, 10**6), PATCHES), min_size=1, max_size=3))
def test_overwritten_bytes(cpu, sample, patches):
    path, whole = sample
    damaged = bytearray(whole)
    for place, patch in patches:
        start = place % len(whole)
        damaged[start : start + len(patch)] = patch
    path.write_bytes(damaged)
    outcome(cpu, path)


def test_a_file_cut_short(cpu, sample):
    path, whole = sample
    for length in range(1, len(whole), len(whole) // 23):
        path.write_bytes(whole[:length])
        result = outcome(cpu, path)
        # Text and IPC streams have no end that could be missed, if the cut falls between two rows or batches.
        assert isinstance(result, Exception) or path.name.endswith("sv") or "stream" in path.name
