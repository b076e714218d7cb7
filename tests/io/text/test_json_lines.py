import gc
import gzip
import io
import json
import math
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastsgd
from fastsgd import DataError, Dataset
from fastsgd.io.base import Block, Request
from fastsgd.io.formats import open_stdin
from fastsgd.io.jsonl import LINE
from fastsgd.io.jsonl import part as json_part
from fastsgd.io.resolve import open_source

sizes = pytest.mark.parametrize("chunk_bytes", [1, 2_000_000])


def lines(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


@sizes
@pytest.mark.parametrize("options", [{}, {"ensure_ascii": False, "separators": (",", ":")}])
def test_values_are_what_python_reads(read, chunk_bytes, options):
    rows = [
        {
            "t": 'é "x" \\ \n 😍 }{',
            "n": 1,
            "x": 1,
            "ok": True,
            "día": "2024-01-31",
            "v": [1, 2.5],
            "m": {"a": []},
        },
        {"m": {"a": ["z"]}, "x": -1.5e-7, "n": -(2**63), "t": "", "ok": None},
        {},
        {"late": 2**63 - 1, "m": None, "v": []},
    ]
    result = read(lines(rows, **options), chunk_bytes=chunk_bytes)
    names = ["t", "n", "x", "ok", "día", "v", "m", "late"]
    assert result.table == {name: [row.get(name) for row in rows] for name in names}
    assert result.types[:5] == ["string", "int64", "double", "bool", "string"]


def test_blank_lines_are_no_rows_but_count(read):
    result = read('\ufeff{"a": 1}\r\n\r\n \t\n  { "a" : 2 }  ')
    assert (result.table, result.lines) == ({"a": [1, 2]}, [1, 4])


def test_nan_is_missing_and_half_an_emoji_is_replaced(read):
    rows = [{"x": math.nan, "t": "NaN \\ud83d", "v": [math.nan, 1]}, {"x": 2, "t": "😍 \ud83d", "v": None}]
    assert read(lines(rows)).table == {
        "x": [None, 2],
        "t": ["NaN \\ud83d", "😍 \ufffd"],
        "v": [[None, 1], None],
    }


def test_numbers_that_no_type_holds_are_text_unless_wanted_as_numbers(read):
    content = lines([{"hash": 2**64 - 1, "id": 2**53 + 1, "x": math.nan}, {"hash": -3, "id": 0.5}])
    assert read(content).table == {
        "hash": [str(2**64 - 1), "-3"],
        "id": [str(2**53 + 1), "0.5"],
        "x": [None] * 2,
    }
    assert read(content, columns={"id": "number"}).table == {"id": [2.0**53, 0.5]}


@pytest.mark.parametrize("escaped", [True, False])
def test_lines_longer_than_pyarrow_takes_are_read_alike(read, escaped):
    long = "".join(np.random.default_rng(0).choice(['"', "\\", "\\u", "\n", "é", "😍", "word " * 70], 20_000))
    short = {"t": "a", "n": 1.5, "m": {"v": [1], "s": "b"}}
    rows = [short, {"t": long, "n": 2, "m": None}, short | {"m": {"v": [7] * 400_000, "s": long}}, short]
    assert read(lines(rows, ensure_ascii=escaped)).table == {key: [row[key] for row in rows] for key in short}
    assert read(lines([{"t": long + "\ud83d", "n": math.nan}])).table == {"t": [long + "\ufffd"], "n": [None]}


BAD = {
    '{"a": 1, "bogus": "cut': "ends before its object does",
    '{"a": 1} {"a": 2}': "not valid JSON from",
    '{"a": 1,}': "not valid JSON from",
    '{"a": 1.}': "not valid JSON from",
    '{"a": "tab\there"}': "not valid JSON from",
    '{"a": 1, "a": 2}': "twice",
    '{"a": 01}': "not valid JSON",
    "null": "not a JSON object",
    '[{"a": 1}': "not a JSON object",
    '{"a": "7"}': 'column "a": the value is a string, but in other lines it is a number',
    '{"a": {"b": 1}}': "is an object",
    '{"a": Infinity}': "infinite",
    '{"z": ' + "[" * 100_000 + "]" * 100_000 + "}": "nested past the limit of 32",
}


@sizes
@pytest.mark.parametrize("place", [0, 3])
@pytest.mark.parametrize("line", BAD, ids=lambda line: line[:20])
def test_a_bad_line_is_named_or_skipped(read, line, place, chunk_bytes):
    good = [f'{{"a": {n}}}' for n in range(5)]
    content = "\n" + "\n".join([*good[:place], line, *good[place:]])
    if line.startswith("[") and not place:
        content = "#" + content  # At the very top it would be the start of one JSON document.
    options = {"chunk_bytes": chunk_bytes, "skip_rows": 1}
    with pytest.raises(DataError, match=rf"data, line {place + 2}\b.*{BAD[line]}"):
        read(content, **options)
    result = read(content, skip_bad=True, **options)
    assert result.table == {"a": [*range(place), None, *range(place, 5)]}
    assert result.bad == [row == place for row in range(6)]


def test_a_damaged_line_is_bad_just_where_python_refuses_it(read):
    rng = np.random.default_rng(0)
    sound = '{"k": [1.5e3, -2, null, true], "s": "a\\"b\\\\", "m": {"n": {}, "l": [[], [{}]]}}'
    texts = []
    for at, mark in zip(
        rng.integers(1, len(sound), 3000), rng.choice(list('{}[]",:\\ -.e1x'), 3000), strict=True
    ):
        texts.append(sound[:at] + str(mark) * int(rng.integers(2)) + sound[at + rng.integers(2) :])

    def is_refused(text):
        try:
            return not json.loads(text)
        except ValueError:
            return True

    result = read("\n".join([sound, *texts]), columns={}, skip_bad=True)
    assert result.bad[1:] == list(map(is_refused, texts))


def test_a_key_that_is_not_read_may_hold_anything(read):
    rows = [
        {"a": 1, "m": {"s": "x", "o": 1}, "z": math.inf},
        {"a": 2, "m": {"s": "y", "o": "1"}, "z": [1, "x"]},
    ]
    table = read(lines(rows), columns={"a": "any", "m.s": "string", LINE: "any"}).table
    assert table == {"a": [1, 2], "m.s": ["x", "y"], LINE: lines(rows).splitlines(True)}


@pytest.mark.parametrize("content", ['[{"a": 1}, {"a": 2}]', '{\n  "a": [1, 2]\n}'])
def test_one_json_document_is_refused_as_such(read, content):
    with pytest.raises(DataError, match="one JSON document, not JSON Lines"):
        read(content)


def test_a_note_in_json_beside_the_shards_is_not_read_as_rows(tmp_path):
    for name in ("0.json", "1.json"):
        (tmp_path / name).write_text('{"a": 1}')
    assert len(open_source(tmp_path)) == 2
    (tmp_path / "stats.json").write_text('{"rows": 2}')
    with pytest.raises(DataError, match=r"stats\.json has no column in common"):
        open_source(tmp_path)


def test_keys_without_end_are_refused(read):
    with pytest.raises(DataError, match="over 50,000 different keys"):
        read(lines({"counts": {f"w{n}": 1}} for n in range(51_000)))


def test_a_key_that_a_pipe_shows_too_late_is_refused_only_if_it_would_be_read(monkeypatch):
    monkeypatch.setattr(json_part, "_LOOKAHEAD_BYTES", 1)
    content = gzip.compress((lines([{"a": 1, "t": "x" * 999}] * 1100) + '{"a": 0.5, "late": 1}\n').encode())

    def values(request):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return [
            value for parse in open_stdin().read(Block(0), request) for value in parse().columns["a"].tolist()
        ]

    assert values(Request({"a": "number"})) == [1] * 1100 + [0.5]
    with pytest.raises(DataError, match=r'line 1,101: the key "late" is new'):
        values(Request({"a": "number"}, every_column=True))


def test_a_key_first_seen_at_the_end_of_a_file_is_learned_from(tmp_path):
    rows = [{"pad": None, "x": n % 7, "y": n % 2} for n in range(60_000)]
    rows += [{"x": 0, "sign": 2 * (n % 2) - 1, "y": n % 2} for n in range(2000)]
    (tmp_path / "rows.jsonl.gz").write_bytes(gzip.compress(lines(rows).encode(), 1))
    model = fastsgd.train(Dataset(tmp_path / "rows.jsonl.gz", label="y", ignore="pad"))
    assert model.evaluate(pa.Table.from_pylist(rows[-2000:])).accuracy == 1


@pytest.mark.parametrize("form", ["jsonl", "parquet", "table"])
def test_fields_of_structs_are_columns_for_who_names_them(tmp_path, form):
    rows = [
        {"x": n % 3, "doc": {"site": {"name": "ab"[n % 2]}, "good": n % 2, "leak": n % 2}} for n in range(300)
    ]
    source = pa.Table.from_pylist(rows)
    if form != "table":
        pq.write_table(source, tmp_path / "parquet")
        (tmp_path / "jsonl").write_text(lines(rows))
        source = tmp_path / form
    model = fastsgd.train(Dataset(source, label="doc.good", categorical="doc.site.name"))
    assert set(model.weights()["name"].to_pylist()) == {
        "x",
        "x is missing",
        "doc.site.name=a",
        "doc.site.name=b",
        "intercept",
    }
    assert model.evaluate(source).accuracy == 1
    kept = pa.table(model.predict_batches(source, keep=["doc.leak", "doc"]))
    assert kept["doc"].to_pylist() == [row["doc"] for row in rows]
    assert kept["doc.leak"].to_pylist() == [0, 1] * 150


def test_reading_leaves_no_piece_for_the_garbage_collector(tmp_path):
    (tmp_path / "rows").write_text(lines([{"t": "x" * 999}] * 5000))
    (part,) = open_source(tmp_path / "rows")
    parses = part.read(Block(0), Request(chunk_bytes=100_000))
    next(parses)()
    gc.disable()
    tracemalloc.start()
    try:
        assert sum(parse().rows for parse in parses) > 4000
        assert tracemalloc.get_traced_memory()[0] < 1_000_000
    finally:
        tracemalloc.stop()
        gc.enable()
