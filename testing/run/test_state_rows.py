"""Indexing and pickling a `QuantumTensor`."""

import copy
import pickle

import numpy as np
import pytest
import torch

import qdp

ROWS = np.random.default_rng(0).random((9, 4))


@pytest.fixture(params=["own", "out", "pytorch"])
def states(request, any_engine):
    made = any_engine.encode(ROWS, validate=False)
    if request.param == "pytorch":
        return qdp.QdpEngine(backend="pytorch", precision=any_engine.precision).encode(ROWS)
    return made if request.param == "own" else any_engine.encode(ROWS, out=torch.empty_like(made.to_torch()))


@pytest.mark.parametrize(
    "rows",
    [
        0,
        -1,
        np.int8(3),
        slice(None),
        slice(2, 5),
        slice(7, 99),
        slice(5, 2),
        slice(None, None, -2),
        [4, 4, -9, 2, 3, 8],
        [],
        torch.tensor([2, 1]),
        ROWS[:, 0] > 0.5,
    ],
    ids=str,
)
def test_rows_are_chosen_as_in_numpy(states, rows):
    chosen, expected = states[rows], states.to_numpy()[rows].reshape(-1, 4)
    assert isinstance(chosen, qdp.QuantumTensor)
    assert (chosen.shape, chosen.device, chosen.dtype) == (expected.shape, states.device, states.dtype)
    for values in (
        chosen.to_numpy(),
        torch.from_dlpack(chosen.__dlpack__(copy=True)).cpu(),
        chosen.to_torch().cpu(),
        torch.from_dlpack(chosen).cpu(),
        pickle.loads(pickle.dumps(chosen)).to_numpy(),
    ):
        assert np.array_equal(values, expected)


def test_consecutive_rows_are_a_view_that_keeps_its_memory(engine):
    states = engine.encode(ROWS)
    view, expected = states[2:6][1], states.to_numpy()[3].copy()
    assert view.to_torch().data_ptr() == states.to_torch()[3].data_ptr()
    del states
    engine.encode(ROWS + 1)
    assert np.array_equal(view.to_numpy()[0], expected)


def test_a_wrong_index(states):
    assert len([*states]) == 9
    for rows in (9, -10, [0, 9], 1.5, [[0]], [True], "a", 2**70):
        with pytest.raises(IndexError):
            states[rows]
    with pytest.raises(TypeError, match="rows alone"):
        states[0, 1]


def test_a_pickle_holds_the_values(states):
    for restored in (pickle.loads(pickle.dumps(states)), copy.deepcopy(states)):
        assert (restored.device, restored.dtype) == (states.device, states.dtype)
        assert np.array_equal(restored.to_numpy(), states.to_numpy())
        restored.to_torch().zero_()
        assert states.to_numpy().any()


def test_a_pickle_from_an_absent_gpu_opens_on_the_host(cpu):
    restore, [state] = cpu.encode(ROWS).__reduce__()
    assert restore(state | {"device": "cuda:999"}).device == "cpu"
    with pytest.raises(qdp.InvalidInputError, match="update qdp"):
        restore(state | {"version": 2})
