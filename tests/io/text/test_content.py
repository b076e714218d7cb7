import bz2
import gzip
import io
import lzma
import sys

import numpy as np
import pyarrow as pa
import pytest

from fastsgd.core.errors import DataError, FastSGDWarning, SettingError
from fastsgd.io.base import Block, Request
from fastsgd.io.formats import open_stdin
from fastsgd.io.text.dialect import Dialect

CODECS = {"gzip": gzip.compress, "bz2": bz2.compress, "zstd": lambda x: pa.compress(x, "zstd", asbytes=True)}
CODECS |= {"xz": lambda x: lzma.compress(x, preset=0), "lz4": lambda x: pa.compress(x, "lz4", asbytes=True)}
LINES = {"table": "{},1\n", "sparse": "{} 1:1\n", "terms": "{} |a x\n"}
codecs, kinds = pytest.mark.parametrize("codec", CODECS), pytest.mark.parametrize("kind", LINES)


def text(kind, rows=50_000):
    return "".join(map(LINES[kind].format, range(rows)))


def numbers(chunks):
    return np.concatenate([c.columns["c0"] if c.labels is None else c.labels for c in chunks]).tolist()


@pytest.fixture
def pipe(monkeypatch):
    class Pipe(io.BytesIO):
        def readinto(self, into):
            return super().readinto(memoryview(into)[:5000])

    return lambda content: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Pipe(content)))


@codecs
@kinds
def test_every_member_of_a_compressed_file_is_read(read, codec, kind):
    content = text(kind).encode("utf-16" if codec == "gzip" else "utf-8")
    result = read(b"".join(map(CODECS[codec], (content[:1001], b"", content[1001:]))), chunk_bytes=100_000)
    assert result.layout.kind == kind
    assert numbers(result.chunks) == list(range(50_000))


@codecs
@kinds
@pytest.mark.parametrize("kept", [12, 5000, -1])
def test_a_truncated_compressed_file_is_refused(read, codec, kind, kept):
    with pytest.raises(DataError, match=r"data cannot be read.*truncated"):
        read(CODECS[codec](text(kind).encode())[:kept], skip_bad=True)


def test_what_is_compressed_must_be_text(read):
    array = io.BytesIO()
    np.save(array, np.ones(3))
    for content, message in (
        (array.getvalue(), "holds a NumPy array"),
        (b"", "is empty"),
        (b'[{"a": 1}]', "JSON"),
    ):
        with pytest.raises(DataError, match=message):
            read(gzip.compress(content))


@kinds
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input_is_read_whole_and_once(pipe, kind, pack):
    pipe(pack(text(kind).encode()))
    part = open_stdin()
    assert (part.once, part.layout().kind) == (True, kind)
    assert numbers([parse() for parse in part.read(Block(0), Request())]) == list(range(50_000))
    with pytest.raises(DataError, match="standard input was already read"):
        list(part.read(Block(0), Request()))


def test_a_pipe_is_not_held_whole_to_type_an_empty_column(pipe):
    pipe(b"x,late\n" + b"1234567,\n" * 1_000_000 + b"1,2.5\n")
    part = open_stdin()
    assert part.layout().schema.field("late").type == pa.float64()
    assert sys.stdin.buffer.tell() < 5_000_000
    assert list(part.read(Block(0), Request()))[-1]().columns["late"][-1].as_py() == 2.5


def test_bad_standard_input_is_named(pipe):
    for content, message in ((b"", "is empty"), (gzip.compress(b"1,2\n" * 99)[:-4], "cannot be read")):
        pipe(content)
        with pytest.raises(DataError, match=f"standard input {message}"):
            open_stdin()


@kinds
@pytest.mark.parametrize("chunk_bytes", [1, 2_000_000])
def test_skipped_rows_still_count_as_lines(read, kind, chunk_bytes):
    result = read("some title\r\n\r\n9,9\r\n" + text(kind, 2), chunk_bytes=chunk_bytes, skip_rows=3)
    assert (numbers(result.chunks), result.lines) == ([0, 1], [4, 5])


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1251", "Москва"), ("gbk", "北京市"), ("shift_jis", "ありがとう")]
)
def test_other_scripts_need_their_encoding(read, encoding, word):
    content = f"n,city\n1,{word}\n".encode(encoding)
    with pytest.raises(DataError, match=r"line 2: the text is not UTF-8.*encoding="):
        read(content)
    assert read(content, encoding=encoding).table["city"] == [word]


def test_a_named_encoding_is_held_to(read):
    mixed = "n,t\n1,é\n".encode() + "2,é\n".encode("latin-1")
    with pytest.warns(FastSGDWarning, match="line 3: .* assumed"):
        assert read(mixed).table["t"] == ["é", "é"]
    with pytest.raises(DataError, match="line 3: the text is not UTF-8"):
        read(mixed, encoding="UTF8")
    with pytest.raises(DataError, match="not valid UTF-16"):
        read("n,t\n1,a\n".encode("utf-16")[:-1])


@pytest.mark.parametrize(
    "options",
    [
        {"header": "yes"},
        {"delimiter": ", "},
        {"delimiter": "\n"},
        {"decimal": ";"},
        {"quote": "ab"},
        {"quote": ";", "delimiter": ";"},
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"skip_rows": -1},
        {"skip_rows": "2"},
        {"na_values": [None]},
        {"na_values": {"x": "?"}},
        {"day_first": 1},
    ],
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(SettingError, match=f"{next(iter(options))}=.* must be"):
        Dialect(**options)


@pytest.mark.parametrize("padding", [4, 200_000])
def test_xz_members_may_be_padded_with_zeros(read, padding):
    members = (lzma.compress(half, preset=0) + bytes(padding) for half in (b"1,1\n2,", b"1\n"))
    assert numbers(read(b"".join(members)).chunks) == [1, 2]
