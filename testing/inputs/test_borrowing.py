"""PyTorch's tensors, whose memory may move or be missing, and its files."""

import gc
import zipfile

import numpy as np
import pytest
import torch

import qdp
from testing.samples import assert_states, joined, rows_for

#: Each gives an iterator of states that is made from `x`, and the axis along which they join.
READERS = {
    "loader": ("iter(qdp.QuantumDataLoader(batch_size=64).backend(BACKEND).source(x))", 0),
    "large batches": ("iter(qdp.QuantumDataLoader(batch_size=1024).backend(BACKEND).source(x))", 0),
    "stream": ("engine.stream(x, batch_size=64)", 0),
    "pages": ("engine.encode_pages(x, page_qubits=8)", 1),
}
PRELUDE = """
import numpy as np, torch, qdp
from qdp._loader.batches import _COPIED_BYTES
_COPIED_BYTES["cuda"] = _COPIED_BYTES["cpu"][0], 1 << 20  # Else one copy would hold all rows.
BACKEND = {backend!r}
engine = qdp.QdpEngine(backend=BACKEND)
x = torch.rand(8192, 1024, device={device!r}) + 1
expected = engine.encode(x).to_numpy()
batches = {reader}
made = [next(batches).to_numpy()]
"""
PLACES = [
    ("cpu", "cpu"),
    ("pytorch", "cpu"),
    pytest.param("cuda", "cpu", marks=pytest.mark.gpu),
    pytest.param("cuda", "cuda", marks=pytest.mark.gpu),
]


@pytest.mark.parametrize(("backend", "device"), PLACES)
def test_a_tensor_that_moves_or_is_freed_while_it_is_read(run_python, backend, device):
    """A storage of this size is unmapped when it is freed."""
    program = ""
    for reader, axis in READERS.values():
        start = PRELUDE.format(backend=backend, device=device, reader=reader)
        for move in ("x.share_memory_()", "x.resize_(16384, 1024)"):
            program += f"""{start}{move}
litter = torch.full((8192, 1024), -1.0, device=x.device)
made += [batch.to_numpy() for batch in batches]
assert np.allclose(np.concatenate(made, {axis}), expected, atol=1e-6), {reader + move!r}
"""
        if backend != "pytorch" or not axis:  # PyTorch makes every page from its own copy.
            program += f"""{start}x.untyped_storage().resize_(0)
try:
    list(batches)
except qdp.UnsupportedTypeError:
    print("refused")
"""
    assert run_python(program).split() == ["refused"] * (3 if backend == "pytorch" else 4)


def test_a_loader_does_not_copy_a_tensor():
    x = torch.ones(300_000, 2)
    batches = iter(qdp.QuantumDataLoader(batch_size=100_000).backend("cpu").source(x))
    x[-1, 0] = 0
    assert joined(batches)[-1].tolist() == [0, 1]


def test_labels_and_out_follow_their_tensors(cpu):
    labels, out = torch.arange(100_000), torch.empty(50_000, 2, dtype=torch.complex128)
    loader = (
        qdp.QuantumDataLoader(batch_size=50_000).backend("cpu").source(np.ones((100_000, 2)), labels=labels)
    )
    states = cpu.encode(np.tile([3, 4], (50_000, 1)), out=out)
    labels.share_memory_(), out.share_memory_()
    assert np.array_equal(np.concatenate([batch for _, batch in loader]), np.arange(100_000))
    assert np.allclose(states.to_numpy(), [0.6, 0.8])


@pytest.mark.parametrize("name", ["cpu", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.linux
def test_a_tensor_without_memory_gives_its_values_or_an_error(run_python, name):
    program = f"""
        import warnings, numpy as np, torch, qdp
        from torch._subclasses import FakeTensorMode
        from torch.distributed.tensor import Replicate, distribute_tensor, init_device_mesh
        warnings.simplefilter("ignore")
        qdp.force_backend("{name}")
        engine, plain = qdp.QdpEngine(), torch.tensor([[3.0, 4], [1, 0]])
        freed, short = plain.clone(), torch.ones(99_999, 2)
        freed.untyped_storage().resize_(0), short.untyped_storage().resize_(8)
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        kinds = [
            freed,
            short,
            torch.masked.masked_tensor(plain, plain > -1),
            FakeTensorMode().from_tensor(plain),
            distribute_tensor(plain, init_device_mesh("cpu", (1,)), [Replicate()]),
            torch.nested.nested_tensor(list(plain), layout=torch.jagged),
            torch._efficientzerotensor(2, 2),
        ]
        calls = [
            engine.encode,
            lambda x: next(engine.stream(x)),
            lambda x: next(engine.encode_pages(x, page_qubits=1)),
            lambda x: next(iter(qdp.QuantumDataLoader().source(x))),
            lambda x: qdp.fidelity_kernel(x),
            lambda x: engine.encode(plain, out=x),
            lambda x: engine.encode([x[0], x[1]] if type(x) is torch.Tensor else x),
        ]
        for kind, x in enumerate(kinds):
            for call, run in enumerate(calls[: None if kind > 1 else -1]):
                try:
                    values = np.asarray(run(x))
                except (qdp.UnsupportedTypeError, qdp.InvalidInputError, qdp.DeviceError):
                    continue
                assert np.allclose(values, [[0.6, 0.8], [1, 0]]), (kind, call)
        for x in (freed, short):
            for encode in (qdp.torch.encode, qdp.torch_ref.encode):
                try:
                    encode(x, 1, "amplitude")
                except qdp.UnsupportedTypeError:
                    print("refused")
    """
    assert run_python(program, GLOO_SOCKET_IFNAME="lo").count("refused") == 4


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("order", [1, -1])
def test_a_repacked_pt_file(cpu, tmp_path, compression, order):
    rows = {name: torch.tensor(rows_for("amplitude", 3, count)) for name, count in [("a", 40), ("b", 50)]}
    torch.save(rows, tmp_path / "saved.pt")
    with (
        zipfile.ZipFile(tmp_path / "saved.pt") as old,
        zipfile.ZipFile(tmp_path / "a.pt", "w", compression) as new,
    ):
        for name in old.namelist()[::order]:
            new.writestr(name, old.read(name))
    for name, tensor in rows.items():
        assert_states(cpu.encode(tmp_path / "a.pt", columns=name), "amplitude", tensor)


def test_a_pt_file_is_not_loaded_whole(cpu, tmp_path, monkeypatch):
    torch.save({"a": torch.ones(9), "b": torch.nn.Parameter(torch.eye(4))}, tmp_path / "a.pt")
    monkeypatch.delattr("qdp._inputs.torch_files.load")
    assert np.array_equal(joined(cpu.stream(tmp_path / "a.pt", columns="b", batch_size=3)), np.eye(4))


def test_a_stream_lets_go_of_its_tensor(cpu):
    x = torch.ones(8, 2)
    storage = torch.multiprocessing.reductions.StorageWeakRef(x.untyped_storage())
    assert len(list(cpu.stream(x, batch_size=3))) == 3
    del x
    gc.collect()
    assert storage.expired()


@pytest.mark.parametrize("width", [8, 1024, 8192])
@pytest.mark.parametrize("is_pinned", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_copies_of_a_tensor_keep_its_values_and_row_numbers(engine, width, is_pinned):
    x = torch.tensor(rows_for("amplitude", 13, 1100)[:, :width])
    x = x.pin_memory() if is_pinned else x
    loader = qdp.QuantumDataLoader().backend(engine.backend).source(x, labels=np.arange(len(x)))
    for _ in range(2):
        states, labels = zip(*loader, strict=True)
        for batch, rows in zip(states, labels, strict=True):
            assert_states(batch, "amplitude", x[rows])
        x[700] *= 1e100
        loader.shuffle()
    x[1050, 1] = np.nan
    with pytest.raises(qdp.InvalidInputError, match="row 1050"):
        list(loader)
