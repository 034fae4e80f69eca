"""Columns that may be no features are never taken for features unasked."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import qdp
from qdp._command import main

ROWS = np.array([[3.0, 4], [4, 3]])


class Records(torch.utils.data.Dataset):
    def __init__(self, frame):
        self.records = frame.to_dict("records")

    def __len__(self):
        return len(self.records)

    def __getitem__(self, row):
        return self.records[row]


def written(write, name):
    return lambda frame, folder: (write(frame, folder / name), folder / name)[1]


SOURCES = {
    "pandas": lambda frame, _: frame,
    "dicts": lambda frame, _: Records(frame),
    "csv": written(lambda frame, path: frame.to_csv(path, index=False), "a.csv"),
    "parquet": written(pd.DataFrame.to_parquet, "a.parquet"),
    "arrow": written(pd.DataFrame.to_feather, "a.feather"),
    "partitions": written(lambda frame, path: frame.to_parquet(path, partition_cols=[frame.columns[0]]), "a"),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["id", "Index", "LABEL", "target", "class"])
@pytest.mark.parametrize("kind", SOURCES)
def test_such_a_column_must_be_settled(cpu, tmp_path, kind, name):
    data = SOURCES[kind](pd.DataFrame({name: [0, 1], "a": ROWS[:, 0], "b": ROWS[:, 1]}), tmp_path)
    loader = qdp.QuantumDataLoader().backend("cpu").rows()
    for call in (cpu.encode, cpu.measure, qdp.fidelity_kernel, lambda data: [*loader.source(data)]):
        with pytest.raises(qdp.InvalidInputError, match=f'"{name}".*columns'):
            call(data)
    with pytest.raises(qdp.InvalidInputError, match="columns"):
        [*pickle.loads(pickle.dumps(loader))]
    np.testing.assert_allclose(cpu.encode(data, columns=["a", "b"]).to_numpy(), ROWS / 5)
    assert cpu.encode(data, columns=[name, "a", "b"]).shape == (2, 4)
    [(rows, labels)] = loader.source(data, labels=name)
    assert (rows.tolist(), labels.tolist()) == (ROWS.tolist(), [0, 1])


@pytest.mark.filterwarnings("error::UserWarning")
def test_no_question_where_no_scalar_columns_are_chosen(cpu, tmp_path):
    frame = pd.DataFrame({"id": [0, 1], "year": [1, 2], "pixels": ROWS.tolist()})
    frame.to_parquet(tmp_path, partition_cols=["year"])
    for data in (frame, tmp_path):
        np.testing.assert_allclose(cpu.encode(data).to_numpy(), ROWS / 5)
    column = pytest.importorskip("polars").Series("index", [0, 1])
    assert cpu.encode_batch(column, 1, "basis").to_numpy().tolist() == [[1, 0], [0, 1]]


def test_the_command(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("id,a,b\n0,3,4\n1,4,3\n")
    arguments = ["encode", str(tmp_path / "a.csv"), "-o", str(tmp_path / "out.npy")]
    assert main(arguments)
    assert "columns" in capsys.readouterr().err
    assert not main([*arguments, "--exclude", "id"])
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), ROWS / 5, atol=1e-6)
