"""Text columns: the kernel and `Scorer` against the written rules, and what the features let a model learn."""

import itertools
import json
import random
import tracemalloc
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastsgd import DataError, Dataset, FastSGDWarning, Scorer, SettingError, load, train
from fastsgd.features.ngrams import MOST_FEATURES, Ngrams
from fastsgd.features.text import hash_text
from fastsgd.model.serving.text import text_features
from tests.features.described_text import describe_text, murmur

STORED = Path(__file__).parents[1] / "stored"
SEED = murmur(b"t")
RECIPES = [(1, 1, ()), (2, 1, ()), (3, 1, ()), (3, 2, (3, 5)), (3, 3, (1, 2))]
PIECES = [
    *"abIiSZ09  ,!<\n\0éİßςΣ東京がก😍🏽ﷺﬁ한≠",
    *"\u0301\u0323\u0307\u0345\u3099\u0e48\u00ad\u200d\ufe0f",
]
PIECES += ["SALE", "uneventfulness ", "it was a dark and stormy night "]
RNG = np.random.default_rng(0)
FILLER = ["".join(letters) for letters in RNG.choice(list("bcdfghklmnprstaeiou"), (300, 5))]
Y = RNG.integers(0, 2, 900)


def by_row(cells, rules, words, characters):
    hashes, indptr, values = hash_text(pa.array(cells), SEED, rules, Ngrams("t", words, characters))
    pairs = list(zip(hashes.tolist(), values.tolist() or itertools.repeat(1.0), strict=False))
    return [pairs[start:stop] for start, stop in itertools.pairwise(indptr)]


def in_python(cell, rules, words, characters):
    families = text_features(cell, SEED, rules, Ngrams("t", words, characters))
    return [(hashed, value) for family, value in families for hashed, _ in family]


def amid(signals, words=4):
    filler = np.random.default_rng(1).choice(FILLER, (len(signals), words))
    return [" ".join([*row[:2], signal, *row[2:]]) for row, signal in zip(filler, signals, strict=True)]


def fit(texts, y=Y, **settings):
    return train(Dataset(pa.table({"t": texts}), y[: len(texts)], text="t"), **settings)


def margins(model, texts):
    return model.decision_function(pa.table({"t": texts}))


def chosen(model, folder):
    model.save(folder / "m")
    with np.load(folder / "m") as file:
        features = json.loads(file["fastsgd.json"])["features"]
    return features["rules"], {
        own["column"]: (own["words"], *own["characters"]) for own in features["ngrams"]
    }


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_the_kernel_and_plain_python_follow_the_written_rules(recipe):
    draw = random.Random(0)

    def text(size):
        return "".join(draw.choices(draw.sample(PIECES, draw.randint(8, len(PIECES))), k=size))

    cells = [
        [text(draw.choice([0, 1, 3, 12, 60])) for _ in range(draw.choice([0, 1, 1, 3]))] for _ in range(300)
    ]
    cells += [
        [text(9000)],
        ["Ab" * 9000 + " " * 20_000 + "end", "東京" * 3000],
    ]  # across steps, and past the room
    for cell, found in zip(cells, by_row(cells, *recipe), strict=True):
        assert found == in_python(cell, *recipe)
        assert sorted(found) == sorted(describe_text(cell, "t", *recipe))
    plain = [[item.encode("ascii", "ignore").decode() for item in cell] for cell in cells]
    assert by_row(plain, *recipe) == [in_python(cell, *recipe) for cell in plain]


@pytest.mark.parametrize("rules", [2, 3])
def test_the_kernel_and_plain_python_agree_on_every_character(rules):
    codes = [*range(0x3400), *range(0xA000, 0xAD00), *range(0xF900, 0x10000), *range(0x1D400, 0x1FB00)]
    known = [chr(code) for code in codes if unicodedata.category(chr(code)) != "Cn"]
    cells = [
        ["a".join(known[at : at + 40]) + "".join(known[at : at + 40])] for at in range(0, len(known), 40)
    ]
    assert by_row(cells, rules, 1, ()) == [in_python(cell, rules, 1, ()) for cell in cells]


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("Fußball", "fussball"),
        ("Οδυσσέας", "οδυσσέασ"),
        ("İzmir", "izmir"),
        ("I\u0307zmir", "izmir"),
        ("Vi\u1ec7t", "Vi\u00ea\u0323t"),
        ("\uff46\uff52\uff45\uff45\u00a0\ufb01le", "free file"),
        ("Zucker\u00adbäcker\u2060ei", "Zuckerbäckerei"),
        ("\u2764\ufe0f", "\u2764"),
    ],
    ids=ascii,
)
def test_spellings_that_read_alike_have_the_same_features(text, same):
    first, second = by_row([text, same], 3, 2, (3, 5))
    assert first == second


def test_a_cell_has_unit_length_whatever_its_size():
    for row in by_row(["a", "Two words", " ".join(FILLER), "!", "東"], 3, 2, (3, 5)):
        assert sum(value**2 for _, value in row) == pytest.approx(1)


@pytest.mark.parametrize(
    "signals",
    [
        ("dog bites man", "man bites dog"),
        ("fine🙂", "fine🙁"),
        ("you came?", "you came!"),
        ("help", "HELP"),
        ("上海", "海上"),
    ],
    ids=ascii,
)
def test_order_symbols_and_capitals_tell_texts_apart(signals):
    texts = amid(np.array(signals)[Y])
    assert np.mean((margins(fit(texts[:600]), texts[600:]) > 0) == Y[600:]) > 0.95


def test_a_new_form_of_a_word_counts_like_the_word():
    model = fit(amid(np.array(["disappoint", "recommend"])[Y]))
    bad, good = margins(model, ["disappointingly", "recommendations"])
    assert bad < -1 < 1 < good


@pytest.mark.parametrize("source", ["table", "file", "stream"])
def test_the_longer_a_text_the_fewer_runs_it_gets(tmp_path, source):
    lengths = {"title": 4, "line": 20, "lead": 55, "body": 160}
    table = pa.table({name: amid(Y.astype(str), words) for name, words in lengths.items()} | {"y": Y})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=100)
    data = {"table": table, "file": tmp_path / "t.parquet", "stream": table.to_reader(100)}[source]
    model = train(Dataset(data, label="y", text=list(lengths)), epochs=1)
    assert chosen(model, tmp_path) == (3, {"title": (2, 1, 4), "line": (2, 3, 5), "lead": (2,), "body": (1,)})
    assert "900" in repr(model)


def test_rows_of_weight_zero_take_no_part_in_that_choice(tmp_path):
    texts = amid(Y[:600].astype(str), 200) + amid(Y[600:].astype(str))
    table = pa.table({"t": texts, "y": Y, "w": np.arange(900) >= 600})
    assert chosen(train(Dataset(table, label="y", weight="w", text="t"), epochs=1), tmp_path)[1] == {
        "t": (2, 1, 4)
    }


def test_rows_of_weight_zero_place_no_knots():
    x = np.random.default_rng(0).normal(size=900)
    table = pa.table({"x": np.append(x, x + 50), "y": np.tile(Y, 2), "w": np.repeat([1.0, 0.0], 900)})
    models = (
        train(Dataset(rows, label="y", weight="w"), curves="x", epochs=1) for rows in (table, table[:900])
    )
    with_them, without = (model.weights()["name"].to_pylist() for model in models)
    assert with_them == without


def test_the_settings_of_a_model_make_it_again():
    texts = amid(Y.astype(str))
    model = fit(texts, threads=1)
    assert_array_equal(margins(fit(texts, threads=1, **model.settings), texts), margins(model, texts))


def test_a_continued_model_keeps_its_ngrams_and_refuses_others(tmp_path):
    first = fit(amid(Y.astype(str)), word_ngrams=3, epochs=1)
    long = amid(Y.astype(str), 80)
    assert chosen(fit(long, init=first, epochs=1), tmp_path)[1] == {"t": (3, 1, 4)}
    for setting, value in (("word_ngrams", 2), ("char_ngrams", (2, 4))):
        with pytest.raises(SettingError, match=f'column "t" with {setting}'):
            fit(long, init=first, **{setting: value})


def test_a_continued_model_of_an_earlier_release_keeps_its_rules(tmp_path):
    path = STORED / "model-v1-hashed.fsgd"
    data = Dataset(pa.table(json.loads(path.with_suffix(".json").read_text())["rows"]), label="y")
    assert chosen(train(data, init=load(path)), tmp_path) == (1, {})
    with pytest.raises(SettingError, match="word_ngrams"):
        train(data, init=load(path), word_ngrams=2)


def test_ngrams_without_a_text_column_are_pointed_out():
    with pytest.warns(FastSGDWarning, match="word_ngrams has no effect"):
        train(Dataset(pa.table({"x": Y}), Y), word_ngrams=2, epochs=1)


def test_weights_name_words_capitals_pairs_runs_and_crosses():
    table = pa.table({"t": ["Très  bien", "pas BIEN!"] * 20, "c": ["x"] * 40})
    model = train(Dataset(table, [1, 0] * 20, text="t"), cross=[("c", "t")], hash_bits=22, epochs=1)
    names = {row["name"] for row in model.weights().to_pylist() if row["kind"] == "hashed"}
    assert names >= {
        "t:très",
        "t:BIEN",
        "t:!",
        "t:très bien",
        "t:bien!",
        "t:[<bie]",
        "t:[en>]",
        "c=x & t:pas",
    }
    assert not [name for name in names if name.startswith("#")]
    assert len([name for name in names if "&" in name]) == 5


@pytest.mark.parametrize("texts", [[1984, "good"], ["good", 1984]])
def test_a_number_among_plain_strings_is_refused_as_such(texts):
    model = train(Dataset(["good film", "bad film"] * 20, [1, 0] * 20, text=0))
    with pytest.raises(DataError, match="not all strings"):
        model.predict(texts)


def test_a_scorer_takes_a_string_and_explains_it_by_words_and_pairs():
    model = fit(amid(np.array(["awful", "superb"])[Y]))
    scorer, text = Scorer(model), "SUPERBLY done"
    assert_allclose(scorer.margin(text), margins(model, [text])[0])
    parts = {shown: part for _, shown, part in scorer.explain(text)}
    assert parts.keys() == {None, "superbly", "done", "superbly done"}
    assert parts["superbly"] > 0.5
    assert sum(parts.values()) == pytest.approx(scorer.margin(text))


@pytest.mark.parametrize(
    "letters", [b"abcdefghijklmnopqrstuvwxyz", b"abcdefghijklmnopqrstuvw   "], ids=["word", "text"]
)
def test_a_huge_cell_gives_a_bounded_row_in_bounded_memory(letters):
    text = np.random.default_rng(0).choice(np.frombuffer(letters, np.uint8), 4_000_000).tobytes()
    column, ngrams = pa.array([text]), Ngrams("t", 2, (3, 5))
    hash_text(column.slice(0, 0), SEED, 3, ngrams)
    tracemalloc.start()
    hashes, _, values = hash_text(column, SEED, 3, ngrams)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert MOST_FEATURES < len(hashes) <= 3 * MOST_FEATURES
    assert np.sum(values.astype(float) ** 2) == pytest.approx(1)
    assert peak < 4 * len(text) + 20e6


@pytest.mark.parametrize("kind", [pa.binary(), pa.string()], ids=str)
@pytest.mark.parametrize(
    "bad", [b"\xff", b"caf\xc3", b"\x80", b"\xe0\x80\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe6a"]
)
def test_bytes_that_are_not_utf8_are_refused(kind, bad):
    with pytest.raises(DataError, match="UTF-8"):
        fit(pa.array([b"fine", bad, b"\xa9 fine"[1:], b"fine"]).view(kind), np.array([0, 1, 0, 1]))


@pytest.mark.parametrize(
    "kind", [pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())], ids=str
)
def test_a_slice_of_any_type_has_the_features_of_its_own_rows(kind):
    texts = pa.array([f"Größe w{at % 7} Z{at % 5}" if at % 9 else None for at in range(300)])
    model = fit(texts, epochs=1)
    assert_array_equal(margins(model, texts.cast(kind)[103:200]), margins(model, texts)[103:200])
