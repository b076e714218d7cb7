"""Text as XGBoost, VW, R, spreadsheets and archivers write it."""

import io
import lzma
import warnings
import zipfile

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from fastsgd import DataError, Dataset, FastSGDWarning
from fastsgd.app.conversion.convert import convert
from fastsgd.core.resources import Resources
from fastsgd.io.base import Block, Request
from fastsgd.io.resolve import open_source
from fastsgd.io.text.dialect import Dialect
from tests.io.text.test_vw import rows_of as vw_rows

pytestmark = pytest.mark.filterwarnings("error::fastsgd.FastSGDWarning")
FRAME = pd.DataFrame({"x": [0.5, -1.25, 3.0], "city": ["Oslo", "San Jose, CA", "Łódź"], "y": [1, 0, 1]})


def chunks_of(source, dialect=None, **request):
    parts = open_source(source, dialect=dialect)
    return [parse() for part in parts for parse in part.read(Block(0), Request(**request))]


def libsvm_rows(tmp_path, text, **request):
    (tmp_path / "data").write_text(text)
    rows = []
    for chunk in chunks_of(tmp_path / "data", **request):
        indptr, indices, values = (array.tolist() for array in chunk.sparse)
        pairs, weights = list(zip(indices, values, strict=True)), chunk.weights
        for row, label in enumerate(chunk.labels.tolist()):
            rows.append((label, 1 if weights is None else weights[row], pairs[indptr[row] : indptr[row + 1]]))
    return rows


def test_unsorted_indices_are_sorted_with_their_values(tmp_path):
    rng = np.random.default_rng(0)
    lines = [[(int(at), at / 2) for at in rng.choice(500, size, replace=False)] for size in range(200)]
    text = "".join("1 " + " ".join(f"{at}:{value}" for at, value in line) + "\n" for line in lines)
    assert libsvm_rows(tmp_path, text, chunk_bytes=9000) == [(1, 1, sorted(line)) for line in lines]


@pytest.mark.parametrize("own_labels", [True, None, False])
@pytest.mark.parametrize(
    ("labels", "rest", "pairs"),
    [
        (["-1", "1"], "3:2", [(3, 2)]),
        (["0.0", "1.0"], "4:1 3:2", [(3, 2), (4, 1)]),
        (["0", "1"], "qid:7 3:2 # x", [(3, 2)]),
        (["0", "1", "2"], "0:5\t1:2", [(0, 5), (1, 2)]),
        (["0"] * 2000 + ["1"], "1:2 2:3", [(1, 2), (2, 3)]),
        (["1"] * 2000 + ["-1"], "2:3", [(2, 3)]),
    ],
    ids=["signs", "fractions", "qid", "classes", "sorted by label", "positives first"],
)
def test_a_label_may_have_a_weight(tmp_path, labels, rest, pairs, own_labels):
    rows = [
        (label, 0.5 + at % 3) for label in labels for at in range(1 if len(label) < 9 < len(labels) else 3)
    ]
    rows += rows[-1:] * 3
    text = "# note\n" + "".join(f"{label}:{weight} {rest}\n" for label, weight in rows) + "1 3:4\n"
    expected = [(float(label), weight, pairs) for label, weight in rows] + [(1, 1, [(3, 4)])]
    assert libsvm_rows(tmp_path, text, own_labels=own_labels) == expected


def test_lines_that_read_either_way_are_weighted_only_where_labels_are_needed(tmp_path):
    text = "0:1 5:1\n1:1 6:1\n" * 5
    for own_labels in (False, None):
        assert libsvm_rows(tmp_path, text, own_labels=own_labels)[1] == (None, 1, [(1, 1), (6, 1)])
    with pytest.warns(FastSGDWarning, match="read as label:weight"):
        assert libsvm_rows(tmp_path, text, own_labels=True)[1] == (1, 1, [(6, 1)])


@pytest.mark.parametrize(
    "text", ["1:0.5 2:3\n", "0:-2 1:3\n", "0:2 1:3\n1:4\n", "3:1 9:1\n4:1 9:1\n", "4:2 1:3\n"]
)
def test_a_file_without_labels_is_not_taken_for_weighted(tmp_path, text):
    assert {label for label, _, _ in libsvm_rows(tmp_path, text * 9, own_labels=True)} == {None}


def test_a_bad_weight_is_named(tmp_path):
    with pytest.raises(DataError, match='line 4: "-1:x" is not a label and its weight'):
        libsvm_rows(tmp_path, "-1:2 3:1\n" * 3 + "-1:x 3:1\n")


def test_converting_keeps_the_weights_of_labels(tmp_path):
    (tmp_path / "0").write_text("-1:2.5 3:1\n1:4 2:1\n")
    for source, target in (("0", "1.parquet"), ("1.parquet", "2.parquet")):
        convert(
            Dataset(tmp_path / source),
            str(tmp_path / target),
            "parquet",
            Resources.resolve("256MB", 1, None, False),
            None,
        )
        table = pq.read_table(tmp_path / target).to_pydict()
        assert (table["label"], table["weight"]) == ([-1, 1], [2.5, 4])


# But for the last three, in which VW finds no label, these are as `vw --audit` shows them.
@pytest.mark.parametrize(
    ("line", "row"),
    [
        ("1 |a:2 c:Łódź x:3 | n:nancy", (1, 1, None, [("a^c^Łódź", 1), ("a^x", 6), ("^n^nancy", 1)])),
        ("1 2 0 'tag |a x", (1, 2, "tag", [("a^x", 1)])),
        ("-1 'tag |a x", (-1, 1, "tag", [("a^x", 1)])),
        ("7\t-1 |a x", (-1, 1, None, [("a^x", 1)])),
        ("user 7\t-1 2 'tag|a\tx:2\ty", (-1, 2, "tag", [("a^x", 2), ("a^y", 1)])),
        ("1\t|a x", (1, 1, None, [("a^x", 1)])),
        ("1\t'tag |a x", (1, 1, "tag", [("a^x", 1)])),
        ("1\t2\t|a\tx", (1, 2, None, [("a^x", 1)])),
    ],
)
def test_vw_lines(read, line, row):
    assert vw_rows(read(f"{line}\n" * 3)) == [row] * 3


@pytest.mark.parametrize("value", ["1.5kg", "$3", "€3", "\u22121", "-inf", "Infinity", "a:b"])
def test_a_number_badly_written_is_no_string_value(read, value):
    with pytest.raises(DataError, match=r"line 2: .* is not a finite number, or a word"):
        read(f"1 |a x:1\n1 |a x:{value}\n")


@pytest.mark.parametrize("chunk_bytes", [1, 2_000_000])
def test_a_word_among_the_numbers_of_a_feature_is_a_bad_row(read, chunk_bytes):
    text = "1 |a x:2.5 c:oslo |b x:rome\n" * 30 + "1 |a c:7 x:NA\n1 |a x:1\n"
    with pytest.raises(DataError, match=r'line 31: "NA" is not a number, as the other values of "a\^x" are'):
        read(text, chunk_bytes=chunk_bytes)
    assert read(text, chunk_bytes=chunk_bytes, skip_bad=True).bad == [False] * 30 + [True, False]


def test_base_predictions_are_not_ignored_in_silence(read):
    with pytest.warns(FastSGDWarning, match="line 2: base predictions are ignored"):
        assert len(vw_rows(read("1 1 0 |a x\n1 1 -0.7 |a x\n"))) == 2


R_ROWS = [
    ("a", 0.5, "Oslo", "TRUE"),
    ("b c", "NA", 'Smith, \\"J\\"', "FALSE"),
    ("7", "1e+05", "Rome", "TRUE"),
]


@pytest.mark.parametrize("row_names", [True, False])
@pytest.mark.parametrize("sep", [" ", "\t", ",", ";"])
def test_a_table_as_r_writes_it(read, sep, row_names):
    lines = [['"x"', '"home town"', '"y"']]
    lines += [[f'"{name}"'] * row_names + [str(x), f'"{city}"', y] for name, x, city, y in R_ROWS]
    assert read("".join(sep.join(line) + "\n" for line in lines)).table == {
        "x": [0.5, None, 1e5],
        "home town": ["Oslo", 'Smith, "J"', "Rome"],
        "y": [True, False, True],
    }


@pytest.mark.parametrize("columns", [["x", "city", "y"], ["city", "word"], ["x"]])
@pytest.mark.parametrize("index", [[3, 1, 2], ["r1", "r2", "r3"]])
def test_row_names_without_a_header_cell_are_no_column(read, columns, index):
    frame = FRAME.assign(word=list("abc")).set_axis(index)[columns]
    text = frame.to_csv(sep="\t", index_label=False)
    assert read(text, expected_names=columns[:1]).table == frame.to_dict("list")


@pytest.mark.parametrize("first", [["0.5", "1.5", "2.5"], ["1", "1", "2"]])
def test_a_header_that_lost_a_name_is_not_taken_for_one_of_r(read, first):
    with pytest.raises(DataError, match="line 1"):
        read("a,b\n" + "".join(f"{cell},2,3\n" for cell in first))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["12.5%", "-3%", "0", "", ".5%", "1e-05%"], [0.125, -0.03, 0, None, 0.005, 1e-7]),
        (["12,5 %", "(2,5%)", "NA", "100\u00a0%"], [0.125, -0.025, None, 1]),
        ([f"{n}%" for n in range(30)], [n / 100 for n in range(30)]),
    ],
)
def test_percentages_are_fractions(read, cells, values):
    assert read("n\tx\n" + "".join(f"1\t{cell}\n" for cell in cells)).table["x"] == pytest.approx(values)


def test_a_few_whole_percentages_are_categories_unless_named_as_numbers(read):
    text = "n,x\n" + "1,10%\n1,25%\n" * 9
    assert read(text).table["x"][:2] == ["10%", "25%"]
    assert read(text, columns={"x": "number"}).table["x"][:2] == [0.1, 0.25]


def test_a_number_among_percentages_is_on_no_known_scale(read):
    with pytest.raises(DataError, match=r'line 32, column "x": "5" has no % sign'):
        read("n,x\n" + "".join(f"1,{n}.5%\n" for n in range(30)) + "1,5\n", chunk_bytes=1)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return sink.getvalue()


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.zip", lambda path: FRAME.to_csv(path, index=False)),
        ("a.tsv.xz", lambda path: FRAME.to_csv(path, index=False, sep="\t")),
        (
            "a.csv",
            lambda path: pl.from_pandas(FRAME).write_csv(path, separator=" ", quote_style="non_numeric"),
        ),
        ("a.csv.zst", lambda path: duckdb.connect().from_df(FRAME).write_csv(str(path), compression="zstd")),
    ],
)
def test_what_data_frame_libraries_write(tmp_path, name, write):
    write(tmp_path / name)
    assert chunks_of(tmp_path / name)[0].columns.to_pydict() == FRAME.to_dict("list")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
@pytest.mark.parametrize("line", ["1,2\n", "1 1:2\n", "1 |xl/ x\n"])
def test_one_file_in_a_zip_among_those_that_archivers_add(read, method, line):
    members = {
        "d/": "",
        "d/README.txt": "Hello",
        "d/a": line * 3000,
        "__MACOSX/d/._a": "\0",
        "d/.DS_Store": "\0",
    }
    assert read(zipped(members, method), chunk_bytes=5000).lines == list(range(1, 3001))


def test_a_damaged_archive_is_refused(read):
    text = b"".join(b"%d,2\n" % n for n in range(30_000))
    stored, xz = zipped({"a": text}, zipfile.ZIP_STORED), lzma.compress(text, preset=0)
    for content in (stored[:-30], stored.replace(b"29999,2", b"29999,3"), xz + xz[:20] + b"?" + xz[21:]):
        with pytest.raises(DataError, match=r"data cannot be read.*damaged"):
            read(content, skip_bad=True)


def test_an_encrypted_zip_is_named(read):
    content = bytearray(zipped({"a": "1,2\n"}))
    content[content.rindex(b"PK\x01\x02") + 8] |= 1
    with pytest.raises(DataError, match="is encrypted"):
        read(bytes(content))


@pytest.mark.parametrize("text", ["n,city\n1,Oslo\n2,Łódź\n", "1 |a x\n1 |a y\n1 |a Łódź z\n"])
def test_an_assumed_encoding_is_named_once_for_all_shards(tmp_path, text):
    for name in "ab":
        (tmp_path / name).write_bytes(text.encode("cp1250"))
    with warnings.catch_warnings(record=True, action="always") as seen:
        chunks_of(tmp_path, Dialect(), chunk_bytes=1)
        chunks_of(tmp_path, Dialect(encoding="cp1250"))
    (message,) = (str(warning.message) for warning in seen)
    assert "a, line 3: the text is not UTF-8. Its encoding is assumed to be Windows-1252" in message
    assert '"£ódŸ"' in message


@pytest.mark.parametrize(
    ("header", "names"),
    [("age,,,,sick", ["age", "c1", "c2", "c3", "sick"]), ("sick,,,,", ["sick", "c1", "c2", "c3", "c4"])],
)
def test_a_header_may_leave_most_columns_blank(read, header, names):
    rows = "".join(f"{n},{n}.5,{n}.25,7,{n % 2}\n" for n in range(6))
    assert list(read(f"Survey,,,,\n{header}\n{rows}", expected_names=["sick"]).table) == names


@pytest.mark.parametrize(
    ("text", "expected", "names"),
    [
        ('size town kind\n3 "La Paz" a\n4 Lima b\n5 Quito a\n', [], ["size", "town", "kind"]),
        ("town kind\nCusco a\nLima b\nQuito a\nLima a\n", ["kind"], ["town", "kind"]),
        ("full name\nAda Byron\nAlan Turing\nKurt Gödel\n", ["full name"], ["full name"]),
    ],
)
def test_spaces_separate_a_table_that_has_words(read, text, expected, names):
    assert list(read(text, expected_names=expected).table) == names
