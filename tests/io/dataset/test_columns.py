"""Column roles and types, through the public interface."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastsgd import DataError, Dataset, FastSGDWarning, train
from tests.io.dataset.tables import TABLE, W, X, Y, saved


def forms(folder):
    """The same rows, each with how its label is given."""
    first = TABLE.select(["y", "a", "b", "c"])
    return {
        "named": Dataset(TABLE, label="y"),
        "named, by position": Dataset(saved(folder / "n.csv", first), label=0),
        "named, apart": Dataset(TABLE.drop_columns("y"), Y),
        "label first": Dataset(saved(folder / "f.csv", first, include_header=False), label="c0"),
        "label last": Dataset(saved(folder / "l.csv", TABLE, include_header=False), label=-1),
        "matrix": Dataset(np.column_stack([X[:, 0], Y, X[:, 1:]]), label=1),
        "matrix, apart": Dataset(X, Y),
    }


def test_named_and_unnamed_data_match_in_every_combination(tmp_path, model):
    expected = model.evaluate(TABLE).log_loss
    for name, data in forms(tmp_path).items():
        trained = train(data)
        for other, test in forms(tmp_path).items():
            assert trained.evaluate(test).log_loss == pytest.approx(expected, rel=1e-5), (name, other)
            assert_allclose(trained.decision_function(test), model.decision_function(X), atol=1e-4)
        for bare in (data._source, X, TABLE.drop_columns("y")):
            assert_allclose(trained.decision_function(bare), model.decision_function(X), atol=1e-4)
        with pytest.raises(DataError, match="2 columns"):
            trained.predict(X[:, :2])


def test_named_columns_match_by_name_alone(model):
    table = TABLE.select(["c", "y", "b", "a"]).rename_columns(["C", " Y", "b", "a"]).append_column("z", [W])
    assert model.evaluate(table).log_loss == model.evaluate(TABLE).log_loss
    with pytest.raises(DataError, match=r'no column "b". Did you mean "bb"'):
        model.predict(TABLE.rename_columns(["a", "bb", "c", "y"]))


def test_features_choose_and_order_the_columns(model):
    chosen = train(Dataset(TABLE.append_column("z", [W]), label="y", features=["c", "a", "b"]))
    assert_allclose(chosen.coef, model.coef[[2, 0, 1]], rtol=1e-4)
    assert_allclose(chosen.decision_function(TABLE), model.decision_function(TABLE), atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*which other shards have")
def test_shards_are_matched_by_name_and_promoted(tmp_path):
    whole = {"a": [None] * 100 + X[100:, 0].tolist(), "b": (8 * X[:, 1]).astype(int), "y": Y}
    table = pa.table(whole | {"z": [None] * 200 + W[200:].tolist()})
    first = {"a": pa.nulls(100), "b": table["b"][:100].cast("int32"), "y": Y[:100]}
    saved(tmp_path / "0.parquet", first)
    saved(tmp_path / "1.parquet", table[100:200].select(["y", "b", "a"]))
    saved(tmp_path / "2.parquet", table[200:])
    with pytest.warns(FastSGDWarning, match=r'0.parquet lacks "z"'):
        model = train(Dataset(tmp_path, label="y"))
    assert_allclose(
        model.decision_function(tmp_path), train(Dataset(table, label="y")).decision_function(table)
    )


def test_hive_keys_are_columns_but_no_position_counts_them(tmp_path):
    for at, key in enumerate(["DE", "FR"]):
        saved(tmp_path / f"land={key}" / "0.parquet", TABLE.slice(at * 200, 200))
    table = TABLE.append_column("land", [["DE"] * 200 + ["FR"] * 200])
    model, expected = train(Dataset(tmp_path, label=-1)), train(Dataset(table, label="y"))
    assert_array_equal(model.decision_function(tmp_path), expected.decision_function(table))
    assert expected.evaluate(Dataset(tmp_path, label=-1)).log_loss == expected.evaluate(table).log_loss
    assert train(Dataset(tmp_path, label="land")).classes == ["DE", "FR"]


def test_dates_are_utc_seconds_and_decimals_are_numbers(tmp_path):
    days, cents = (X[:, 0] * 8).astype(int) + 19_000, [decimal.Decimal(x) for x in X[:, 1]]
    dates = pa.array([datetime.date(1970, 1, 1) + datetime.timedelta(int(day)) for day in days])
    model = train(Dataset(pa.table({"day": dates, "price": cents}), Y))
    expected = np.column_stack([days * 86400.0, X[:, 1]]) @ model.coef + model.intercept
    zoned = dates.cast(pa.timestamp("ns")).cast(pa.timestamp("ns", "Asia/Tokyo"))
    for column in (dates, dates.cast(pa.date64()), dates.cast(pa.timestamp("s")), zoned):
        table = pa.table({"day": column, "price": cents})
        for source in (table, saved(tmp_path / "t.csv", table), saved(tmp_path / "t.parquet", table)):
            assert_allclose(model.decision_function(source), expected, atol=1e-6)
    with pytest.raises(DataError, match="plain numbers"):
        model.predict(pa.table({"day": days, "price": cents}))


def test_a_missing_number_is_the_training_mean_plus_an_indicator(tmp_path):
    holes = np.arange(400) % 5 == 0
    model = train(Dataset(TABLE.set_column(0, "a", pa.array(X[:, 0], mask=holes)), label="y"))
    assert_allclose(
        train(Dataset(np.where(holes[:, None] & [True, False, False], np.nan, X), Y)).coef, model.coef
    )
    weights = {row["name"]: row["weight"] for row in model.weights().to_pylist()}
    filled = [[X[~holes, 0].mean(), 1, 1], [1, X[:, 1].mean(), 1]]
    expected = filled @ model.coef + model.intercept + [weights["a is missing"], 0]
    table = pa.table({"a": [None, 1.0], "b": [1.0, np.nan], "c": [1, 1]})
    for source in (table, saved(tmp_path / "t.csv", "a,b,c\nNA,1,1\n1,,1\n")):
        assert_allclose(model.decision_function(source), expected, atol=1e-6)
    assert "Missing values 80" in " ".join(repr(model).split())


def test_a_csv_column_may_gain_decimals_or_values_but_not_words(tmp_path):
    text = "a,b,y\n" + "".join(f"{at % 1000},,{at % 2}\n" for at in range(60_000)) + "2.5,3,1\n"
    path = saved(tmp_path / "t.csv", text)
    model = train(Dataset(path, label="y"), epochs=1)
    assert model.decision_function(path)[-1] == pytest.approx(model.coef @ [2.5, 3] + model.intercept)
    with pytest.raises(DataError, match=r't.csv, line 60,003, column "a": "many"'):
        train(Dataset(saved(path, text + "many,3,1\n"), label="y"))


def test_a_rewritten_source_is_read_afresh(tmp_path, model):
    data = Dataset(saved(tmp_path / "t.parquet", TABLE.set_column(3, "y", [1 - Y])), label="y")
    assert (train(data, cache=True).coef * model.coef < 0).all()
    saved(tmp_path / "t.parquet", TABLE)
    assert (train(data, cache=True).coef * model.coef > 0).all()


def test_a_libsvm_index_means_the_same_in_every_file(tmp_path):
    model = train(saved(tmp_path / "train", "1 0:1 40:1\n-1 1:1 50:1\n" * 20))
    assert len(model.coef) == 51
    margins = model.decision_function(saved(tmp_path / "low", "1 1:1\n1 40:1\n"))
    assert_allclose(margins, model.coef[[1, 40]] + model.intercept)
    with pytest.warns(FastSGDWarning, match="2 values have an index"):
        assert_array_equal(
            model.decision_function(saved(tmp_path / "high", "1 1:1 60:1\n1 40:1 51:3\n")), margins
        )
    messy = "# top\r\n" + "+1 qid:3\t0:1 40:1 # c\r\n-1\t1:1  50:1\r\n" * 20
    assert_array_equal(train(saved(tmp_path / "messy", messy.rstrip())).coef, model.coef)


def test_a_position_is_that_of_the_first_named_shard(tmp_path, model):
    saved(tmp_path / "0.parquet", TABLE[:200])
    saved(tmp_path / "1.parquet", TABLE[200:].select(["y", "c", "a", "b"]))
    assert_allclose(train(Dataset(tmp_path, label=-1)).coef, model.coef)


def test_a_column_never_stands_in_for_its_twin_in_another_case():
    model = train(Dataset(pa.table({"a": X[:, 0], "A": X[:, 1]}), Y))
    with pytest.raises(DataError, match='no column "A"'):
        model.predict(pa.table({"a": X[:, 0]}))


def test_codes_are_categories_though_some_shards_have_no_leading_zero(tmp_path):
    for at, codes in enumerate([("91234", "12345", "60601"), ("01234", "10001", "12345")]):
        rows = "".join(f"{code},{int(code in ('01234', '60601'))}\n" for code in codes * 50)
        (tmp_path / f"{at}.csv").write_text("area,y\n" + rows)
    assert train(Dataset(tmp_path, label="y")).evaluate(tmp_path).accuracy == 1
