"""One value has one meaning, whichever route it takes to a model."""

import datetime as dt
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from fastsgd import DataError, Dataset, FastSGDWarning, Scorer, load, train

LEVELS, ROWS = 5, 120
START = dt.datetime(2024, 1, 1)


def draw(kind, rng):
    """Different values of a kind, and the Arrow types that hold them all. The first type is the usual one."""
    numbers = [0, *(1 + rng.choice(9000, LEVELS - 1, replace=False)).tolist()]
    stamps = [pa.timestamp(unit) for unit in ("us", "ms", "ns")]
    return {
        "integers": (numbers, [pa.int64(), pa.int16(), pa.float64(), pa.float32(), pa.decimal128(38, 18)]),
        "fractions": ([n / 100 for n in numbers], [pa.float64(), pa.float32(), pa.decimal128(20, 9)]),
        "flags": ([False, True], [pa.bool_(), pa.int8(), pa.float64()]),
        "days": ([START + dt.timedelta(n) for n in numbers], [*stamps, pa.date32(), pa.date64()]),
        "moments": (
            [START + dt.timedelta(0, n * 977.25) for n in numbers],
            [*stamps, pa.timestamp("us", "UTC")],
        ),
        "clocks": (
            [(START + dt.timedelta(0, 9 * n)).time() for n in numbers],
            [pa.time64("us"), pa.time32("s")],
        ),
        "durations": ([dt.timedelta(0, 50 * n) for n in numbers], [pa.duration("us"), pa.duration("s")]),
        "words": (["NA", "EU", "null", "é", "?"], [pa.string(), pa.large_string(), pa.string_view()]),
    }[kind]


def in_type(column, kind):
    if pa.types.is_decimal(kind):
        return pa.array(
            [None if value is None else Decimal(str(value)) for value in column.to_pylist()], kind
        )
    return column.cast(kind)


def routes(table, types, folder):
    """The same rows as each route gives them, by the route's name."""
    found = {str(kind): table.set_column(0, "v", in_type(table["v"], kind)) for kind in types}
    frame = table.to_pandas()
    pq.write_table(table, folder / "a.parquet")
    frame.to_csv(folder / "pandas.csv", index=False)
    found |= {"frame": frame, "parquet": folder / "a.parquet", "pandas csv": folder / "pandas.csv"}
    if not pa.types.is_duration(types[0]):  # Arrow writes those as ticks.
        pyarrow.csv.write_csv(table, folder / "arrow.csv")
        found["arrow csv"] = folder / "arrow.csv"
    return found


KINDS = ["integers", "fractions", "flags", "days", "moments", "clocks", "durations", "words"]
CASES = [
    (kind, role)
    for kind in KINDS
    for role in ("categorical", "numeric")
    if (kind, role) != ("words", "numeric")
]


@pytest.mark.parametrize(("kind", "role"), CASES)
def test_a_value_scores_alike_by_every_route(tmp_path, kind, role):
    rng = np.random.default_rng(KINDS.index(kind))
    values, types = draw(kind, rng)
    picks = rng.integers(len(values) + 1, size=ROWS)
    column = pa.array([*values, None], types[0]).take(picks)
    table = pa.table({"v": column, "x": rng.normal(size=ROWS), "y": rng.random(ROWS) < (picks + 1) / 7})
    sources = routes(table, types, tmp_path)
    teachers = ["parquet", str(types[1]), "pandas csv"]
    if role == "numeric" and kind in ("clocks", "durations"):  # A text file alone has them as categories.
        teachers.pop()
    for teacher in teachers:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FastSGDWarning)
            train(Dataset(sources[teacher], label="y", **{role: "v"}), epochs=1, hash_bits=12).save(
                tmp_path / "m"
            )
        model, scorer = load(tmp_path / "m"), Scorer(tmp_path / "m")
        expected = model.decision_function(sources[teacher])
        others = sources | {
            "objects": sources["frame"][["v", "x"]].to_numpy(object),
            "strings": pd.read_csv(sources["pandas csv"], dtype={"v": str}, keep_default_na=False),
        }
        for name, source in others.items():
            found = model.decision_function(source)
            np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=f"{teacher}, then {name}")
            if isinstance(source, pa.Table | pd.DataFrame):
                rows = source.to_pylist() if isinstance(source, pa.Table) else source.to_dict("records")
                if name == "float" != teacher and kind == "fractions":  # Python would widen them.
                    rows = [row | {"v": row["v"] and np.float32(row["v"])} for row in rows]
                found = list(map(scorer.margin, rows[:30]))
                np.testing.assert_allclose(
                    found, expected[:30], atol=1e-4, err_msg=f"{teacher}, then rows of {name}"
                )


@pytest.fixture
def frame():
    rng = np.random.default_rng(3)
    x = rng.normal(size=400).round(2)
    return pd.DataFrame({"x": x, "y": (x + rng.logistic(size=400) > 0).astype(int)})


def fit(source, y=None, **options):
    return train(Dataset(source, y, label="y" if y is None else None, **options))


def same_scores(model, source, reference):
    np.testing.assert_allclose(model.decision_function(source), model.decision_function(reference), atol=1e-5)


def test_a_no_break_space_is_a_space(frame):
    plain = frame.assign(city=np.where(frame.y, "La Paz", "El Alto"))
    pasted, model = plain.assign(city=plain.city.str.replace(" ", "\xa0") + "\xa0"), fit(plain)
    same_scores(model, pasted, plain)
    assert Scorer(model).margin(pasted.iloc[0]) == Scorer(model).margin(plain.iloc[0])


@pytest.mark.parametrize("note", ["NA", " " * 300 + "NA", "na x", "a long \u0301note, in \xa3 " * 9])
def test_so_it_is_in_a_text(frame, note):
    model = train(
        Dataset(frame.assign(note=np.where(frame.y, "na na x", "long note")), label="y", text="note")
    )
    plain = frame[:2].assign(note=[note + " ", "long"])
    pasted = plain.assign(note=plain.note.str.replace(" ", "\xa0"))
    same_scores(model, pasted, plain)
    assert Scorer(model).margin(pasted.iloc[0]) == pytest.approx(model.decision_function(pasted)[0])


def test_na_is_a_category_apart_from_null_only_where_training_had_it(tmp_path, frame):
    regions = frame.assign(region=np.where(frame.y, "NA", None))
    model = fit(regions)
    assert Scorer(model).margin({"x": 0, "region": "NA"}) > 1 + Scorer(model).margin({"x": 0, "region": None})
    regions = frame.assign(region=np.where(frame.y, "EU", None))
    regions.to_csv(tmp_path / "r.csv", index=False, na_rep="NA")
    same_scores(fit(regions), tmp_path / "r.csv", regions)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_na_values_apply_to_arrays_in_memory_and_on_disk(tmp_path, frame, dtype):
    sentinel = -99 if dtype == "int16" else 999.9
    X = (frame[["x"]].to_numpy() * 100).round()
    gaps = np.where(np.arange(400)[:, None] % 7, X, np.nan)
    filled = np.nan_to_num(gaps, nan=sentinel).astype(dtype)
    np.save(tmp_path / "X.npy", filled)
    for source in (filled, tmp_path / "X.npy"):
        model = fit(source, frame.y, na_values=sentinel)
        assert model.coef == pytest.approx(fit(gaps, frame.y).coef, rel=0.05)
        same_scores(model, source, gaps)
        assert Scorer(model).margin([sentinel]) == Scorer(model).margin([None])
    assert (filled == filled.dtype.type(sentinel)).sum() == 58


def test_na_values_match_categories_lists_and_dates_and_spare_kept_columns(tmp_path, frame):
    gone, days = frame.index % 5 == 0, pd.date_range("2024-01-01", periods=400)
    gaps = frame.assign(code=frame.index % 3, city="Lyon", day=days, x=frame.x)
    filled = gaps.copy()
    for name, sentinel in {"code": -1, "city": "unknown", "day": pd.Timestamp("1900-01-01"), "x": -1}.items():
        gaps[name], filled[name] = (
            gaps[name].mask(gone | (gaps[name] == sentinel)),
            gaps[name].mask(gone, sentinel),
        )
    gaps["pair"], filled["pair"] = ([[x, 2.0] for x in rows.x] for rows in (gaps, filled))
    model = fit(filled, categorical="code", na_values=[-1, "unknown", "1900-01-01"])
    same_scores(model, filled, gaps)
    assert list(map(Scorer(model).margin, filled[:10].to_dict("records"))) == pytest.approx(
        model.decision_function(gaps[:10])
    )
    kept = pa.table(model.predict_batches(filled, keep=["x", "city"]))
    assert (kept["x"][0].as_py(), kept["city"][0].as_py()) == (-1, "unknown")
    continued = train(Dataset(filled, label="y"), init=model)
    same_scores(continued, filled, gaps)


def test_a_kept_column_of_a_text_file_keeps_its_marks_and_digits(tmp_path, frame):
    (tmp_path / "a.csv").write_text("x,country,code\n-999,NA,1\n1,DE,2\n")
    model = fit(frame.assign(country=["DE", "FR"] * 200), na_values=[-999, "NA"])
    kept = pa.table(model.predict_batches(tmp_path / "a.csv", keep=["x", "country"]))
    assert (kept["x"].to_pylist(), kept["country"].to_pylist()) == ([-999, 1], ["NA", "DE"])


def test_a_file_that_is_ambiguous_is_read_as_the_training_data_was(tmp_path, frame):
    days = pd.Timestamp("2023-06-01") + pd.to_timedelta(frame.y * 40 + frame.index % 30, "D")
    frame.assign(day=days).to_csv(
        tmp_path / "a.csv", index=False, sep="\t", decimal=",", date_format="%d/%m/%Y"
    )
    model = fit(tmp_path / "a.csv")
    meant = pd.DataFrame({"x": [1.25, 2500.0], "day": pd.to_datetime(["2023-07-06", "2023-06-07"])})
    (tmp_path / "open.csv").write_text("x\tday\n1,250\t06/07/2023\n2.500\t07/06/2023\n")
    same_scores(model, tmp_path / "open.csv", meant)
    (tmp_path / "own.csv").write_text("x,day\n1.250,07/06/2023\n2500,06/07/2023\n0,06/30/2023\n")
    assert model.decision_function(tmp_path / "own.csv")[:2] == pytest.approx(model.decision_function(meant))


def test_labels_that_are_one_number_but_two_texts(tmp_path, frame):
    versions = frame.assign(y=["3.1", "3.10", "3.9", "3.9"] * 100)
    versions.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(DataError, match=r'line 3, column "y": the labels "3.1" and "3.10" .*categorical'):
        fit(tmp_path / "a.csv")
    model = train(Dataset(versions, label="y"), multiclass="softmax")
    assert model.evaluate(tmp_path / "a.csv").confusion.sum(axis=1).tolist() == [100, 100, 200]
    with pytest.raises(DataError, match="could be any of the classes"):
        model.evaluate(versions.astype({"y": float}))


@pytest.mark.parametrize("values", [pd.to_timedelta(range(400), "s"), [dt.time(n % 24) for n in range(400)]])
def test_plain_numbers_and_times_do_not_stand_in_for_each_other(frame, values):
    times, ticks = frame.assign(t=values), frame.assign(t=range(400))
    with pytest.raises(DataError, match='"t" holds plain numbers'):
        fit(times).predict(ticks)
    with pytest.raises(DataError, match="training data holds plain numbers"):
        fit(ticks, numeric="t").predict(times)
    with pytest.raises(DataError, match="as in training"):
        Scorer(fit(times)).margin({"t": 5})


def test_a_calendar_keeps_its_clock(tmp_path):
    times = pd.date_range("2041-03-25", periods=400, freq="37min", tz="Europe/Paris")
    local = pd.DataFrame({"t": times, "y": times.hour == 9})
    naive = local.assign(t=times.tz_localize(None))
    for name, rows in {"local": local, "naive": naive}.items():
        rows.to_csv(tmp_path / name, index=False)
    model = train(Dataset(local, label="y"), calendar=["t"])
    assert model.evaluate(local).roc_auc == 1
    assert list(map(Scorer(model).margin, local.to_dict("records"))) == pytest.approx(
        model.decision_function(local)
    )
    same_scores(model, pd.read_csv(tmp_path / "local"), local)
    for source in (tmp_path / "naive", pd.read_csv(tmp_path / "naive")):
        with pytest.raises(DataError, match="has no time zone"):
            model.predict(source)
    model = train(Dataset(tmp_path / "naive", label="y"), calendar=["t"])
    same_scores(model, naive, tmp_path / "naive")
    for source in (tmp_path / "local", local):
        with pytest.raises(DataError, match="training data has no time zone"):
            model.predict(source)


def test_an_interval_of_durations_is_spelled_as_pandas_prints_it(tmp_path, frame):
    edges = pd.to_timedelta(["-30h", "-1h", "90.5s", "50h"])
    bands = frame.assign(x=pd.cut(pd.to_timedelta(frame.x * 5, "h"), edges))
    same_scores(fit(bands), bands.astype({"x": str}), bands)


def test_a_model_of_one_text_column_tells_texts_from_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame({"body": ["good day", "bad day", "see a.csv", None] * 20, "y": [1, 0, 0, 1] * 20})
    rows.to_csv("a.csv", index=False)
    model = fit(rows, text="body")
    for texts in (rows.body.tolist(), rows.body.to_numpy(), rows.body.rename("other"), ["a.csv"], ["a.c*"]):
        same_scores(model, texts, rows)
    for texts in (["a.csv", "good day"], ["."], ["http://127.0.0.1/offer"]):
        same_scores(model, texts, pd.DataFrame({"body": texts}))
    assert fit(rows.body.tolist(), rows.y, text=0).predict(["bad"]) == [0]
    assert model.evaluate(Dataset(rows.body.tolist(), rows.y)).accuracy == 1
    with pytest.raises(DataError, match=r"b\.csv"):
        model.predict(["a.csv", "b.csv"])


@pytest.mark.parametrize("kind", ["float16", "int8", "float32"])
def test_lists_of_narrow_numbers_score_as_their_values(frame, kind):
    X = (np.random.default_rng(0).normal(size=(400, 3)) * [20, 1e-6, 3]).astype(kind)
    model = fit(pa.table({"e": X.astype(float).tolist()}), frame.y)
    lists = pa.FixedSizeListArray.from_arrays(pa.array(X.reshape(-1)), 3)
    for source in (pa.table({"e": lists}), X):
        np.testing.assert_allclose(
            model.decision_function(source), X.astype(float) @ model.coef + model.intercept
        )


def test_shards_that_hold_numbers_flags_and_dates_as_text(frame):
    typed = frame.assign(new=frame.index % 2 == 0, day=pd.date_range("2024-01-01", periods=400))
    text = typed.astype({"x": str, "new": str, "day": str})
    model = fit([text[:200], typed[200:]])
    assert model.coef == pytest.approx(fit(typed).coef, rel=1e-3)
    with pytest.raises(DataError, match='item 2 of the list, row 1, column "x": "soon"'):
        fit([typed, text.assign(x="soon")])
