"""Columns kept beside predictions, through the public interface."""

import datetime

import pyarrow as pa
import pytest

from fastsgd import DataError, Dataset, FastSGDWarning, train
from tests.io.dataset.tables import TABLE, saved


def kept(model, source, keep):
    return pa.Table.from_batches(list(model.predict_batches(source, keep=keep))).to_pydict()


def test_kept_csv_columns_hold_what_was_written(tmp_path):
    rows = "".join(f"{at:03},{at % 7},{at % 2},2024-01-{at % 9 + 1:02},{at % 2}\n" for at in range(40))
    path = saved(tmp_path / "t.csv", "id,n,code,day,y\n" + rows)
    model = train(Dataset(path, label="y", ignore="id", categorical="code"))
    out = kept(model, path, ["id", "n", "day", "y"])
    assert (out["id"][7], out["n"][6], out["y"][1]) == ("007", 6, 1)
    assert isinstance(out["n"][6], int)
    assert out["day"][1] == datetime.datetime(2024, 1, 2)
    assert out["margin"] == model.decision_function(path).tolist()


def test_so_do_phone_numbers_and_amounts_with_a_unit(tmp_path, model):
    path = saved(
        tmp_path / "t.csv", "a,b,c,phone,price,change\n1,2,3,+4712345678,$1.50,+2\n1,2,3,+4412345678,$2,-1\n"
    )
    out = kept(model, path, "*")
    assert (out["phone"], out["price"], out["change"]) == (
        ["+4712345678", "+4412345678"],
        ["$1.50", "$2"],
        [2, -1],
    )


def test_so_do_nanoseconds(tmp_path, model):
    path = saved(tmp_path / "t.csv", "a,b,c,at\n1,2,3,2024-01-31 23:30:00.123456789\n")
    assert kept(model, path, "at")["at"] == ["2024-01-31 23:30:00.123456789"]


def test_a_kept_column_has_one_type_throughout(tmp_path, model):
    text = "id,a,b,c\n" + "".join(f"{at},1,2,3\n" for at in range(60_000))
    path = saved(tmp_path / "t.csv", text + "007,1,2,3\nx9,1,2,3\n")
    batches = model.predict_batches(Dataset(path, categorical="id"), keep="id", memory="32MB")
    assert pa.Table.from_batches(list(batches))["id"][-3:].to_pylist() == ["59999", "007", "x9"]


def test_a_kept_column_is_promoted_across_shards(tmp_path, model):
    for at, ids in enumerate([pa.nulls(2), pa.array([1, 2], "int32"), pa.array([2**60, 4])]):
        saved(tmp_path / f"{at}.parquet", TABLE[:2].append_column("ID" if at else "id", ids))
    assert kept(model, tmp_path, "id")["id"] == [None, None, 1, 2, 2**60, 4]


def test_a_kept_integer_column_that_gains_a_fraction_is_floats_throughout(tmp_path, model):
    path = saved(tmp_path / "t.csv", "a,b,c\n" + "1,2,3\n" * 200_000 + "1.5,2,3\n")
    assert pa.table(model.predict_batches(path, keep="a", memory="32MB"))["a"][-2:].to_pylist() == [1, 1.5]


def test_a_stream_whose_kept_column_changes_type_says_what_to_do(model):
    batches = (TABLE[:2].append_column("id", pa.array(ids)) for ids in ([1, 2], [3.5, 4]))
    with pytest.raises(DataError, match=r'kept column "id".*one type'):
        kept(model, batches, "id")


def test_long_ids_beside_fractions_are_kept_as_text(tmp_path, model):
    for at, ids in enumerate([[2**62 + 1, 3], [0.25, None]]):
        saved(tmp_path / f"{at}.parquet", TABLE[:2].append_column("id", pa.array(ids)))
    assert kept(model, tmp_path, "id")["id"] == [str(2**62 + 1), "3", "0.25", None]


def test_a_star_keeps_the_columns_of_every_shard(tmp_path, model):
    saved(tmp_path / "0.parquet", TABLE[:2])
    saved(tmp_path / "1.parquet", TABLE[2:4].append_column("note", pa.array(["x", "y"])))
    out = kept(model, tmp_path, "*")
    assert list(out) == [*TABLE.column_names, "note", "margin", "probability", "prediction"]
    assert (out["a"], out["note"]) == (TABLE["a"][:4].to_pylist(), [None, None, "x", "y"])


def test_a_skipped_row_keeps_its_id(tmp_path, model):
    path = saved(tmp_path / "t.csv", "id,a,b,c\n1,1,2,3\n2,oops,2,3\n3,1,2\n4,1,2,3\n5,1,2,3\n")
    with pytest.warns(FastSGDWarning, match="2 bad rows"):
        out = kept(model, Dataset(path, on_bad_row="skip"), "id")
    assert (out["id"], out["margin"][1:3]) == ([1, 2, None, 4, 5], [None, None])


def test_the_vw_tag_can_be_kept(tmp_path):
    path = saved(tmp_path / "t.vw", "1 'one | a\n-1 | b\n1 2 007| a\n")
    assert kept(train(path), path, "tag")["tag"] == ["one", None, "007"]
