"""Which order each pass over a loader has: alone, with workers, in Lightning, and after resuming."""

import itertools
import logging

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader

import qdp

COUNT, SIZE = 40, 4
pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker|DataLoader|heckpoint|LeafSpec)")


def make():
    loader = qdp.QuantumDataLoader(batch_size=SIZE).backend("cpu").shuffle().seed(3)
    return loader.source(np.ones((COUNT, 2)), labels=np.arange(COUNT))


def seen(batches):
    return [row for _, labels in batches for row in labels.tolist()]


def order(epoch, loader=None):
    return seen((loader or make()).set_epoch(epoch))


@pytest.mark.parametrize("taken", [2, 3, COUNT // SIZE, None])
def test_pass_k_has_the_order_of_epoch_k(taken):
    loader = make()
    for epoch in range(3):
        rows = seen(itertools.islice(loader, taken))
        assert rows == order(epoch)[: taken and taken * SIZE]


def test_a_peek_changes_nothing():
    loader = make()
    before, _ = loader.state_dict(), (next(iter(loader)), iter(loader))[0]
    assert loader.state_dict() == before
    assert seen(loader) == order(0)


def test_a_pass_of_one_batch_counts():
    loader = make().batches(1)
    assert [seen([next(iter(loader))]) for _ in range(3)] == [order(epoch)[:SIZE] for epoch in range(3)]


def test_set_epoch_holds_the_order():
    loader = make().set_epoch(5)
    assert seen(loader) == seen(loader) == order(5) != order(6)


def test_a_shard_moves_on_only_with_its_last_batch():
    loader, expected = make().shard(1, 2), [order(epoch, make().shard(1, 2)) for epoch in range(2)]
    next(iter(loader))
    assert [seen(itertools.islice(loader, len(loader))) for _ in expected] == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_a_shard_never_repeats_a_pass_that_was_cut_short(workers):
    loader = make().shard(1, 2)
    outer = DataLoader(loader.as_torch_dataset(), None, num_workers=workers)
    first = seen(itertools.islice(outer, 3))
    next(iter(outer))
    with pytest.raises(qdp.InvalidInputError, match="set_epoch"):
        seen(outer)
    loader.set_epoch(0)
    assert seen(itertools.islice(outer, 3)) == first


def test_a_loop_of_peeks_gets_new_rows():
    loader, shard = make(), make().shard(0, 2)
    firsts = [seen([next(iter(loader))]) for _ in range(5)]
    assert firsts[2:] == [order(epoch)[:SIZE] for epoch in range(3)]
    with pytest.raises(qdp.InvalidInputError, match="set_epoch"):
        [next(iter(shard)) for _ in range(5)]


@pytest.mark.parametrize(
    ("wrap", "options", "message"),
    [
        (lambda own: own, {"batch_size": None, "in_order": False}, "in_order=False"),
        (lambda own: own, {"batch_size": 2}, "batch_size"),
        (lambda own: own + make().as_torch_dataset(), {"batch_size": None}, "another data set"),
    ],
)
def test_a_checkpoint_is_refused_where_the_place_is_unknown(wrap, options, message):
    loader = make()
    batches = iter(DataLoader(wrap(loader.as_torch_dataset()), num_workers=2, **options))
    next(batches), next(batches)
    with pytest.raises(qdp.InvalidInputError, match=message):
        loader.state_dict()
    assert [*batches]
    assert seen(make().load_state_dict(loader.state_dict())) == order(1)


def test_a_checkpoint_has_the_newest_pass():
    loader = make()
    older = iter(loader)
    next(older), next(older)
    newer = iter(loader)
    first = seen([next(newer)])
    next(older), next(older)
    assert first + seen(make().load_state_dict(loader.state_dict())) == order(1)


@pytest.mark.parametrize(
    ("context", "persistent"), [("fork", False), ("fork", True), ("spawn", False), ("spawn", True)]
)
@pytest.mark.linux
def test_workers_follow_the_epochs_and_resume_once(context, persistent):
    first = make()
    batches = iter(first)
    before = seen(itertools.islice(batches, 3))
    loader = make().load_state_dict(first.state_dict())
    outer = DataLoader(
        loader.as_torch_dataset(),
        None,
        num_workers=2,
        multiprocessing_context=context,
        persistent_workers=persistent,
    )
    assert before + seen(outer) == order(0)
    if context == "fork" or persistent:
        next(iter(outer))
        assert seen(itertools.islice(outer, 3)) == order(1)[: 3 * SIZE]
        assert seen(itertools.islice(outer, len(loader))) == order(2)
        loader.set_epoch(7)
    assert seen(outer) == order(7 if context == "fork" or persistent else 1)


def test_a_checkpoint_with_workers_has_what_was_taken():
    loader = make()
    batches = iter(DataLoader(loader.as_torch_dataset(), None, num_workers=2))
    before = seen(itertools.islice(batches, 3))
    assert before + seen(make().load_state_dict(loader.state_dict())) == order(0)


@pytest.fixture
def fit(tmp_path):
    """Trains in Lightning, and returns the rows of each epoch."""
    lightning = pytest.importorskip("lightning")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.rows = torch.nn.Parameter(torch.ones(1)), {}

        def transfer_batch_to_device(self, batch, *_):
            return batch

        def training_step(self, batch):
            self.rows.setdefault(self.current_epoch, []).extend(batch[1].tolist())
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def run(loader, resume=None, every=None, **options):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "{step}", save_top_k=-1, every_n_train_steps=every
        )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        model, trainer = Model(), lightning.Trainer(accelerator="cpu", callbacks=[saver], **quiet, **options)
        trainer.fit(model, loader, ckpt_path=resume and tmp_path / f"step={resume}.ckpt")
        return model.rows

    return run


WRAPPERS = {
    "bare": lambda loader: loader,
    "DataLoader": lambda loader: DataLoader(loader.as_torch_dataset(), None),
    "workers": lambda loader: DataLoader(loader.as_torch_dataset(), None, num_workers=2),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("limit", [None, 3])
def test_lightning_reshuffles(fit, wrapper, limit):
    rows = fit(WRAPPERS[wrapper](make()), max_epochs=3, limit_train_batches=limit)
    assert rows == {epoch: order(epoch)[: limit and limit * SIZE] for epoch in range(3)}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("limit", [None, 3])
def test_lightning_resumes_after_an_epoch(fit, wrapper, limit):
    fit(WRAPPERS[wrapper](make()), max_epochs=2, limit_train_batches=limit)
    rows = fit(
        WRAPPERS[wrapper](make()), 2 * (limit or COUNT // SIZE), max_epochs=4, limit_train_batches=limit
    )
    assert rows == {epoch: order(epoch)[: limit and limit * SIZE] for epoch in (2, 3)}


@pytest.mark.parametrize("step", [11, 14, 20])
def test_lightning_resumes_within_an_epoch(fit, step):
    fit(make(), every=step, max_epochs=2)
    rows = fit(make(), step, max_epochs=4)
    assert [*itertools.chain(*rows.values())] == [*order(1), *order(2), *order(3)][(step - 10) * SIZE :]


def test_batches_keeps_the_batch_size():
    assert [len(batch) for batch in qdp.QuantumDataLoader(batch_size=8).qubits(2).batches(2)] == [8, 8]


@pytest.mark.parametrize(
    "labels",
    [
        np.ma.masked_array([1, 2, 3], [0, 1, 0]),
        pa.array([1, None, 3]),
        pa.chunked_array([["a"], [None, "c"]]),
        pa.array([[1], [None], [3]]),
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Categorical(["a", None, "c"]),
        ["a", None, "c"],
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_a_null_label_is_refused_with_its_row(labels):
    with pytest.raises(qdp.InvalidInputError, match="null") as caught:
        list(qdp.QuantumDataLoader().source(np.ones((3, 2)), labels=labels))
    assert caught.value.row == 1


def test_batches_of_one_row_leave_none_out_unasked():
    loader = make().batches(size=1).shard(0, 3)
    with pytest.raises(qdp.InvalidInputError, match="1 of the 40 rows; call drop_last"):
        len(loader)
    checkpoint = loader.drop_last().state_dict() | {"drop_last": False, "batch": 3}
    assert len(seen(loader.load_state_dict(checkpoint))) == 10
