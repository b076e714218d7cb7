import datetime

import numpy as np
import pyarrow as pa
import pytest

from fastsgd import Dataset
from fastsgd.core.resources import Resources
from fastsgd.diagnose.data import inspect_data
from fastsgd.diagnose.display import data_summary


def inspected(source, *separate, **options):
    found = inspect_data(Dataset(source, *separate, **options), Resources.resolve("32MB"))
    assert f"{found['rows']:,} row" in data_summary(found).title
    return found


def warned(found):
    return {(warning["kind"], warning["column"]) for warning in found["warnings"]}


def sound(rows, seed=0, rate=0.2):
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < rate
    return {
        "x": rng.normal(size=rows) + y,
        "amount": rng.integers(10**9, size=rows),
        "site": rng.integers(20, size=rows).astype(str),
        "y": y,
    }


def test_roles_ranges_and_shares_are_of_all_rows():
    columns = sound(200_000)
    columns["x"][::4] = np.nan
    columns["site"][::5] = ""
    found = inspected(pa.table(columns), label="y", ignore="amount")
    x, amount, site, y = found["columns"]
    assert [each["role"] for each in (x, amount, site, y)] == ["numeric", "ignored", "categorical", "label"]
    assert (x["min"], x["max"]) == (np.nanmin(columns["x"]), np.nanmax(columns["x"]))
    assert (x["missing_share"], site["missing_share"]) == (0.25, 0.2)
    assert [each["rows"] for each in found["labels"]] == np.bincount(columns["y"]).tolist()
    assert found["positive"] is True


@pytest.mark.parametrize("rows", [1, 30, 300, 30_000])
def test_sound_shards_get_no_warning(rows):
    found = inspected([pa.table(sound(rows, seed, 0.4)) for seed in range(8)], label="y")
    assert warned(found) == set()


def test_each_trap_is_found_even_with_rare_labels():
    columns = sound(rows := 300_000, rate=0.0005)
    y, rng = columns["y"], np.random.default_rng(1)
    columns |= {
        "row": np.arange(rows),
        "token": rng.integers(2**60, size=rows).astype(str),
        "refund": y * 10 + rng.random(rows),
        "reason": np.where(y, "fraud", "none"),
        "closed": np.where(y, rng.random(rows), np.nan),
        "same": np.ones(rows),
        "huge": np.where(np.arange(rows) == 7, np.inf, rng.random(rows)),
        "nested": pa.StructArray.from_arrays([pa.array(y)], ["a"]),
    }
    assert warned(inspected(pa.table(columns), label="y")) == {
        *(("id_like", name) for name in ("row", "token")),
        *(("leak", name) for name in ("refund", "reason", "closed")),
        ("constant", "same"),
        ("infinite", "huge"),
        ("unusable", "nested"),
    }


def test_sorted_and_drifting_labels_are_found():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 2))
    for y in (np.arange(20_000) > 19_900, rng.random(20_000) < np.linspace(0, 0.2, 20_000)):
        assert warned(inspected(x, y)) == {("sorted_labels", None)}


@pytest.mark.parametrize(
    ("change", "column"),
    [
        (lambda c: c.pop("x"), "x"),
        (lambda c: c.update(x=c["x"] + 5), "x"),
        (lambda c: c.update(x=pa.nulls(2000, pa.float64())), "x"),
        (lambda c: c.update(site=c["site"].astype(int)), "site"),
        (lambda c: c.update(y=~c["y"]), None),
    ],
)
def test_shards_that_disagree_are_named(change, column):
    shards = [sound(2000, seed) for seed in range(3)]
    change(shards[1])
    found = inspected(list(map(pa.table, shards)), label="y")
    [warning] = [each for each in found["warnings"] if each["kind"] == "shards"]
    assert warning["column"] == column
    assert "item 2" in warning["message"]


@pytest.mark.parametrize(
    ("labels", "said"),
    [
        ([0, 1, None], "1 rows have no label"),
        ([1, 1, 1], "Every label"),
        ([0, 1, 2], "3 labels"),
        ([0.1, 0.2, 0.3], "continuous"),
    ],
)
def test_unusable_labels_are_a_warning_not_an_error(labels, said):
    [warning] = inspected(pa.table({"x": [1, 2, 3], "y": labels}), label="y")["warnings"]
    assert said in warning["message"]


def test_dates_and_lists_have_ranges_without_a_label():
    days = [datetime.date(2024, 1, 31), datetime.date(2023, 5, 1)]
    found = inspected(pa.table({"day": days, "vector": [[1.0, 9.0], [-2.0, 3.0]], "tags": [["a"], None]}))
    assert [(each["min"], each["max"]) for each in found["columns"]] == [
        ("2023-05-01", "2024-01-31"),
        (-2, 9),
        (None, None),
    ]
    assert found["labels"] == []


@pytest.mark.parametrize(
    ("line", "leak"), [("{y} 3:{x} {at}:1", "Feature 10"), ("{y} |n x:{x} k{at}", 'Feature "n^k1')]
)
def test_sparse_rows_are_described(tmp_path, line, leak):
    labels = np.random.default_rng(0).integers(2, size=400)
    (tmp_path / "rows").write_text(
        "\n".join(line.format(y=y, x=x + 1, at=10 + y) for x, y in enumerate(labels))
    )
    found = inspected(tmp_path / "rows")
    [values] = [each for each in found["columns"] if each["name"] == "values"]
    assert (values["min"], values["max"], values["entries_per_row"]) == (1, 400, 2)
    [warning] = found["warnings"]
    assert warning["message"].startswith(leak[:-1])


def test_a_label_may_also_be_called_categorical(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("x,y\n" + "0.5,1\n1.5,01\n2.5,01\n" * 20)
    found = inspected(path, label="y", categorical="y")
    assert {each["label"]: each["rows"] for each in found["labels"]} == {"1": 20, "01": 40}
    assert [each["role"] for each in found["columns"]] == ["numeric", "label"]
