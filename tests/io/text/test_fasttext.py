import pytest

import fastsgd
from fastsgd import DataError


@pytest.mark.parametrize("chunk_bytes", [1, 2_000_000])
def test_a_label_may_be_any_word_of_its_line(read, chunk_bytes):
    content = (
        "__label__a one, two\r\n\nsnake_case __label__é\n__label__b\tx__label__y z\rw\n"
        "before __label__a after\nno label \n__label__b"
    )
    result = read(content, chunk_bytes=chunk_bytes)
    assert result.table == {
        "label": ["a", "é", "b", "a", None, "b"],
        "text": ["one, two", "snake_case", "x__label__y z w", "before after", "no label", ""],
    }
    assert result.lines == [1, 3, 4, 5, 6, 7]


def test_a_label_ends_at_a_no_break_or_wide_space(read):
    assert read("__label__a\xa0x\xa0y\n__label__好\u3000北京\n").table == {
        "label": ["a", "好"],
        "text": ["x\xa0y", "北京"],
    }


def test_texts_without_labels_give_a_row_for_every_line(read):
    assert read("a, b\n\nc | d\n", format="fasttext").table["text"] == ["a, b", "", "c | d"]


@pytest.mark.parametrize(
    ("line", "problem"),
    [("__label__a x __label__b", '2 labels, "a", "b"'), ("__label__ a x", "no name follows")],
)
def test_a_line_without_one_label_is_named_or_skipped(read, line, problem):
    content = f"__label__a x\n\n{line}\n__label__b y\n"
    with pytest.raises(DataError, match=f"data, line 3: .*{problem}"):
        read(content)
    result = read(content, skip_bad=True)
    assert (result.table["label"], result.bad) == (["a", None, "b"], [False, True, False])


@pytest.mark.parametrize("mark", [",", "\t"])
def test_a_table_that_holds_such_labels_is_still_a_table(read, mark):
    content = "y,n,words\n" + "__label__a,1,x y\n__label__b,2,z\n" * 5
    assert list(read(content.replace(",", mark)).table) == ["y", "n", "words"]


def test_a_file_trains_with_no_options(tmp_path):
    path = tmp_path / "train.txt"
    path.write_text(
        "".join(f"__label__cat {n} purrs and naps\n__label__dog {n} barks and runs\n" for n in range(99))
    )
    model = fastsgd.train(path)
    assert not any("label" in name for name in model.weights()["name"].to_pylist())
    assert model.evaluate(path).accuracy == 1
    (tmp_path / "new.txt").write_text("it barks\nit naps\n")
    assert list(model.predict(fastsgd.Dataset(tmp_path / "new.txt", format="fasttext"))) == ["dog", "cat"]


@pytest.mark.parametrize("after", ["", "\n", "\r\n__label__c z"])
def test_a_long_line_is_a_chunk_by_itself(read, after):
    long = "word " * 1_200_000 + "end"
    result = read(f"__label__a x\n__label__b {long}{after}", chunk_bytes=100_000)
    assert result.table["text"] == ["x", long, "z"][: 2 + (len(after) > 1)]
    assert all(chunk.rows == 1 for chunk in result.chunks)


def test_a_prefix_within_a_word_does_not_make_a_file_labelled(read):
    assert read("a\n\nx__label__y\n", format="fasttext").table["text"] == ["a", "", "x__label__y"]


@pytest.mark.parametrize("line", [b"__label__a %s\n", b'{"label": "a", "text": "%s"}\n'])
def test_a_cut_character_in_a_file_that_is_named_as_utf8_is_a_bad_row(read, line):
    content = b"".join(line % text for text in (b"x", "好看".encode()[:-1], "é".encode()))
    with pytest.raises(DataError, match=r"line 2: the text is not UTF-8.*skip"):
        read(content, encoding="utf-8")
    result = read(content, encoding="utf-8", skip_bad=True)
    assert (result.table["label"], result.table["text"][::2]) == (["a", None, "a"], ["x", "é"])
