import io
import pickle
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastsgd.core.errors import DataError, SettingError
from fastsgd.io.base import Request
from fastsgd.io.files import File
from fastsgd.io.formats import FORMATS, open_file

TABLE = pa.table({"x": [1.0, 2.0, 3.0]})


def written(write):
    sink = io.BytesIO()
    write(sink)
    return sink.getvalue()


def ipc(new, sink):
    with new(sink, TABLE.schema) as writer:
        writer.write_table(TABLE)


def zipped(members, sink):
    with zipfile.ZipFile(sink, "w") as archive:
        for member in members.split():
            archive.writestr(member, "{}")


SAMPLES = [
    ("npy", written(lambda sink: np.save(sink, np.ones((3, 2))))),
    ("parquet", written(lambda sink: pq.write_table(TABLE, sink))),
    ("arrow", written(lambda sink: ipc(pa.ipc.new_file, sink))),
    ("arrow", written(lambda sink: ipc(pa.ipc.new_stream, sink))),
    ("libsvm", b"# note\n1 1:2\n0\n1 4:1 # x\n"),
    ("csv", b"x,y\n1,2\n3,4\n5,6\n"),
    ("jsonl", b'{"x": 1}\n{}\n{"x": 3}\n'),
    ("fasttext", b"__label__a one\ntwo\n__label__b three\n"),
    ("vw", b"1 |a x:2\n-1 | y\n1 |a z\n"),
    ("libsvm", "1 1:2\n0\n1 4:1".encode("utf-16")),
    ("libsvm", (b"1" + b"".join(b" %d:0.25" % n for n in range(20_000)) + b"\n") * 3),
]
samples = pytest.mark.parametrize(("format", "content"), SAMPLES, ids=[name for name, _ in SAMPLES])


@pytest.fixture
def file(tmp_path):
    def file(content):
        (tmp_path / "data.bin").write_bytes(content)
        return File.local(str(tmp_path / "data.bin"))

    return file


def test_every_format_has_a_sample():
    assert {name for name, _ in SAMPLES} == set(FORMATS)


@samples
def test_the_format_is_found_from_the_content(file, format, content):
    for part in (open_file(file(content)), pickle.loads(pickle.dumps(open_file(file(content), format)))):
        assert type(part) is FORMATS[format].load()
    assert sum(parse().rows for block in part.blocks() for parse in part.read(block, Request())) == 3


@samples
def test_a_wrong_format_names_the_right_one(file, format, content):
    for wrong in set(FORMATS) - {format}:
        # Bars may be delimiters, and almost any lines may be texts without labels.
        if not {format, wrong} <= {"csv", "vw", "fasttext"} or wrong == "vw":
            with pytest.raises(DataError, match=f'data.bin is .*, not .*format="{format}"'):
                open_file(file(content), wrong)


@pytest.mark.parametrize("format", [None, "libsvm", "parquet"])
@pytest.mark.parametrize(
    ("message", "content"),
    [
        ("empty", b""),
        ("empty", b"\xef\xbb\xbf \r\n"),
        ("a zip archive", written(lambda sink: zipped("a.csv b.csv", sink))),
        ("a model file", written(lambda sink: zipped("model.json", sink))),
        ("a spreadsheet", written(lambda sink: zipped("xl/workbook.xml", sink))),
        ("a zip of NumPy arrays", written(lambda sink: np.savez(sink, np.ones(3)))),
        ("a Python pickle", pickle.dumps([1, 2])),
        ("a Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\n"),
        ("an HTML", b"<!DOCTYPE html><p>Not found"),
        ("one JSON document", b'[{"x": 1, "y": 2}]\n'),
        ("an ARFF file", b"% A comment\n\n@RELATION iris\n@ATTRIBUTE a REAL\n@DATA\n1\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(file, message, content, format):
    with pytest.raises(DataError, match=f"data.bin is {message}"):
        open_file(file(content), format)


@pytest.mark.parametrize("format", [None, "libsvm"])
def test_noise_is_refused(file, format):
    with pytest.raises(DataError, match="is binary data"):
        open_file(file(np.random.default_rng(0).bytes(5000)), format)


def test_an_unknown_format_lists_the_choices(file):
    with pytest.raises(SettingError, match=r'format="orc" is not known.*"parquet"'):
        open_file(file(b"1 1:1\n"), "orc")
