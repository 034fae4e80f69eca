"""CSV as people save it: the clean result, or a message that names the cause."""

import csv
import io
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qdp
from testing.samples import assert_states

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
        "1.5,2,\n3,-4,\n",
        "a,b,\n1.5,2,\n3,-4,\n",
        "a,b\n1.5,2,\n3,-4,\n",
        "a,b\n1.5,2\n   \n3,-4\n \t\n",
        "a,b\r\n1.5,2\n3,-4\r",
        "a b\n1.5 2\n3 -4\n",
        "  1.5    2\n  3.0   -4 \n",
        "a|b\n1.5|2\n3|-4\n",
        "# a,b\n1.5,2\n3,-4\n",
        "sep=;\na;b\n1.5;2\n3;-4\n",
        '"a, in m","b\nin s"\n+1.5,2.\n3E0,-4\n',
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
        ("Measurements,May\na,b\n1,2\n3,4\n", "title row"),
        ("1\n\n2\n", "row 1: .*blank line"),
        ("1,2\n3,4,5\n6,7,8\n", "row 1: .*equal length"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "row 2: .*equal length"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "row 1: .*equal length"),
        ("a,b\n1,2\n3,oops\n", "row 1: column 'b' has the text 'oops'"),
        ("1,2\n#N/A,4\n5,6\n", "row 1: .*'#N/A'"),
        ("a,b\n1,2\n3,\n", 'row 1: column "b" has a null'),
        ("a,kind\n1,cat\n2,dog\n", '"kind" \\(Utf8\\)'),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
        pytest.param(
            "a,b\n" + "1,2\n" * 30_000 + "x,3\n", "row 30000: column 'a' has the text 'x'", id="late text"
        ),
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


def labelled(path, **options):
    """The features, as amplitudes, and the labels."""
    loader = qdp.QuantumDataLoader(batch_size=10**6).backend("cpu").dtype("float64").source(path, **options)
    [(states, labels)] = loader
    return states, labels.tolist()


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1,5;2\n3;-4\n", {"decimal": ","}),
        ('"1,5",2\n3,-4\n', {"decimal": ","}),
        ("0,1\n1.5,2\n3,-4\n", {"header": True}),
        ("7,8\n9,9\n1.5,2\n3,-4\n", {"skip_rows": 2}),
        ("1.5:2\n3:-4\n", {"delimiter": ":"}),
        ("größe,b\n1.5,2\n3,-4\n".encode("cp1252"), {"text_encoding": "cp1252"}),
        ("a\tb\r\n1.5\t2\r\n3\t-4\r\n".encode("utf-16"), {"text_encoding": "utf-16"}),
    ],
)
def test_an_error_names_the_option_that_settles_it(cpu, saved, text, options):
    path = saved(text)
    if "skip_rows" not in options:
        with pytest.raises(qdp.QdpError, match=next(iter(options))):
            cpu.encode(path)
    given = qdp.CsvFile(path.rename(path.with_suffix(".anything")), **options)
    assert_states(cpu.encode(pickle.loads(pickle.dumps(given))), "amplitude", ROWS)


@pytest.mark.parametrize(
    "options",
    [
        {"header": 0},
        {"delimiter": ",,"},
        {"delimiter": '"'},
        {"decimal": ";"},
        {"skip_rows": -1},
        {"text_encoding": "rot13"},
    ],
)
def test_a_bad_option(options):
    with pytest.raises(qdp.InvalidInputError, match=next(iter(options))):
        qdp.CsvFile("a.csv", **options)


def test_numbers_that_could_be_names_or_positions(cpu, saved):
    path, rows = saved("7,1,2\n8,3,3\n9,3,1\n"), np.array([[1, 2], [3, 3], [3, 1]])
    with pytest.raises(qdp.QdpError, match="header"):
        cpu.encode(path, columns=[1, 2])
    with pytest.raises(qdp.QdpError, match="header"):
        labelled(path, labels=2)
    assert_states(cpu.encode(qdp.CsvFile(path, header=False), columns=[1, 2]), "amplitude", rows)
    assert_states(cpu.encode(path, columns=["1", "2"]), "amplitude", rows[1:])
    assert_states(cpu.encode(saved("2019,2020\n1.5,2\n3,-4\n"), columns=[2019, 2020]), "amplitude", ROWS)


def test_a_position_without_a_header(saved):
    states, labels = labelled(saved("cat,1.5,2\ndog,3,-4\n"), labels=0)
    assert_states(states, "amplitude", ROWS)
    assert labels == ["cat", "dog"]


def test_an_apostrophe_is_no_quote(saved):
    assert labelled(saved("w,a\n'twas,1\nx,2\ncats',3\n"), labels="w")[1] == ["'twas", "x", "cats'"]


@pytest.mark.parametrize("first", [",,", "NA,NaN,null", "?,,?"])
def test_a_first_line_of_nulls_is_a_row(cpu, saved, first):
    result = cpu.encode(saved(f"{first}\n1,2,3\n4,NA,6\n"), None, "angle", null_handling="fill_zero")
    assert_states(result, "angle", np.array([[0, 0, 0], [1, 2, 3], [4, 0, 6]]))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([2**53 + 1, -1], None),
        ([2**64 - 1, 0], None),
        ([0.5, 2.0], None),
        (["T", "F"], None),
        (["yes", "no"], None),
        ([True, False], None),
        (["NA", "EU", "null", "?"], None),
        (["F"] * 30_000 + ["M"], None),
        ([1] * 30_000 + ["x"], ["1"] * 30_000 + ["x"]),
        (["a"] * 30_000 + ['"b,c"'], ["a"] * 30_000 + ["b,c"]),
    ],
    ids=lambda cells: str(cells and cells[-2:]),
)
def test_labels_are_exact(saved, cells, expected):
    _, labels = labelled(saved("x,y\n" + "".join(f"1,{cell}\n" for cell in cells)), labels="y")
    assert repr(labels) == repr(expected or cells)


def test_words_of_truth_as_features(cpu, saved):
    result = cpu.encode(saved("a,b,c\nT,yes,True\nF,no,False\n"), None, "angle")
    assert_states(result, "angle", np.array([[1, 1, 1], [0, 0, 0]]))


def test_names_keep_their_case_and_an_empty_column_its_place(cpu, saved):
    assert_states(cpu.encode(saved("y,Y\n2,1.5\n-4,3\n"), columns=["Y", "y"]), "amplitude", ROWS)
    with pytest.raises(qdp.InvalidInputError, match='"c" has a null'):
        cpu.encode(saved("a,b,c\n1,2,\n3,4,\n"))


WORDS = st.text("ab'\",;| \né", max_size=6).map(lambda text: f"x{text}z")


@settings(max_examples=300)
@given(
    rows=st.integers(2, 4).flatmap(
        lambda width: st.lists(
            st.lists(st.integers(-999, 999).map(lambda n: n / 8 + 1e-3), min_size=width, max_size=width),
            min_size=1,
            max_size=6,
        )
    ),
    delimiter=st.sampled_from(",;\t| "),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    ends=st.lists(st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\n  \n"]), min_size=7, max_size=7),
    words=st.none() | st.lists(WORDS, min_size=6, max_size=6),
    title=st.sampled_from(["", "\ufeff", "\n", "Measurements\n"]),
    has_header=st.booleans(),
    has_spare=st.booleans(),
)
def test_any_dialect_gives_each_record_as_one_row(
    tmp_path_factory, rows, delimiter, quoting, ends, words, title, has_header, has_spare
):
    width, text = len(rows[0]), title
    words = words and [" ".join(word.split()) if delimiter == " " else word for word in words[: len(rows)]]
    records = [[*row, words[at]] if words else row for at, row in enumerate(rows)]
    for record, end in zip(
        [[f"c{at}" for at in range(len(records[0]))]] * has_header + records, ends, strict=False
    ):
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, quoting=quoting).writerow(record)
        text += line.getvalue().removesuffix("\r\n") + delimiter * has_spare + end
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_bytes(text.encode())
    # Alone, a record that has a word could as well be a header.
    source = qdp.CsvFile(path, header=False) if words and len(rows) == 1 and not has_header else path
    if words:
        states, labels = labelled(source, labels=f"c{width}" if has_header else width)
        assert labels == words
    else:
        states = qdp.QdpEngine(backend="cpu").encode(source)
    assert_states(states, "amplitude", np.array(rows))


def test_a_title_as_wide_as_the_table_is_skipped(cpu, tmp_path):
    (path := tmp_path / "report.csv").write_text("Report,,\nMarch,,\nwidth,height,depth\n3,4,0\n1,0,0\n")
    for data in (path, qdp.CsvFile(path, skip_rows=2), qdp.CsvFile(path, header=True)):
        assert cpu.encode(data).to_numpy()[0, 1] == 0.8


@pytest.mark.parametrize("lengths", [(3, 9000, 120_000, 5), (120_000, 3, 9000, 5)])
def test_files_that_are_kept_beside_files_that_are_not(cpu, tmp_path, lengths):
    numbers = np.arange(1, sum(lengths) + 1)
    for name, part in zip("abcd", np.split(numbers, np.cumsum(lengths)[:-1]), strict=True):
        (tmp_path / f"{name}.csv").write_text("u,v,y\n" + "".join(f"{each},1.25,{each}\n" for each in part))
    loader = qdp.QuantumDataLoader(batch_size=50_000).backend("cpu").dtype("float64")
    states, labels = zip(*loader.source(tmp_path, labels="y"), strict=True)
    values = np.concatenate([batch.to_numpy().real for batch in states])
    assert np.array_equal(np.concatenate(labels), numbers)
    assert np.allclose(1.25 * values[:, 0] / values[:, 1], numbers, rtol=1e-12)
    with (tmp_path / "d.csv").open("a") as file:
        file.write("oops,1,1\n")
    with pytest.raises(qdp.InvalidInputError, match=r"d\.csv") as caught:
        cpu.encode(tmp_path)
    assert caught.value.row == len(numbers)


def test_a_loader_does_not_hold_its_buffer_twice(run_python, tmp_path):
    """The rows take 61 MiB and fit one buffer. The parser's share is what Arrow allocates."""
    (tmp_path / "a.csv").write_text("".join(f"{row}" + ",0.2500000" * 63 + "\n" for row in range(125_000)))
    peak = run_python("""
        import numpy as np, pyarrow, qdp

        loader = qdp.QuantumDataLoader().backend("cpu").source("a.csv").shuffle()
        numbers = np.concatenate([rows[:, 0].tolist() for rows in loader.rows()])
        assert np.array_equal(np.sort(numbers), np.arange(125_000))
        print(pyarrow.default_memory_pool().max_memory())
    """)
    assert int(peak) < 48 << 20


def values_of(data, **options):
    loader = qdp.QuantumDataLoader().backend("cpu").dtype("float64").null_handling("fill_zero").rows()
    return np.concatenate([*loader.source(data, **options)]).tolist()


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a,b\n1,2\n3,4\n,\n,\n", [[1, 2], [3, 4]]),
        ('a;b\r\n1;2\r\n ; \r\n\r\n"";""\r\n', [[1, 2]]),
        ("a,b\n1,2\n,\n3,4\n,\n", [[1, 2], [0, 0], [3, 4]]),
        ("a,b\n1,2\n" + ",\n" * 1_200_000, [[1, 2]]),
        ("a,b\n1,2\n" + ",\n" * 1_100_000 + "3,4\n", [[1, 2], *[[0, 0]] * 1_100_000, [3, 4]]),
        (",\n,\na,b\n1,2\n", [[1, 2]]),
        (",\n1,2\n3,4\n", [[0, 0], [1, 2], [3, 4]]),
        ("Report,,\n,,\na,b,c\n1,2,0\n", [[1, 2, 0]]),
        ("Report,,\nof May,,\na,b,c\n1,2,0\n", [[1, 2, 0]]),
        ("a,,\n1,2,3\n", [[1, 2, 3]]),
        ('a\n1\n""\n', [[1], [0]]),
    ],
    ids=range(11),
)
def test_records_of_delimiters_alone(saved, text, rows):
    loader = qdp.QuantumDataLoader(batch_size=1 << 20).backend("cpu").null_handling("fill_zero").rows()
    assert np.concatenate([*loader.source(saved(text))]).tolist() == rows


@pytest.mark.parametrize("delimiter", [",", " ", "\t", ";"])
def test_the_header_that_numpy_writes(tmp_path, delimiter):
    np.savetxt(path := tmp_path / "a.txt", ROWS, delimiter=delimiter, header=f"x{delimiter}y")
    assert values_of(path) == ROWS.tolist()
    assert values_of(path, columns=["y", "x"]) == values_of(path, columns=[1, 0]) == ROWS[:, ::-1].tolist()


@pytest.mark.parametrize("first", ["-,-", "#N/A,#DIV/0!", "missing,NA", ".,--"])
def test_a_first_line_of_placeholders_is_ambiguous(cpu, saved, first):
    path = saved(f"{first}\n1.5,2\n3,-4\n")
    with pytest.raises(qdp.FileFormatError, match="header=True"):
        cpu.encode(path)
    assert values_of(qdp.CsvFile(path, header=True)) == ROWS.tolist()


@pytest.mark.parametrize("delimiter", [",", " "])
def test_complex_numbers_get_a_short_message(cpu, tmp_path, delimiter):
    np.savetxt(path := tmp_path / "a.txt", np.full((5, 64), 0.1 - 2j), delimiter=delimiter)
    with pytest.raises(qdp.FileFormatError, match=r"complex numbers.*\.npy") as caught:
        cpu.encode(path)
    assert len(str(caught.value)) < 200 + len(str(path))


def test_a_pass_that_outgrew_the_room_is_not_kept_in_part():
    from qdp._inputs.csv.tables import Tables

    tables, batches = Tables(None, None), [pa.record_batch({"x": [float(at)]}) for at in range(4)]
    tables._room, passing = 0, tables._keeping(("file",), iter(batches))
    seen = [next(passing), next(passing)]
    tables._room = 1 << 20  # As when another file's layout is dropped meanwhile.
    assert [*seen, *passing] == batches
    assert tables._kept.get(("file",), batches) == batches


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("label_bytes", [0, 1 << 30])
def test_labels_stay_with_their_rows_through_plain_and_quoted_blocks(saved, monkeypatch, place, label_bytes):
    monkeypatch.setattr("qdp._inputs.csv.values._LABEL_BYTES", label_bytes)
    numbers = np.arange(400_000)
    frame = pd.DataFrame({"a": numbers, "b": numbers / 2})
    frame.insert(place, "y", [f"n{each}" for each in numbers])
    frame.loc[200_000, "y"] = "with, comma"
    loader = qdp.QuantumDataLoader(batch_size=70_000).backend("cpu").rows()
    loader.source(saved(frame.to_csv(index=False)), labels="y")
    for _ in range(2):
        rows, labels = map(np.concatenate, zip(*loader, strict=True))
        assert np.array_equal(rows, frame[["a", "b"]])
        assert labels.tolist() == frame["y"].tolist()


def test_labels_too_many_to_keep_are_left_out_of_later_passes(saved, monkeypatch):
    from qdp._inputs.csv import records, values

    monkeypatch.setattr(values, "_LABEL_BYTES", 0)
    path, asked, columns = str(saved("a,b,y\n" + "1,2,cat\n" * 3)), [], records.columns
    table = values.Table(path, qdp.CsvFile(path), values.Selection(label="y"))
    monkeypatch.setattr(records, "columns", lambda *given: asked.append(given[4]) or columns(*given))
    assert [*table.features(None, [])] == [*table.features(None, [])]
    assert asked == [2, None]
    assert [*table.labels("y", pa.string())][-1]["y"].to_pylist() == ["cat"] * 3


def test_a_misspelled_label_is_named_before_what_it_does_to_the_features(saved):
    with pytest.raises(qdp.InvalidInputError, match='no column "knid"'):
        len(qdp.QuantumDataLoader().source(saved("a,b,kind\n1,2,cat\n3,4,dog\n"), labels="knid"))


def test_a_byte_that_is_no_text_is_reported_after_the_rows_before_its_block(cpu, saved):
    path, rows = saved(b"1.5,2.5\n" * 700_000 + b"\xff,1\n"), 0
    with pytest.raises(qdp.FileFormatError, match="text_encoding"):  # noqa: PT012
        for batch in cpu.stream(path, batch_size=10_000):
            rows += len(batch)
    assert 500_000 <= rows <= 700_000
