"""Python sequences, and arrays of every dtype, layout and producer."""

import array
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import qdp
from testing.samples import METHODS, NAMED, assert_states, joined, rows_for

REAL_DTYPES = [
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
]


def unaligned(rows):
    return np.frombuffer(b"x" + rows.tobytes(), rows.dtype, offset=1).reshape(rows.shape)


def field(rows):
    records = np.zeros(rows.shape, [("flag", "u1"), ("value", rows.dtype)])
    records["value"] = rows
    return records["value"]


LAYOUTS = {
    "list": np.ndarray.tolist,
    "list of arrays": list,
    "objects": lambda rows: rows.astype(object),
    "fortran": np.asfortranarray,
    "reversed": lambda rows: rows[::-1, ::-1].copy()[::-1, ::-1],
    "stepped": lambda rows: np.repeat(np.repeat(rows, 2, 0), 3, 1)[1::2, 2::3],
    "big-endian": lambda rows: rows.astype(rows.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "field": field,
    "masked": np.ma.array,
    "torch": torch.tensor,
}


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_host_layouts(any_engine, method):
    rows = rows_for(method, 4, 9)
    for arrange in LAYOUTS.values():
        assert_states(any_engine.encode(arrange(rows), 4, method), method, rows)


@pytest.mark.parametrize("layout", ["fortran", "reversed", "big-endian", "unaligned"])
@pytest.mark.parametrize(("qubits", "count"), [(8, 3000), (18, 3)])
def test_large_host_layouts(engine, layout, qubits, count):
    rows = rows_for("amplitude", qubits, count)
    assert_states(engine.encode(LAYOUTS[layout](rows)), "amplitude", rows)


@pytest.mark.parametrize("dtype", [*REAL_DTYPES, "bfloat16"])
def test_dtypes(any_engine, backend, dtype):
    for method, qubits in [*((name, 7) for name in NAMED), ("amplitude", 2)]:
        values = np.abs(rows_for(method, qubits, 6, reach=100)) % 100 + 1
        tensor = torch.tensor(values).to(getattr(torch, dtype))
        rows = tensor.double().numpy()
        for data in [tensor.to(backend)] + ([] if dtype == "bfloat16" else [tensor.numpy()]):
            assert_states(any_engine.encode(data, qubits, method), method, rows)


@pytest.mark.parametrize("method", NAMED)
@pytest.mark.parametrize("qubits", [3, 11])
def test_tensor_views(any_engine, place, method, qubits):
    rows = rows_for(method, qubits, 9, np.float32)
    tensor = place(rows)
    shifted = torch.cat([tensor.flatten()[:1], tensor.flatten()])[1:].view(tensor.shape)
    for view in (shifted, tensor.T.contiguous().T, tensor.repeat_interleave(2, 1)[:, ::2]):
        assert_states(any_engine.encode(view, qubits, method), method, rows)
    assert_states(any_engine.encode(tensor[:1].expand(4, -1), qubits, method), method, rows[[0] * 4])


def test_lazy_conjugates_and_negations(any_engine, place):
    rows = rows_for("amplitude", 4, 3).view(complex)
    assert_states(any_engine.encode(place(rows).conj()), "amplitude", rows.conj())
    assert_states(any_engine.encode(place(rows).conj().imag), "amplitude", -rows.imag)


def test_images_are_flattened(engine, place):
    images = np.random.default_rng(0).random((6, 3, 5, 4))
    for axes in [(0, 1, 2, 3), (0, 3, 1, 2), (3, 2, 1, 0)]:
        rows = images.transpose(axes).reshape(images.shape[axes[0]], -1)
        for data in (images.transpose(axes), place(images).permute(axes)):
            assert_states(result := engine.encode_batch(data), "amplitude", rows)
            assert np.array_equal(joined(engine.stream(data, batch_size=3)), result.to_numpy())
    with pytest.raises(qdp.InvalidInputError, match="encode_batch"):
        engine.encode(images)


def test_flat_data_is_one_sample_or_a_batch_of_indices(engine, place):
    for data in ([1, 2], place(np.array([1, 2]))):
        assert engine.encode(data).shape == (1, 2)
        assert engine.encode_batch(data, 2, "basis").to_numpy().argmax(1).tolist() == [1, 2]
    assert engine.encode(3, 2, "basis").to_numpy().tolist() == [[0, 0, 0, 1]]


def test_jax(engine, backend):
    jax = pytest.importorskip("jax")
    rows = rows_for("amplitude", 5, 4, np.float32)
    data = jax.device_put(rows, jax.devices(backend)[0])
    assert_states(engine.encode(data), "amplitude", rows)
    assert_states(engine.encode(data.astype("bfloat16")), "amplitude", torch.tensor(rows).bfloat16())


@pytest.mark.gpu
def test_cupy(precision):
    cupy = pytest.importorskip("cupy")
    engine = qdp.QdpEngine(backend="cuda", precision=precision)
    for method in NAMED:
        rows = rows_for(method, 9, 5)
        assert_states(engine.encode(cupy.asarray(rows)[::-1, ::-1], 9, method), method, rows[::-1, ::-1])


@pytest.mark.gpu
@pytest.mark.parametrize("count", [3, 9000])
def test_pinned_input(precision, count):
    rows = rows_for("amplitude", 12, count, np.float32)
    engine = qdp.QdpEngine(backend="cuda", precision=precision)
    assert_states(engine.encode(torch.tensor(rows).pin_memory()[1:]), "amplitude", rows[1:])


@pytest.mark.gpu
def test_gpu_data_on_a_cpu_engine(cpu):
    with pytest.raises(qdp.DeviceError, match="the data is on cuda:0"):
        cpu.encode(torch.ones(2, device="cuda"))


def test_a_producer_from_before_dlpack_1(cpu):
    class Old:
        def __dlpack__(self, stream=None):
            return torch.tensor([3.0, 4.0]).__dlpack__()

        def __dlpack_device__(self):
            return 1, 0

    assert_allclose(cpu.encode(Old()).to_numpy(), [[0.6, 0.8]])


@pytest.mark.parametrize(
    "data",
    [(3, 4), range(3, 5), array.array("h", [3, 4]), [Decimal(3), Fraction(4)], [3 * 10**30, 4 * 10**30]],
    ids=str,
)
def test_other_sequences(cpu, data):
    assert_allclose(cpu.encode(data).to_numpy(), [[0.6, 0.8]])


@pytest.mark.parametrize(
    "data",
    [
        [[1, 2], [3, None]],
        np.array([[1, 2], [3, None]]),
        np.ma.array([[1, 2], [3, 9]], mask=[[0, 0], [0, 1]]),
        list(np.ma.array([[1, 2], [3, 9]], mask=[[0, 0], [0, 1]])),
    ],
)
def test_nulls(cpu, data):
    with pytest.raises(qdp.InvalidInputError, match="null") as caught:
        cpu.encode(data)
    assert caught.value.row == 1
    assert_states(cpu.encode(data, null_handling="fill_zero"), "amplitude", np.array([[1, 2], [3, 0]]))


def test_a_null_row_becomes_zeros(cpu):
    result = cpu.encode([None, [1, 2]], 2, "angle", null_handling="FILL_ZERO")
    assert_states(result, "angle", np.array([[0, 0], [1, 2]]))


def test_ragged_rows(cpu):
    with pytest.raises(qdp.InvalidInputError, match="equal length") as caught:
        cpu.encode([[1, 2], [3, 4], [5]])
    assert caught.value.row == 2


@pytest.mark.parametrize(
    "data",
    [
        None,
        {1, 2},
        {"a": [1]},
        b"12",
        iter([1, 2]),
        ["1", "2"],
        [[1, 2], [3, "4"]],
        np.array(["1"]),
        np.array(["2020-01-01"], "datetime64[D]"),
        np.ones(2, np.longdouble),
        torch.ones(2, dtype=torch.float8_e5m2),
    ],
    ids=lambda data: type(data).__name__,
)
def test_what_is_not_numbers(cpu, data):
    with pytest.raises(qdp.UnsupportedTypeError):
        cpu.encode(data)


@pytest.mark.parametrize("method", NAMED[1:])
def test_only_amplitudes_may_be_complex(engine, method):
    with pytest.raises(qdp.UnsupportedTypeError, match="real values"):
        engine.encode([1j], 1, method)


def test_a_gradient_is_never_dropped_silently(engine, backend):
    tensor = torch.ones(2, 2, device=backend, requires_grad=True)
    for data in (tensor, list(tensor)):
        with pytest.raises(qdp.InvalidInputError, match=r"qdp\.torch"):
            engine.encode(data)
    with torch.no_grad():
        assert_states(engine.encode(tensor), "amplitude", tensor)
