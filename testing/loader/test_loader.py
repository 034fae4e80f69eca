"""The loader: labels, shuffling, shards, checkpoints, workers and clean-up."""

import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import qdp
from qdp import QuantumDataLoader, encodings
from qdp._loader.order import Order, permuted
from testing.run.test_stream import stream_threads
from testing.samples import METHODS, assert_states, rows_for
from testing.writers import WRITERS, list_table, scalar_table

COUNT = 203
ROWS, IDS = rows_for("amplitude", 2, COUNT), np.arange(COUNT)


def labelled(shape, part=slice(None)):
    return shape(ROWS[part]).add_column(0, "id", pa.array(IDS[part]))


def saved(name, write):
    def save(folder):
        write(folder / name)
        return folder / name, "id"

    return save


def in_parts(folder):
    for start in range(0, COUNT, 50):
        pq.write_table(labelled(list_table, slice(start, start + 50)), folder / f"{start:03}.parquet")
    return folder, "id"


def as_csv(path):
    labelled(scalar_table).to_pandas().to_csv(path)


#: Each gives the data and the labels, which are the row numbers.
SOURCES = {
    "array": lambda _: (ROWS, IDS),
    "fortran": lambda _: (np.asfortranarray(ROWS), IDS.tolist()),
    "tensor": lambda _: (torch.tensor(ROWS), torch.tensor(IDS)),
    "pandas": lambda _: (labelled(scalar_table).to_pandas(), "id"),
    "reader": lambda _: (labelled(list_table).to_reader(17), "id"),
    "npy": lambda folder: (saved("a.npy", lambda path: np.save(path, ROWS))(folder)[0], IDS),
    "parquet": saved(
        "a.parquet",
        lambda path: pq.write_table(labelled(list_table), path, data_page_size=99, write_batch_size=8),
    ),
    "columns": saved(
        "a.parquet", lambda path: pq.write_table(labelled(scalar_table), path, row_group_size=70)
    ),
    "folder": in_parts,
    "feather": saved(
        "a.feather", lambda path: feather.write_feather(labelled(list_table), path, chunksize=60)
    ),
    "npz": saved("a.npz", lambda path: np.savez_compressed(path, id=IDS, x=ROWS)),
    "safetensors": saved(
        "a.safetensors", lambda path: safetensors.numpy.save_file({"id": IDS, "x": ROWS}, path)
    ),
    "pt": saved("a.pt", lambda path: torch.save({"id": torch.tensor(IDS), "x": torch.tensor(ROWS)}, path)),
    "csv": saved("a.csv", as_csv),
}


def loader_of(data, labels, backend="cpu", size=16):
    return QuantumDataLoader(batch_size=size).backend(backend).source(data, labels=labels)


def ids(batches):
    """The row numbers of each batch, whose states must be those of its labels."""
    found = []
    for states, labels in batches:
        assert_states(states, "amplitude", ROWS[labels])
        found.append(labels.tolist())
    return found


def flat(batches):
    return list(itertools.chain.from_iterable(batches))


@pytest.fixture(params=SOURCES)
def source(request, tmp_path):
    return lambda: SOURCES[request.param](tmp_path)


@pytest.mark.parametrize("runs_on", ["cpu", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_labels_stay_with_their_rows(source, runs_on):
    loader = loader_of(*source(), runs_on)
    assert len(loader) == 13
    assert flat(ids(loader)) == list(range(COUNT))
    orders = [flat(ids(loader.shuffle(buffer))) for buffer in (None, None, 64)]
    assert all(sorted(order) == list(range(COUNT)) != order for order in orders)
    assert orders[0] != orders[1]


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["torch", "cupy", "jax.numpy"])
def test_rows_on_the_gpu(framework):
    on_gpu = pytest.importorskip(framework).from_dlpack(
        torch.tensor(ROWS, dtype=torch.float32, device="cuda")
    )
    for shuffle in (lambda loader: loader, QuantumDataLoader.shuffle):
        host, device = (shuffle(loader_of(data, IDS, "cuda")) for data in (ROWS.astype("f4"), on_gpu))
        assert host.state_dict() == device.state_dict()
        assert ids(host) == ids(device)


def test_the_order_follows_from_seed_and_epoch(source):
    first, second = (loader_of(*source()).shuffle(64).seed(5) for _ in range(2))
    passes = [ids(first), ids(first)]
    assert [ids(second.set_epoch(epoch)) for epoch in (1, 1, 0)] == [passes[1], passes[1], passes[0]]
    assert ids(second.seed(6)) != passes[0]


@pytest.mark.parametrize("kind", ["array", "pandas", "npy", "safetensors", "pt"])
def test_rows_that_can_be_reached_at_random_are_fully_permuted(tmp_path, kind):
    assert ids(loader_of(*SOURCES[kind](tmp_path)).shuffle(2)) == ids(loader_of(ROWS, IDS).shuffle())


def test_shards(source):
    for shuffle in (lambda loader: loader, lambda loader: loader.shuffle(32)):
        shares = [ids(shuffle(loader_of(*source(), size=10)).shard(rank, 4)) for rank in range(4)]
        assert [len(share) for share in shares] == [6] * 4
        assert sorted(flat(flat(shares))) == list(range(COUNT))


def test_a_shard_reads_only_its_own_rows(tmp_path):
    rows = [*ROWS[:100].tolist(), *[None] * 100]
    pq.write_table(pa.table({"x": rows}), tmp_path / "a.parquet", row_group_size=50)
    assert flat(ids(loader_of(tmp_path / "a.parquet", IDS[:200]).shard(0, 2))) == list(range(100))


@settings(max_examples=300)
@given(
    rows=st.integers(1, 150),
    size=st.integers(1, 12),
    drop_last=st.booleans(),
    shuffle=st.booleans(),
    ranks=st.integers(1, 5),
    access=st.sampled_from(["random", "blocks", "sequential"]),
    buffer=st.sampled_from([1, 7, 70, 999]),
    wanted=st.slices(20).filter(lambda chosen: (chosen.step or 1) > 0),
)
def test_any_order(rows, size, drop_last, shuffle, ranks, access, buffer, wanted):
    def batches(order, numbers):
        windows = list(order.windows(1, 2, numbers))
        for taken, blocks in windows:
            assert blocks is None or set(taken) <= {row for block in blocks for row in range(*block)}
        return [
            taken[start : start + size].tolist()
            for taken, _ in windows
            for start in range(0, len(taken), size)
        ]

    rows, seen = max(rows, ranks), []
    for rank in range(ranks):
        order = Order(rows, size, drop_last, shuffle, rank, ranks, access, buffer)
        share = batches(order, range(len(order)))
        assert len(share) == len(order)
        assert batches(order, range(len(order))[wanted]) == share[wanted]
        assert not drop_last or all(len(batch) == size for batch in share)
        seen += flat(share)
    assert len(set(seen)) == len(seen) == (ranks * len(order) * size if drop_last or size == 1 else rows)


def test_a_long_permutation():
    count = 2**20 + 12345
    order = permuted(np.arange(count), count, 7)
    assert np.array_equal(np.sort(order), np.arange(count))
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.01


@pytest.mark.parametrize("taken", [0, 5, 7])
def test_resuming(source, taken):
    loader, resumed = (loader_of(*source()).shuffle(48).shard(1, 2) for _ in range(2))
    ids(loader.seed(3))
    batches = iter(loader)
    ids(itertools.islice(batches, taken))
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert [ids(resumed), ids(resumed)] == [ids(batches), ids(loader)]


def test_set_epoch_keeps_a_resumed_position():
    loader = loader_of(ROWS, IDS).shuffle().set_epoch(4)
    whole = ids(loader)
    ids(itertools.islice(loader, 3))
    assert ids(loader_of(ROWS, IDS).shuffle().load_state_dict(loader.state_dict()).set_epoch(4)) == whole[3:]


def test_a_checkpoint_of_version_1_keeps_its_meaning(tmp_path):
    rows = np.arange(1.0, 601).reshape(300, 2)
    pq.write_table(list_table(rows), tmp_path / "a.parquet")
    checkpoint = {
        "version": 1,
        "seed": 7,
        "epoch": 2,
        "epoch_is_set": True,
        "batch": 20,
        "source": "b74ccb52f87dab509cc6de2ab4c42cc0492832494ab906307e1e2436ed2a50cf",
        "rows": 300,
        "batch_size": 4,
        "drop_last": False,
        "shuffle": True,
        "world_size": 1,
        "access": "blocks",
        "buffer_rows": 64,
    }
    expected = [297, 28, 111, 144]
    loader = loader_of(tmp_path / "a.parquet", np.arange(300), size=4).shuffle(64).load_state_dict(checkpoint)
    assert next(iter(loader))[1].tolist() == expected
    assert [permuted(np.arange(3), count, 1).tolist() for count in (1000, 10**9)] == [
        [99, 726, 566],
        [109519333, 464408774, 273513854],
    ]


def test_a_checkpoint_is_refused_for_anything_else(tmp_path):
    checkpoint = loader_of(ROWS, IDS).state_dict()
    others = {
        "another source": [
            loader_of(ROWS[::-1], IDS),
            loader_of(ROWS, IDS + 1),
            loader_of(ROWS[1:], IDS[1:]),
        ],
        "batch_size=16, not 8": [loader_of(ROWS, IDS, size=8)],
        "shuffle": [loader_of(ROWS, IDS).shuffle()],
        "world_size": [loader_of(ROWS, IDS).shard(0, 2)],
    }
    for message, loaders in others.items():
        for loader in loaders:
            with pytest.raises(ValueError, match=message):
                loader.load_state_dict(checkpoint)
    with pytest.raises(ValueError, match="version"):
        loader_of(ROWS, IDS).load_state_dict(checkpoint | {"version": 2})


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("kind", ["array", "reader", "parquet", "csv"])
@pytest.mark.parametrize("workers", [0, 3])
def test_in_a_torch_data_loader(tmp_path, kind, workers):
    dataset = loader_of(*SOURCES[kind](tmp_path)).shuffle(64).as_torch_dataset()
    loader = DataLoader(dataset, batch_size=None, num_workers=workers)
    assert len(loader) == 13
    states, labels = map(torch.cat, zip(*loader, strict=True))
    assert sorted(labels.tolist()) == list(range(COUNT))
    assert np.allclose(states, (ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True))[labels], atol=1e-6)


def test_torch_batches_are_on_the_engines_device(backend):
    loader = pickle.loads(pickle.dumps(loader_of(ROWS, IDS, backend)))
    assert {tensor.device.type for tensor in next(iter(loader.as_torch_dataset()))} == {backend}


@pytest.mark.parametrize("name", ["memory", "a.parquet", "a.feather", "a.csv"])
@pytest.mark.parametrize(
    "labels", [np.array(["cat", "ü", "dog"]), np.array([True, False, True]), np.array([0.5, 1, 2])], ids=str
)
def test_kinds_of_labels(tmp_path, name, labels):
    data = pd.DataFrame(ROWS[:3]).assign(kind=labels)
    if name != "memory":
        getattr(data.rename(columns=str), f"to_{name[2:]}")(data := tmp_path / name)
    [(states, found)] = loader_of(data, "kind")
    assert_states(states, "amplitude", ROWS[:3])
    assert (found.dtype, found.tolist()) == (labels.dtype, labels.tolist())


def test_bad_labels():
    table = pa.table({"x": [[1.0], [None]], "y": [1, None]})
    for loader, message in [
        (loader_of(ROWS, IDS[1:]), "203 rows but 202 labels"),
        (loader_of(ROWS, "y"), "plain array"),
        (loader_of(table, "z"), 'no column "z"'),
        (loader_of(table, "y").null_handling("fill_zero"), 'row 1: column "y" has a null'),
        (QuantumDataLoader().source(table, columns="y", labels="y"), "cannot be in columns too"),
    ]:
        with pytest.raises(qdp.InvalidInputError, match=message):
            list(loader)


@pytest.mark.parametrize("runs_on", ["cpu", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["list.parquet", "c.npy"])
def test_a_bad_row_has_its_number_in_the_source(tmp_path, runs_on, name):
    WRITERS[name](ROWS * (IDS != 150)[:, None], tmp_path / name)
    with pytest.raises(qdp.InvalidInputError, match="row 150: all values are zero") as caught:
        list(loader_of(tmp_path / name, None, runs_on).shuffle(40))
    assert caught.value.row == 150


@pytest.mark.parametrize(
    "method",
    [*METHODS, encodings.AmplitudeEmbedding(), encodings.ZFeatureMap(reps=1, data_map_func=np.sum)],
    ids=lambda method: str(method)[:40],
)
def test_every_encoding(backend, precision, method):
    synthetic = QuantumDataLoader(0, 3, 5, 2, method, 1).backend(backend).dtype(precision)
    states = np.concatenate([batch.to_numpy() for batch in synthetic])
    assert (states.shape, states.real.dtype) == ((10, 8), precision)
    assert np.allclose(np.linalg.norm(states, axis=1), 1)
    rows = states.real if method == encodings.AmplitudeEmbedding() else rows_for(method, 3, 10)
    for batch, labels in synthetic.source(rows, labels=np.arange(10)).shuffle():
        assert_states(batch, method, rows[labels])
    result = (
        qdp.QdpBenchmark()
        .backend(backend)
        .qubits(3)
        .encoding(method)
        .batches(2, 5)
        .warmup(1)
        .prefetch(4)
        .run_throughput()
    )
    assert result.vectors_per_sec == pytest.approx(10 / result.duration_sec)


def test_synthetic_rows_that_cannot_fit():
    with pytest.raises(qdp.OutOfMemoryError, match="fewer qubits"):
        iter(QuantumDataLoader(num_qubits=40))


def test_lengths():
    assert len(QuantumDataLoader()) == 100
    assert next(iter(QuantumDataLoader(batch_size=1))).num_qubits == 16
    assert len(QuantumDataLoader().source_synthetic(10**12)) == 10**12
    assert [len(batch) for batch in ids(loader_of(ROWS, IDS).batches(2, 50))] == [50, 50]
    assert [len(batch) for batch in ids(loader_of(ROWS, IDS).batches(9, 100))] == [100, 100, 3]
    assert [len(batch) for batch in ids(loader_of(ROWS, IDS, size=100).drop_last())] == [100, 100]


@pytest.mark.parametrize(
    ("setter", "arguments"),
    [
        ("qubits", [0]),
        ("encoding", ["fourier"]),
        ("batches", [0]),
        ("batches", [1, 0]),
        ("seed", [-1]),
        ("source_synthetic", [0]),
        ("source_file", [""]),
        ("null_handling", ["drop"]),
        ("dtype", ["half"]),
        ("backend", ["tpu"]),
        ("shuffle", [0]),
        ("shard", [2, 2]),
        ("set_epoch", [-1]),
    ],
)
def test_a_bad_setting(setter, arguments):
    with pytest.raises(ValueError, match="must be"):
        getattr(QuantumDataLoader(), setter)(*arguments)


@pytest.mark.parametrize("taken", [0, 2])
def test_leaving_early_leaks_nothing(backend, tmp_path, taken):
    loader, before = loader_of(*SOURCES["parquet"](tmp_path), backend, 2).shuffle(10), stream_threads()
    for _ in range(5):
        ids(itertools.islice(loader, taken))
    assert loader._engine().memory_stats().in_use_bytes == 0
    assert any(stream_threads() <= before for _ in range(10_000))


@pytest.mark.parametrize("source", ["array", "parquet"])
def test_whole_epochs_share_threads_that_end_with_the_loader(backend, tmp_path, source):
    before, loader = stream_threads(), loader_of(*SOURCES[source](tmp_path), backend, 7)
    expected = [IDS[start : start + 7].tolist() for start in range(0, COUNT, 7)]
    threads = []
    for _ in range(5):
        assert ids(loader) == expected
        threads.append(stream_threads() - before)
        assert loader._engine().memory_stats().in_use_bytes == 0
    assert threads[0]
    assert threads == threads[:1] * 5
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert ids(first) == ids(second) == expected
    assert [len(states) for states, _ in loader.batches(size=200)] == [200, 3]
    assert {states.num_qubits for states, _ in loader.qubits(3)} == {3}
    del loader
    assert any(stream_threads() <= before for _ in range(10_000))


def test_another_back_end_ends_the_idle_threads():
    before, loader = stream_threads(), loader_of(ROWS, IDS, "cpu", 7)
    assert ids(loader) == ids(loader.backend("pytorch"))
    assert any(stream_threads() <= before for _ in range(10_000))


@pytest.mark.linux
def test_an_epoch_in_a_child_that_was_forked_between_epochs(run_python):
    program = """
        import os, sys, numpy, qdp
        used, dropped = (qdp.QuantumDataLoader().backend("cpu").source(numpy.ones((99, 4))) for _ in range(2))
        list(used), list(dropped)
        if os.fork() == 0:
            del dropped
            print(sum(map(len, used)))
            sys.exit()
        print(os.wait()[1], sum(map(len, used)))
    """
    assert run_python(program) == "99\n0 99"


def test_at_most_four_batches_are_held(backend):
    loader = QuantumDataLoader(0, 16, 8, 30).backend(backend).shuffle()
    for batch in loader:
        batch.to_torch().abs().sum().item()
    assert loader._engine().memory_stats().peak_bytes < 4.01 * batch.nbytes


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_wide_rows_leave_it_at_four_batches(backend, dtype):
    """Such a row takes as much as its state, or twice as much."""
    rows = np.asfortranarray(np.random.default_rng(0).random((1280, 4096)).astype(dtype))
    loader, engine = QuantumDataLoader().backend(backend).source(rows), qdp.QdpEngine(backend=backend)
    expected = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    for batches, maker in [(loader, loader._engine()), (engine.stream(rows, batch_size=64), engine)]:
        for start, batch in zip(range(0, 1280, 64), batches, strict=True):
            assert np.allclose(batch.to_numpy(), expected[start : start + 64], atol=1e-7)
        assert maker.memory_stats().peak_bytes <= 4 * batch.nbytes
