import csv
import io
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastsgd.core.errors import DataError
from fastsgd.io.base import Block, Request
from fastsgd.io.csv import syntax
from fastsgd.io.files import File
from fastsgd.io.formats import open_file

ROWS = [
    ["price", "city", "n", "y"],
    ["1.5", "Köln", "3", "no"],
    ["", "a, b", "12", "yes"],
    ["-2.25", "", "7", "no"],
]
TABLE = {
    "price": [1.5, None, -2.25],
    "city": ["Köln", "a, b", None],
    "n": [3, 12, 7],
    "y": ["no", "yes", "no"],
}
LONG = 60_000  # rows that reach well past the sample


def saved(rows=ROWS, **options):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **options}).writerows(rows)
    return text.getvalue()


CLEAN = saved()
FORMS = {
    "clean": CLEAN,
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "hive": saved(delimiter="\x01"),
    "decimal commas": saved(delimiter=";").replace(".", ","),
    "quoted decimal commas": saved([[cell.replace(".", ",") for cell in row] for row in ROWS]),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "crlf": saved(lineterminator="\r\n"),
    "cr": saved(lineterminator="\r"),
    "no last line end": CLEAN.rstrip(),
    "end-of-file mark": CLEAN + "\x1a",
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "latin-1": CLEAN.encode("latin-1"),
    "spaces": saved(delimiter="|", quoting=csv.QUOTE_ALL).replace("|", " , "),
    "spaces in quotes": saved([[f" {cell}\u00a0" for cell in row] for row in ROWS]),
    "padded bars": saved(delimiter="|").replace("|", " | "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n \n\n") + ",,,\n,,,\n",
    "title": "Sales, by city\n\n" + CLEAN,
    "padded title": "Report,,,\n,,,\n" + CLEAN,
    "details": "# Exported: 2024-01-01\nRows,3,,\n" + CLEAN,
    "groups of columns": "Offer,,Result,\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "excel's separator line": "sep=;\n" + saved(delimiter=";"),
    "trailing separator": saved(lineterminator=",\n"),
    "trailing separator in the rows": saved(ROWS[:1]) + saved(ROWS[1:], lineterminator=",\n"),
    "trailing separator in the header": saved(ROWS[:1], lineterminator=",\n") + saved(ROWS[1:]),
    **{
        na: saved([[cell or na for cell in row] for row in ROWS])
        for na in ("NA", "?", "null", " N/A ", "\\N")
    },
}


@pytest.mark.parametrize("chunk_bytes", [1, 2_000_000])
@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_read_as_the_clean_file(read, form, chunk_bytes):
    result = read(FORMS[form], chunk_bytes=chunk_bytes)
    assert result.table == TABLE
    assert result.types == ["double", "string", "int64", "string"]
    assert result.layout.named


@pytest.mark.parametrize("top", ["", "|1x3 a title\n", "Report,,,\n", "# a, b\n\n"])
@pytest.mark.parametrize("end", ["\n", ",\n"])
def test_columns_without_a_header_go_by_position(read, top, end):
    result = read(top + saved(ROWS[1:], lineterminator=end))
    assert result.table == {f"c{at}": values for at, values in enumerate(TABLE.values())}
    assert not result.layout.named


@pytest.mark.parametrize(
    ("content", "options", "names", "rows"),
    [
        ("0,1,2\n.5,.1,1\n.2,.3,0\n", {}, ["0", "1", "2"], 2),
        ("0,1,2\n3,4,5\n6,7,8\n", {}, ["c0", "c1", "c2"], 3),
        ("0,1,y\n5,1,1\n2,3,0\n", {}, ["0", "1", "y"], 2),
        (",x\n0,1.5\n1,2.5\n", {}, ["c0", "x"], 2),
        ("Kind,2019,2020\na,1,2\nb,3,4\n", {"expected_names": ("kind",)}, ["Kind", "2019", "2020"], 2),
        ("7,8\n1,2\n", {"header": True}, ["7", "8"], 1),
        ("x,y\na,b\n", {"header": False}, ["c0", "c1"], 2),
        ("1,2\nx,y\n3,4\n", {"skip_rows": 1}, ["x", "y"], 1),
        ("y,text\n" + "".join(f"{'ab'[n % 2]},t{n}\n" for n in range(50)), {}, ["y", "text"], 50),
        ("".join(f"{'ab'[n % 2]},t{n}\n" for n in range(50)), {}, ["c0", "c1"], 50),
        ("y,text\nham,hi\n", {"expected_names": ("y",)}, ["y", "text"], 1),
        ("spam,buy\nham,hi\n", {"expected_names": ("c1",)}, ["c0", "c1"], 2),
        (",sex,y\n0,m,yes\n1,f,no\n2,m,no\n", {}, ["c0", "sex", "y"], 3),
        (",5,9\n" + "".join(f"{7 * n % 31},1,2\n" for n in range(30)), {}, ["c0", "5", "9"], 30),
        (",5,9\n" + "".join(f"{n}.5,1,2\n" for n in range(30)), {}, ["c0", "c1", "c2"], 31),
        (",5,9\n7,1,2\n3,4,5\n", {}, ["c0", "c1", "c2"], 3),
        (
            "Land,1960,1965,1970\nAruba,4.8,4.6,4.4\nChad,6.2,6.3,6.4\n",
            {},
            ["Land", "1960", "1965", "1970"],
            2,
        ),
        ("a,1960,1961,1962\nb,1970,1971,1972\n", {}, ["c0", "c1", "c2", "c3"], 2),
        ("ID,y\nID,a\n" + "".join(f"x{n},{'ab'[n % 2]}\n" for n in range(50)), {}, ["ID", "y"], 51),
        ("NA,a\n1,b\n2,c\n", {}, ["c0", "c1"], 3),
        ("x,y\n", {}, ["x", "y"], 0),
        ("x\n1\n2\n", {}, ["x"], 2),
        ("1,5;2,5\n3,5;4,5\n", {}, ["c0", "c1"], 2),
        ("1,x;y,2\n3,z;w,4\n", {}, ["c0", "c1", "c2"], 2),
        (" 1.5  2 0\n-3.5 14 1 \n", {}, ["c0", "c1", "c2"], 2),
        ("1|2|a b\n0|4|c d\n", {}, ["c0", "c1", "c2"], 2),
        ("1:2:3\n4:5:6\n", {"delimiter": ":"}, ["c0", "c1", "c2"], 2),
        ("PAR1,PAR2\n1,2\n", {}, ["PAR1", "PAR2"], 1),
        ("1,2,\n3,4,\n", {"expected_names": ("c2",)}, ["c0", "c1", "c2"], 2),
    ],
)
def test_the_header_and_the_delimiter_are_found(read, content, options, names, rows):
    result = read(content, **options)
    assert (result.layout.schema.names, len(result.lines)) == (names, rows)


def test_a_header_above_mostly_short_rows_is_not_blamed_for_them(read):
    with pytest.raises(DataError, match=r"line 2.* has 3 cells, but the table has 4"):
        read("id,a,b,c\n1,2,x\n2,3,y\n3,4,x\n4,5,y,9\n", expected_names=("b",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("spam,buy\nham,hi\n", "line 1: .*may be a header or a row.*header=True"),
        ("x,x\n1,2\n", 'two columns named "x"'),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", "line 1: .*has 2 cells, but the table has 3.*skip_rows"),
        ("1,2\n1,2,3\n4,5,6\n7,8,9\n", "line 1: .*has 2 cells"),
        ("a,b,c\n1,2,3\n4,5\n7,8,9\n", 'line 3: "4,5" has 2 cells.*on_bad_row="skip"'),
        ("a,b,c\n1,x,\n2,y, z,\n3,w,k\n", "line 3: .*has 4 cells"),
        ("a,b\nkg,m\n1,2\n3,4\n5,6\n", 'line 2, column "a": "kg" is not a number.*units'),
        ("k,v,y\na,1,no\nb,2,yes\nTotal,3,\n", "line 4: the last line holds totals"),
        ("x,8,2\n1,2,3\n4,5,6\n7,8,9\n", 'line 1, column "c0".*header=True'),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


@pytest.mark.parametrize("delimiter", ",\t;")
def test_any_text_survives_a_round_trip(read, delimiter):
    @settings(max_examples=60)
    @given(
        st.lists(st.text('ab ,;\t"\n\\é\x1f\x1b', max_size=8), min_size=1, max_size=12), st.integers(1, 200)
    )
    def check(texts, chunk_bytes):
        content = saved(
            [["n", "text", "y"], *([n, text, 1] for n, text in enumerate(texts))], delimiter=delimiter
        )
        options = {"delimiter": delimiter, "quote": '"', "header": True, "skip_rows": 0}
        result = read(content, None, {"text": "string"}, chunk_bytes, **options)
        assert result.table["text"] == [text.strip(" \t\n") or None for text in texts]
        assert result.lines == [2 + n + "".join(texts[:n]).count("\n") for n in range(len(texts))]

    check()


def test_quoted_prose_may_span_lines(read):
    texts = ["one\ntwo, three", 'say "hi",\r\nthen go', "plain"] * 5
    for rows in (
        [["y", "text"], *(["ham", text] for text in texts)],
        [["text", "y"], *([t, 1] for t in texts)],
    ):
        assert read(saved(rows), expected_names=("y",)).table["text"] == [t.replace("\r", "") for t in texts]


def test_quotes_escaped_with_a_backslash(read):
    assert read('n,text\n1,"say \\"hi\\", go"\n2,b\n').table["text"] == ['say "hi", go', "b"]


def test_quotes_that_are_text_are_kept(read):
    texts = ['"Hi" he said', '"never closed', "plain", 'closed" here', '"whole"', '5" tall']
    assert read("".join(f"ham\t{text}\n" for text in texts)).table["c1"] == texts
    assert read('n,t\n1,"a"\n', quote="none").table["t"] == ['"a"']
    assert read("n,t\n1,'a, b'\n", quote="'").table["t"] == ["a, b"]


@pytest.mark.parametrize("chunk_bytes", [1, 2_000_000])
@pytest.mark.parametrize("later", ["3,c,0\n", '3,"c",0\n', '3,c",0\n', '3,c,0"\n'])
def test_an_unclosed_quote_never_swallows_rows(read, later, chunk_bytes):
    content = "n,t,y\n" + '0,"a, b",1\n' * 9 + '1,"open,1\n2,b,0\n' + later + "4,d,1\n"
    with pytest.raises(DataError, match=r'line 11: a quote in .*quote="none"'):
        read(content, chunk_bytes=chunk_bytes)
    result = read(content, None, {"n": "number"}, chunk_bytes, skip_bad=True)
    assert result.table["n"] == [0] * 9 + [None, 2, 3, 4]


def test_a_quote_left_open_holds_a_bounded_stretch(tmp_path):
    path = tmp_path / "data"
    path.write_text('n,t\n0,"a, b"\n1,"open\n' + "2,some text\n" * 1_500_000)
    part = open_file(File.local(str(path)))
    rows = [parse().rows for parse in part.read(Block(0), Request({"n": "number"}, skip_bad=True))]
    assert sum(rows) == 1_500_002
    assert max(rows) < 500_000


def test_columns_may_change_far_into_the_file(read):
    content = "n,late,y,none\n" + "1,,0,\n" * LONG + "2.5,7,1.0,\n"
    result = read(content, columns={"n": "number", "late": "number", "y": "any", "none": "any"})
    assert result.types == ["int64", "int64", "int64", "null"]
    assert [values[-2:] for values in result.table.values()] == [[1, 2.5], [None, 7], [0, 1], [None, None]]
    assert result.chunks[-1].columns.schema.field("y").type == pa.int64()
    assert read(content).table["n"][-1] == 2.5
    assert read(content.replace(",7,", ",word,")).types[1] == "string"
    assert read(content.replace("1,,0", "1,None,0")).table["late"][-2:] == [None, 7]
    with pytest.raises(
        DataError, match=r'data, line 60,003, column "n": "many" is not a number.*categorical'
    ):
        read(content + "many,1,1,\n")


def test_latin_1_may_show_only_far_into_the_file(read):
    assert read(("n,t\n" + "1,abc\n" * LONG + "2,café €\n").encode("cp1252")).table["t"][-1] == "café €"


@pytest.mark.parametrize("chunk_bytes", [1, 2_000_000])
def test_skipped_lines_stay_as_null_rows_in_order(read, chunk_bytes):
    content = "x,t\n1,a\n2\n\n3,b\nten,c\n4,d,e\n5,f\n6,g\n"
    result = read(content, chunk_bytes=chunk_bytes, skip_bad=True)
    assert result.table == {"x": [1, None, 3, None, None, 5, 6], "t": ["a", None, "b", "c", None, "f", "g"]}
    assert result.bad == [value is None for value in result.table["x"]]
    assert result.lines == [2, 3, 5, 6, 7, 8, 9]
    assert 'line 3: "2" has 1 cell,' in next(chunk.bad.first for chunk in result.chunks if chunk.bad)


def test_only_requested_columns_are_read(read):
    assert read("a,b,c\n1,2,007\n2,3,8\nx,4,9\n", columns={"c": "number", "b": "string"}).table == {
        "c": [7, 8, 9],
        "b": ["2", "3", "4"],
    }
    assert read("a,b\n1,2\n3,4\n", columns={}).chunks[0].columns.num_rows == 2
    with pytest.raises(DataError, match=r'no column "prize"\. Did you mean "price"'):
        read(CLEAN, columns={"prize": "number"})


def test_wide_tables_are_read_up_to_the_limit(read, monkeypatch):
    values = np.random.default_rng(0).integers(0, 99, (20, 1000))
    content = saved(values.tolist())
    np.testing.assert_array_equal(np.array(list(read(content).table.values())).T, values)
    uses = {f"c{at}": "number" for at in range(999, 0, -2)}
    table = read(content + "x," * 999 + "x\n", columns=uses, skip_bad=True).table
    assert table == read(content + "," * 999 + "NA\n", columns=uses).table
    np.testing.assert_array_equal([column[:-1] for column in table.values()], values.T[:0:-2])
    monkeypatch.setattr(syntax, "MAX_COLUMNS", 500)
    with pytest.raises(DataError, match="1,000 columns, more than the limit of 500"):
        read(content)


def test_memory_follows_the_chunk_size(tmp_path):
    path = tmp_path / "data"
    path.write_text("x,t,y\n" + '1.5,"a, b",1\n2,c,0\n' * 400_000)
    part = open_file(File.local(str(path)))
    part.layout()
    tracemalloc.start()
    sizes = [parse().columns.nbytes for parse in part.read(Block(0), Request(chunk_bytes=200_000))]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 100_000 < max(sizes) < 300_000
    assert peak < 1_500_000


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("adult/adult.data", {"header": None, "skipinitialspace": True}),
        ("adult/adult.test", {"header": None, "skipinitialspace": True, "skiprows": 1}),
        ("criteo/train.csv", {"dtype": {f"C{n}": str for n in range(1, 27)}}),
        ("criteo/test.csv", {"dtype": {f"C{n}": str for n in range(1, 27)}}),
        ("higgs/binary.train", {"header": None, "sep": "\t"}),
        ("letter/test.csv", {"header": None}),
        ("sms_spam/train.tsv", {"header": None, "sep": "\t", "quoting": csv.QUOTE_NONE}),
        ("sms_spam/test.tsv", {"header": None, "sep": "\t", "quoting": csv.QUOTE_NONE}),
    ],
)
def test_public_sets_need_no_options_to_equal_pandas(read, real_data, name, options):
    frame = pd.read_csv(real_data / name, na_values=["?"], **options)
    result = read((real_data / name).read_bytes())
    assert result.layout.named == ("header" not in options)
    for values, (_, column) in zip(result.table.values(), frame.items(), strict=True):
        assert values == [None if pd.isna(x) else x.strip() if isinstance(x, str) else x for x in column]
