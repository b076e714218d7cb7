import itertools
import json

import numpy as np
import pytest

from fastsgd.core.errors import DataError

CLEAN = "1 |a x y:2 |b:0.5 x:3 z\n-1 2.5 'id7 | w:-1e1 zero:0\n0 1 0.5 tag|é\tü\n'only |a x x\n"
pytestmark = pytest.mark.filterwarnings("ignore:.*(base predictions|encoding is assumed)")


def rows_of(result):
    rows = []
    for chunk in result.chunks:
        indptr, names, values = (array.tolist() for array in chunk.terms)
        terms = list(zip(names, values, strict=True))
        own = [terms[start:stop] for start, stop in itertools.pairwise(indptr)]
        rows += zip(chunk.labels.tolist(), chunk.weights, chunk.columns["tag"].tolist(), own, strict=True)
    return rows


@pytest.mark.parametrize("chunk_bytes", [1, 2_000_000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("end", ["\n", " \r\n\r\n", "\r"])
def test_labels_weights_tags_and_namespaces(read, end, encoding, chunk_bytes):
    result = read(CLEAN.replace("\n", end).encode(encoding), chunk_bytes=chunk_bytes)
    assert (result.layout.kind, result.layout.labelled, result.layout.schema.names) == (
        "terms",
        True,
        ["tag"],
    )
    assert rows_of(result) == [
        (1, 1, None, [("a^x", 1), ("a^y", 2), ("b^x", 1.5), ("b^z", 0.5)]),
        (-1, 2.5, "id7", [("^w", -10)]),
        (0, 1, "tag", [("é^ü", 1)]),
        (None, 1, "only", [("a^x", 1), ("a^x", 1)]),
    ]


def test_labels_may_be_names(read):
    assert [row[0] for row in rows_of(read("cat | a\ndog 2 | b\n| c\n3 | d\n"))] == ["cat", "dog", None, "3"]


def test_names_may_outgrow_the_text(read):
    (row,) = rows_of(read(f"1 |{'n' * 100} " + "x " * 50))
    assert row[3] == [("n" * 100 + "^x", 1)] * 50


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 2", 'no "\\|"'),
        ("yes |a x", 'label "yes" is not a finite number'),
        ("1,2 |a x", "is a list"),
        ("1:0.5 |a x", "has costs"),
        ("1 tag |a x", '"tag" is not a number. A tag'),
        ("1 2 3 4 |a x", "one word too many"),
        ("1 |a x:", '"x:" is not a finite number'),
        ("1 |a x:nan", "not a finite number"),
        ("1 |a:1e200 x:1e200", "not a finite number"),
        ("1 |a:b x", '"a:b" is not a finite number'),
        ("1 |a ok 12:30:00", '"12:30:00" is not a finite number'),
        ("1 |a :3", "has no name"),
    ],
)
def test_a_bad_line_is_named_or_marked(read, line, message):
    content = CLEAN + "\n" + line + "\n" + CLEAN
    with pytest.raises(DataError, match=f"data, line 6: .*{message}.*on_bad_row"):
        read(content)
    result, clean = read(content, skip_bad=True), rows_of(read(CLEAN))
    assert rows_of(result) == [*clean, (None, 1, None, []), *clean]
    assert np.flatnonzero(result.bad).tolist() == [4]


def test_public_files_are_read_as_vw_reads_them(read, real_data):
    folder = real_data / "formats"
    for name, expected in json.loads((folder / "expected.json").read_text())["vw"].items():
        labels, weights, tags, terms = zip(*rows_of(read((folder / "vw" / name).read_bytes())), strict=True)
        if isinstance(labels[0], str):
            assert [label or "" for label in labels] == expected["labels"]
        else:
            assert labels == pytest.approx([float(label) for label in expected["labels"]], abs=1e-6)
        assert list(weights) == expected["importance"]
        assert [tag or "" for tag in tags] == expected["tags"]
        assert [len(row) for row in terms] == expected["features_per_row"]
        spaces = {name[0].replace("^", " ") for row in terms for name, _ in row}
        assert sorted(spaces) == expected["namespace_first_chars"]


def test_rcv1_equals_a_plain_split(read, real_data):
    text = (real_data / "rcv1" / "rcv1_small_test.data").read_text()
    for (label, _, _, terms), words in zip(
        rows_of(read(text)), map(str.split, text.splitlines()), strict=True
    ):
        assert label == float(words[0])
        assert terms == [("f^" + word.split(":")[0], float(word.split(":")[1])) for word in words[2:]]
