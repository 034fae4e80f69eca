"""CSV as people save it: the clean result, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest

import qdp
from testing.samples import assert_states

pytest.importorskip("duckdb")
ROWS = np.array([[1.5, 2], [3, -4]])


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "a.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n3,-4",
        "a,b\n1.5,2\n3,-4\n",
        "a;b\n1.5;2\n3;-4\n",
        '"a ""x""","b"\n"1.5","2"\n"3","-4"\n',
        "1.5, 2\n3, -4\n",
        "\ufeff1.5,2\r\n3,-4\r\n",
        "\n\na,b\n\n1.5,2\n\n3,-4\n\n\n",
        "Measurements\na,b\n1.5,2\n3,-4\n",
        "Measurements\n1.5,2.0\n3,-4\n",
        pd.DataFrame(ROWS).to_csv(),
        pd.DataFrame(ROWS, columns=["a", "b"], index=["x", "y"]).to_csv(),
        "Unnamed: 0,a,b\n0,1.5,2\n1,3,-4\n",
    ],
)
def test_the_clean_result(cpu, saved, text):
    assert_states(cpu.encode(saved(text)), "amplitude", ROWS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (pd.DataFrame(ROWS).to_csv(index=False), "could be a header"),
        ("1,x\n3,4\n", "could be a header"),
        ("a;b\n1,5;2\n3,5;4,5\n", "decimal commas"),
        ("1,5\t2,5\n3,5\t4,5\n", "decimal commas"),
        ('"1,5","2,5"\n"3,5","4,5"\n', "decimal commas"),
        ("a\n1,5\n2,5\n", "decimal commas"),
        ('"a","b"\n"1",1.5,2\n"2",3,4\n', "index"),
        ("Measurements,\na,b\n1,2\n3,4\n", "title row"),
        ("1\n\n2\n", "row 1: .*blank line"),
        ("1,2\n3,4,5\n6,7,8\n", "row 1: .*equal length"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "row 2: .*equal length"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "row 1: .*equal length"),
        ("a,b\n1,2\n3,oops\n", "row 1: column 'b' has the text 'oops'"),
        ("1,2\n#N/A,4\n5,6\n", "row 1: .*'#N/A'"),
        ("a,b\n1,2\n3,\n", 'row 1: column "b" has a null'),
        ("a,kind\n1,cat\n2,dog\n", '"kind" \\(Utf8\\)'),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
        pytest.param("a,b\n" + "1,2\n" * 30_000 + "x,3\n", 'Line: 30002.*column "a"', id="late text"),
    ],
)
def test_a_message_that_names_the_cause(cpu, saved, text, message):
    with pytest.raises(qdp.QdpError, match=rf"a\.csv: .*{message}"):
        cpu.encode(saved(text))


def test_columns_settle_a_header_of_numbers(cpu, saved):
    frame = pd.DataFrame(ROWS)
    for text in (frame.to_csv(index=False), frame.assign(kind=["cat", "dog"]).to_csv()):
        assert_states(cpu.encode(saved(text), columns=["1", "0"]), "amplitude", ROWS[:, ::-1])


def test_a_late_fraction_is_not_rounded(cpu, saved):
    result = cpu.encode(saved("a,b\n" + "1,2\n" * 30_000 + "1.5,2\n"))
    assert np.allclose(result.to_numpy()[-1], [0.6, 0.8])


def test_empty_cells_as_zeros(cpu, saved):
    result = cpu.encode(saved("a,b,c\n1,,\n,2,\n"), null_handling="fill_zero")
    assert_states(result, "amplitude", np.array([[1, 0, 0], [0, 2, 0]]))


def test_public_files_without_a_header(cpu, public_data):
    for path in (public_data / "qml-benchmarks").glob("*.csv"):
        assert_states(cpu.encode(path), "amplitude", np.loadtxt(path, delimiter=","))
