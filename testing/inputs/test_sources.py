"""Data that Python reads: arrays that are sliced or sparse, data sets and iterators."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

import qdp
from testing.samples import assert_states, joined

ROWS = np.random.default_rng(0).random((40, 8)).round(2)
ROWS[ROWS < 0.5], ROWS[:, 0] = 0, np.arange(1, 41)


class Listed(Dataset):
    def __init__(self, items):
        self.items, self.threads = items, set()

    def __len__(self):
        return len(self.items)

    def __getitem__(self, row):
        self.threads.add(threading.get_ident())
        return self.items[row]


class Once(IterableDataset):
    def __iter__(self):
        return zip(torch.tensor(ROWS), range(40), strict=True)


class Watched:
    """Rows of ones, which exist only while they are read."""

    dtype, longest = np.dtype(np.float32), 0

    def __init__(self, *shape):
        self.shape = shape

    def __getitem__(self, rows):
        self.longest = max(self.longest, count := len(range(self.shape[0])[rows]))
        return np.ones((count, *self.shape[1:]), self.dtype)


def in_hdf5(folder, **options):
    return pytest.importorskip("h5py").File(folder / "a.h5", "w").create_dataset("x", data=ROWS, **options)


def hugging_face(columns):
    return pytest.importorskip("datasets").Dataset.from_dict(columns)


SOURCES = {
    "h5py": in_hdf5,
    "h5py in chunks": lambda folder: in_hdf5(folder, chunks=(16, 3), compression="gzip", dtype=">f8"),
    "zarr": lambda _: pytest.importorskip("zarr").array(ROWS, chunks=(7, 8)),
    **{
        name: lambda _, name=name: getattr(scipy.sparse, name)(ROWS)
        for name in ("csr_matrix", "csc_array", "coo_array", "dok_array", "lil_matrix")
    },
    "torch COO": lambda _: torch.tensor(ROWS).to_sparse(),
    "torch hybrid": lambda _: torch.tensor(ROWS).to_sparse(1),
    "torch CSC": lambda _: torch.tensor(ROWS).to_sparse_csc(),
    "TensorDataset": lambda _: TensorDataset(torch.tensor(ROWS).reshape(40, 2, 4)),
    "lists": lambda _: Listed(ROWS.tolist()),
    "dicts": lambda _: Listed([{"name": "a", "x": row} for row in ROWS]),
    "Hugging Face": lambda _: hugging_face({"x": ROWS[::-1], "id": range(40)}).select(range(39, -1, -1)),
    "Hugging Face scalars": lambda _: hugging_face(dict(zip("abcdefgh", ROWS.T, strict=True))),
}
pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@pytest.fixture(params=SOURCES)
def source(request, tmp_path):
    return SOURCES[request.param](tmp_path)


@pytest.fixture(params=["cpu", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
def engine(request):
    return qdp.QdpEngine(backend=request.param, precision="float64")


def test_every_call_gives_what_the_array_gives(engine, source):
    assert_states(engine.encode_batch(source), "amplitude", ROWS)
    batches = [*engine.stream(source, encoding_method="angle", batch_size=16)]
    assert [*map(len, batches)] == [16, 16, 8]
    assert np.allclose(joined(batches), engine.encode(ROWS, 8, "angle").to_numpy())
    assert np.allclose(engine.measure(source), engine.measure(ROWS))
    assert np.allclose(
        qdp.fidelity_kernel(source, source, engine=engine), qdp.fidelity_kernel(ROWS, engine=engine)
    )
    assert np.allclose(
        next(engine.encode_pages(source, page_qubits=3)).to_numpy(), engine.encode(ROWS).to_numpy()
    )


def test_the_loader_has_the_order_of_the_array(engine, source):
    def loader(data):
        made = qdp.QuantumDataLoader(batch_size=6).backend(engine.backend)
        return made.source(data, labels=np.arange(40)).shuffle().shard(1, 2)

    first = loader(source)
    next(batches := iter(first))
    resumed = loader(source).load_state_dict(first.state_dict())
    batches.close()
    for (states, labels), (_, expected) in zip(resumed, [*loader(ROWS)][1:], strict=True):
        assert np.array_equal(labels, expected)
        assert_states(states, "amplitude", ROWS[labels])


def test_a_large_array_is_never_read_whole(cpu):
    array = Watched(3000, 4096)
    assert sum(map(len, cpu.stream(array))) == len(cpu.measure(array)) == len(cpu.encode(array)) == 3000
    assert sum(map(len, qdp.QuantumDataLoader().backend("cpu").source(array))) == 3000
    assert array.longest <= 1024


def test_a_sparse_matrix_is_never_made_dense(engine):
    matrix = scipy.sparse.csr_array(
        (np.ones(10**6), np.zeros(10**6, int), np.arange(10**6 + 1)), (10**6, 1 << 18)
    )
    assert next(engine.stream(matrix, batch_size=2)).shape == (2, 1 << 18)


def test_the_axes_mean_what_they_do_in_an_array(engine):
    for flat in (Watched(4), scipy.sparse.coo_array(np.ones(4)), torch.ones(4).to_sparse()):
        assert engine.encode(flat).shape == (1, 4)
    assert engine.encode_batch(Watched(4), 1, "angle").shape == (4, 2)
    assert engine.encode_batch(Watched(3, 2, 2)).shape == (3, 4)
    for shape, message in (((3, 2, 2), "encode_batch"), ((0, 2), "no rows")):
        with pytest.raises(qdp.InvalidInputError, match=message):
            engine.encode(Watched(*shape))


def test_repeated_entries_of_a_sparse_matrix_add_up(cpu):
    places, values = [[0, 0, 0], [0, 1, 1]], [3.0, 1.0, 3.0]
    for matrix in (scipy.sparse.coo_array((values, places)), torch.sparse_coo_tensor(places, values)):
        assert np.allclose(cpu.encode(matrix).to_numpy(), [[0.6, 0.8]])


@pytest.mark.parametrize(
    ("item", "options"),
    [
        (lambda row, label: (torch.tensor(row), torch.tensor(label)), {}),
        (lambda row, label: [row.tolist(), label], {}),
        (lambda row, label: {"x": row, "y": label, "z": row}, {"columns": "x", "labels": "y"}),
        (lambda row, label: {"y": label, **dict(zip("abcdefgh", row, strict=True))}, {"labels": "y"}),
    ],
)
def test_the_labels_of_a_data_set(backend, item, options):
    dataset = Listed([item(row, label) for label, row in enumerate(ROWS)])
    loader = qdp.QuantumDataLoader(batch_size=16).backend(backend).source(dataset, **options).shuffle()
    seen = []
    for states, labels in loader:
        assert_states(states, "amplitude", ROWS[labels])
        seen += labels.tolist()
    assert sorted(seen) == [*range(40)] != seen


def test_a_data_set_of_images(cpu):
    pixels = np.random.default_rng(0).integers(1, 256, (3, 2, 2, 3), np.uint8)
    pictures = [Image.fromarray(image).quantize() for image in pixels]
    for data in (
        Listed([(picture, "cat") for picture in pictures]),
        hugging_face({"image": pictures, "label": [0, 1, 2]}),
    ):
        assert_states(cpu.encode(data), "amplitude", pixels.reshape(3, -1))
        assert cpu.encode(qdp.Images(data, mode="L")).shape == (3, 4)


def test_a_data_set_is_read_on_the_callers_thread(backend):
    dataset, engine = Listed(np.ones((300, 4096))), qdp.QdpEngine(backend=backend)
    for call in (
        engine.encode,
        engine.measure,
        qdp.fidelity_kernel,
        lambda data: [*engine.stream(data, batch_size=99)],
    ):
        call(dataset)
    next(engine.encode_pages(dataset, page_qubits=3))
    [*qdp.QuantumDataLoader().backend(backend).source(dataset)]
    assert dataset.threads == {threading.get_ident()}


def test_later_items_keep_their_digits(cpu):
    assert_states(cpu.encode(Listed([[1, 2], [0.1, 0.2]])), "amplitude", np.array([[1, 2], [0.1, 0.2]]))


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ([1, 2, 3], "shape"),
        ([1, None], "null"),
        (None, "null"),
        ([0, 0], "zero"),
        ([1j, 1], "complex"),
        ((np.ones(2),) * 3, "3 members"),
    ],
)
def test_a_bad_item_is_numbered(engine, item, message):
    dataset = Listed([[1, 2]] * 37 + [item, [1, 2]])
    loader = qdp.QuantumDataLoader().backend(engine.backend).source(dataset).shuffle()
    for call in (
        engine.encode,
        engine.measure,
        lambda data: [*engine.stream(data, batch_size=5)],
        lambda _: [*loader],
    ):
        with pytest.raises(qdp.InvalidInputError, match=f"^row 37: .*{message}") as caught:
            call(dataset)
        assert caught.value.row == 37


def test_a_checkpoint_knows_its_data_set_and_allows_a_random_transform():
    class Noisy(Listed):
        def __getitem__(self, row):
            return self.items[row] + np.random.random(8), row

    def loader(data):
        return qdp.QuantumDataLoader(batch_size=8).backend("cpu").source(data)

    assert len([*loader(Noisy(ROWS)).load_state_dict(loader(Noisy(ROWS)).state_dict())]) == 5
    with pytest.raises(qdp.InvalidInputError, match="another source"):
        loader(Listed(ROWS + 1)).load_state_dict(loader(Listed(ROWS)).state_dict())


def reusing():
    buffer = np.empty((10, 8))
    for start in range(0, 40, 10):
        buffer[:] = ROWS[start : start + 10]
        yield buffer


ITERATORS = {
    "arrays": lambda: iter(
        [ROWS[:10], ROWS[:0], ROWS[10:20].tolist(), torch.tensor(ROWS[20:30]), ROWS[30:].reshape(10, 2, 4)]
    ),
    "one buffer": reusing,
    "frames": lambda: (pd.DataFrame(part) for part in np.split(ROWS, 4)),
    "pairs": lambda: zip(np.split(ROWS, 4), np.split(ROWS, 4), strict=True),
    "DataLoader": lambda: DataLoader(TensorDataset(torch.tensor(ROWS), torch.arange(40)), 10),
    "IterableDataset": Once,
}


@pytest.mark.parametrize("kind", ITERATORS)
def test_an_iterator(engine, kind):
    make, expected = ITERATORS[kind], engine.encode(ROWS).to_numpy()
    for size, lengths in ((None, [40] if make is Once else [10] * 4), (3, [3] * 13 + [1]), (25, [25, 15])):
        batches = [*engine.stream(make(), batch_size=size)]
        assert [*map(len, batches)] == lengths
        assert np.allclose(joined(batches), expected)
    assert np.allclose(engine.measure(make()), engine.measure(ROWS))


def test_an_iterator_with_weights_for_each_row(engine):
    circuit = qdp.Circuit(1, 8, 1)
    circuit.ry(circuit.features[0] + circuit.weights[0], 0)
    weights = np.arange(41.0)[:, None]
    values = engine.measure(reusing(), encoding_method=circuit, weights=weights[:40])
    assert np.allclose(values, np.cos(ROWS[:, :1] + weights[:40]))
    for wrong in (weights, weights[:39]):
        with pytest.raises(qdp.InvalidInputError, match="weights for"):
            engine.measure(reusing(), encoding_method=circuit, weights=wrong)


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([ROWS, 0 * ROWS], "row 40: .*zero"),
        ([ROWS, ROWS[:, :7]], "row 40: .*7 values"),
        ([ROWS[0]], "flat"),
        ([], "no rows"),
        (["a.npy"], "arrays or tables"),
        ([pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [2], "a": [1]})], "row 1: .*columns"),
    ],
)
def test_a_bad_iterator(engine, batches, message):
    for call in (engine.measure, lambda data: [*engine.stream(data)]):
        with pytest.raises(qdp.QdpError, match=message):
            call(iter(batches))


def test_what_needs_all_rows_refuses_an_iterator(engine):
    for call in (
        engine.encode_batch,
        qdp.fidelity_kernel,
        lambda data: len(qdp.QuantumDataLoader().source(data)),
    ):
        for data in (reusing(), Once()):
            with pytest.raises(qdp.UnsupportedTypeError, match="stream or measure"):
                call(data)


@pytest.mark.parametrize("kind", ["array", "tensor", "file", "sparse", "on the device"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_loader_of_rows(engine, tmp_path, kind, dtype):
    np.save(tmp_path / "a.npy", cube := ROWS.reshape(40, 2, 4))
    device = engine.encode([1.0]).to_torch().device
    data = {
        "array": cube,
        "tensor": torch.tensor(cube),
        "file": tmp_path / "a.npy",
        "sparse": scipy.sparse.csr_array(ROWS),
        "on the device": torch.tensor(cube, device=device),
    }[kind]
    loader = qdp.QuantumDataLoader(batch_size=16).backend(engine.backend).dtype(dtype)
    loader.source(data, labels=np.arange(40)).rows()
    for each in (loader, loader, pickle.loads(pickle.dumps(loader)).shuffle(), loader.as_torch_dataset()):
        for rows, labels in each:
            assert (rows.dtype, rows.device) == (getattr(torch, dtype), device)
            assert rows.tolist() == ROWS[labels.tolist()].astype(dtype).tolist()
            rows.zero_()


@pytest.mark.parametrize("method", ["angle", qdp.encodings.ZFeatureMap(), qdp.Circuit(8, 8)])
def test_an_encoding_in_the_wrong_place(cpu, method):
    for call in (cpu.encode, cpu.encode_batch, cpu.stream, cpu.measure, qdp.fidelity_kernel):
        with pytest.raises(qdp.InvalidInputError, match=r"\((data|x), encoding_method="):
            call(ROWS, method)


class Made(torch.utils.data.Dataset):
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return 40

    def __getitem__(self, row):
        return self.make(row)


def loaded(data):
    [batch] = qdp.QuantumDataLoader().backend("cpu").source(data).rows()
    return batch


@pytest.mark.parametrize("scalar", [torch.tensor, np.array, np.float32, float])
@pytest.mark.parametrize(("kind", "width"), [(tuple, 2), (list, 2), (tuple, 3)])
def test_an_item_of_scalars_is_a_row(scalar, kind, width):
    rows = loaded(Made(lambda row: kind(scalar(row + k) for k in range(width))))
    assert rows.tolist() == np.add.outer(range(40), range(width)).tolist()


@pytest.mark.parametrize("zeros", [torch.zeros, np.zeros, lambda size: [0] * size])
def test_a_data_set_may_use_its_memory_again(zeros):
    features, label = zeros(2), np.zeros(())

    def fill(row):
        features[0] = label[()] = row
        return features, label

    rows, labels = loaded(Made(fill))
    assert rows[:, 0].tolist() == labels.tolist() == [*range(40)]


def test_the_labels_of_rows_are_tensors_beside_them(backend):
    loader = qdp.QuantumDataLoader().backend(backend).rows()
    for given in (np.arange(3), np.arange(3, dtype=">f8"), torch.arange(3), [False, True, True]):
        [(rows, labels)] = loader.source(np.ones((3, 2)), labels=given)
        assert (labels.device, labels.tolist()) == (rows.device, [*given])
    [(_, labels)] = loader.source(np.ones((2, 2)), labels=["a", "b"])
    assert labels.tolist() == ["a", "b"]
