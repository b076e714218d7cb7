import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastsgd
from fastsgd import DataError, Dataset, FastSGDWarning, StorageError
from fastsgd.app.conversion.convert import convert
from fastsgd.core.resources import Resources

ROWS = 600


def converted(data, folder, kind="parquet", seed=None):
    path = str(folder / f"out.{kind}")
    convert(data, path, kind, Resources.resolve("32MB", temp_dir=folder), seed)
    return path


def sources(folder):
    """For each format, the dataset, and the options that its converted file needs."""
    rng = np.random.default_rng(0)
    x, code, weights = rng.normal(size=(ROWS, 2)), rng.integers(5, size=ROWS), rng.integers(1, 4, ROWS)
    y = (x[:, 0] + (code == 1) > rng.logistic(size=ROWS)).astype(int)
    rows = list(zip(y, x[:, 0], code, weights, strict=True))
    texts = {
        "csv": "y;x;code;w\n" + "".join(f"{a};{b:.3f};{c};{d}\n".replace(".", ",") for a, b, c, d in rows),
        "bare": "".join(f"{a},{b:.3f},k{c}\n" for a, b, c, _ in rows),
        "libsvm": "".join(f"{a} 0:{b:.3f} {c + 1}:1\n" for a, b, c, _ in rows),
        "vw": "".join(f"{2 * a - 1} {d} 'tag|n x:{b:.3f} |c k{c}\n" for a, b, c, d in rows),
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    for name, array in {"x": np.asfortranarray(x), "y": y, "w": weights}.items():
        np.save(folder / f"{name}.npy", array)
    typed = {
        "y": pa.array(y).dictionary_encode(),
        "code": pa.array(code * 1e15).dictionary_encode(),
        "view": pa.array(code.astype(str), pa.string_view()),
        "vector": pa.FixedSizeListArray.from_arrays(x.ravel(), 2),
        "tags": [[f"t{c}"] * c for c in code],
        "day": [datetime.date(2024, 1, 1 + c) if c else None for c in code],
        "price": [decimal.Decimal(int(d)) / 4 for d in weights],
    }
    with pa.ipc.new_file(folder / "typed", pa.table(typed).schema) as writer:
        writer.write_table(pa.table(typed), 100)
    roles = {"label": "y", "weight": "w"}
    return {
        "csv": (Dataset(folder / "csv", categorical="code", **roles), roles),
        "bare": (Dataset(folder / "bare", label=0), {"label": "c0"}),
        "libsvm": (Dataset(folder / "libsvm"), {}),
        "vw": (Dataset(folder / "vw"), {}),
        "npy": (
            Dataset(folder / "x.npy", folder / "y.npy", weight=folder / "w.npy"),
            {"label": "label", "weight": "weight"},
        ),
        "typed": (Dataset(folder / "typed", label="y"), {"label": "y"}),
    }


@pytest.mark.parametrize("kind", ["arrow", "parquet"])
@pytest.mark.parametrize("name", ["csv", "bare", "libsvm", "vw", "npy", "typed"])
def test_the_output_means_what_the_source_does(tmp_path, name, kind):
    source, options = sources(tmp_path)[name]
    output = Dataset(converted(source, tmp_path, kind), **options)
    before, after = (fastsgd.train(data, shuffle=False, epochs=2, threads=1) for data in (source, output))
    margins = before.decision_function(source)
    np.testing.assert_allclose(before.decision_function(output), margins, atol=1e-12)
    np.testing.assert_allclose(after.decision_function(source), margins, atol=1e-4)
    shuffled = Dataset(converted(source, tmp_path, kind, seed=0), **options)
    assert (before.decision_function(shuffled) != margins).mean() > 0.9
    assert before.evaluate(shuffled).log_loss == pytest.approx(before.evaluate(source).log_loss, rel=1e-12)


@pytest.mark.parametrize("seed", [None, 0])
def test_columns_may_change_far_into_a_csv_file(tmp_path, seed):
    lines = [f"{at},{at % 2}," for at in range(400_000)] + ["0.5,1,3.25"]
    (tmp_path / "in.csv").write_text("n,y,late\n" + "\n".join(lines))
    table = pq.read_table(converted(Dataset(tmp_path / "in.csv", label="y"), tmp_path, seed=seed))
    np.testing.assert_array_equal(np.sort(table["n"]), np.sort([*range(400_000), 0.5]))
    assert table["late"].drop_null().to_pylist() == [3.25]
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", "out.parquet"}


def test_shards_are_matched_by_name_and_promoted(tmp_path):
    for key, columns in {"a": {"n": [None], "x": [1]}, "b": {"X": [2.5], "n": ["s"], "more": [True]}}.items():
        (tmp_path / "in" / f"key={key}").mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / "in" / f"key={key}" / "0.parquet")
    with pytest.warns(FastSGDWarning, match='lack "more"'):
        table = pq.read_table(converted(Dataset(tmp_path / "in"), tmp_path))
    assert table.to_pydict() == {"n": [None, "s"], "x": [1, 2.5], "key": ["a", "b"], "more": [None, True]}


def test_bad_rows_are_named_or_skipped(tmp_path):
    (tmp_path / "in.csv").write_text("x,y\n1,0\n2,\n3,1\n4,1,9\n5,0\n")
    with pytest.raises(DataError, match="line"):
        converted(Dataset(tmp_path / "in.csv", label="y"), tmp_path)
    with pytest.warns(FastSGDWarning, match="2 bad rows"):
        path = converted(Dataset(tmp_path / "in.csv", label="y", on_bad_row="skip"), tmp_path)
    assert pq.read_table(path)["x"].to_pylist() == [1, 3, 5]


def test_labels_of_another_length_are_refused(tmp_path):
    with pytest.raises(DataError, match="3 rows, but y has 2 labels"):
        converted(Dataset(np.zeros((3, 2)), np.array([0, 1])), tmp_path)


def test_parquet_output_has_checksums(tmp_path):
    path = converted(Dataset(np.random.default_rng(0).random((5000, 1))), tmp_path)
    with open(path, "rb+") as file:
        file.seek(20_000)
        file.write(b"damage")
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(path, page_checksum_verification=True)


@pytest.mark.parametrize(
    ("kind", "seed", "said"), [("parquet", 0, "Shuffling needs"), ("arrow", None, "needs about 16")]
)
def test_too_little_disk_is_found_at_the_start(tmp_path, monkeypatch, kind, seed, said):
    monkeypatch.setattr("fastsgd.app.conversion.convert.free_bytes", lambda folder: 1000)
    with pytest.raises(StorageError, match=said):
        converted(Dataset(np.zeros((1_000_000, 2))), tmp_path, kind, seed)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("indices", "values", "said"),
    [
        ([[1], [2, 3]], [[1.0], [1.0]], "row 2.*differ in length"),
        ([[1], [-2]], [[1.0], [1.0]], "row 2.*out of range"),
    ],
)
def test_edited_sparse_rows_are_checked(tmp_path, indices, values, said):
    table = pa.table({"fastsgd.indices": indices, "fastsgd.values": values, "label": [0, 1]})
    pq.write_table(table, tmp_path / "rows.parquet")
    with pytest.raises(DataError, match=said):
        fastsgd.train(tmp_path / "rows.parquet")


def test_a_label_may_also_be_called_categorical(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n" + "0.5,1\n1.5,01\n" * 20)
    path = converted(Dataset(tmp_path / "a.csv", label="y", categorical="y"), tmp_path)
    assert pq.read_table(path)["y"].to_pylist() == ["1", "01"] * 20


@pytest.mark.parametrize("late", ["03918", str(2**63 + 5)])
def test_ids_keep_their_digits_however_late_one_shows_that_they_are_no_numbers(tmp_path, late):
    ids = [*map(str, range(2**60, 2**60 + 30_000)), late]
    (tmp_path / "a.csv").write_text("id,x\n" + "".join(f"{each},1.5\n" for each in ids))
    assert pq.read_table(converted(Dataset(tmp_path / "a.csv"), tmp_path))["id"].to_pylist() == ids


def test_converted_times_still_tell_whether_they_had_a_zone(tmp_path):
    def write(name, zone):
        rows = "".join(f"2024-01-{at % 28 + 1:02} {at % 24:02}:00{zone},{at % 24 > 9}\n" for at in range(200))
        (folder := tmp_path / name).mkdir()
        (folder / "a.csv").write_text("at,y\n" + rows)
        return converted(Dataset(folder / "a.csv"), folder)

    model = fastsgd.train(Dataset(write("local", ""), label="y"), calendar="at")
    with pytest.raises(DataError, match="has the offsets of a time zone"):
        model.predict(write("zoned", "-05:00"))


def test_sparse_rows_are_not_written_as_json_lines(tmp_path):
    (tmp_path / "a.svm").write_text("1 1:0.5 3:1\n0 2:1 4:1\n")
    with pytest.raises(DataError, match=r"sparse rows.*Write Parquet"):
        converted(Dataset(tmp_path / "a.svm"), tmp_path, "jsonl")


@pytest.mark.parametrize(
    "spell", [lambda code: [code, 40 + code % 3], lambda code: datetime.timedelta(hours=code)]
)
def test_lists_and_durations_that_are_categories_stay_so(spell, tmp_path):
    codes = np.arange(ROWS) % 30
    table = pa.table({"v": [spell(int(code)) for code in codes], "y": codes % 4 == np.arange(ROWS) % 7})
    data = Dataset(table, label="y", categorical="v")
    first, again = (fastsgd.train(each) for each in (data, Dataset(converted(data, tmp_path), label="y")))
    assert again.decision_function(table) == pytest.approx(first.decision_function(table), abs=1e-3)


def test_an_index_is_written_and_json_lines_says_that_it_cannot_mark_one(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2.0], "y": [0, 1]}, index=["a", "b"])
    frame.to_parquet(tmp_path / "a.parquet")
    written = pq.read_table(converted(Dataset(tmp_path / "a.parquet"), tmp_path))
    assert written["__index_level_0__"].to_pylist() == ["a", "b"]
    less = converted(Dataset(tmp_path / "a.parquet", ignore="__index_level_0__"), tmp_path)
    assert pq.read_schema(less).names == ["x", "y"]
    frame.rename_axis("doc").to_parquet(tmp_path / "b.parquet")
    with pytest.warns(FastSGDWarning, match="cannot mark an index.*doc"):
        converted(Dataset(tmp_path / "b.parquet"), tmp_path, "jsonl")
