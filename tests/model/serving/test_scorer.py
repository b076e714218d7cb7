import concurrent.futures
import dataclasses
import datetime as dt
import decimal
import io
import json
import pickle
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import fastsgd
from fastsgd import DataError, Scorer
from fastsgd.features.spec import Features
from tests.model.serving.problems import EFFECTS, mixed, scrambled, trained

STORED = Path(__file__).parents[2] / "stored"
CROSS = [("site", "code", "note"), ("count", "site"), ("code", "born", "note"), ("site", "code")]
ROLES = {"text": "note", "categorical": "code"}


def through_a_file(model):
    model.save(file := io.BytesIO())
    return Scorer(io.BytesIO(file.getvalue()))


def agree(scorer, rows, expected):
    for row, margins in zip(rows, expected, strict=True):
        found = scorer.margin(row)
        found = list(found.values()) if isinstance(found, dict) else found
        np.testing.assert_allclose(found, margins, rtol=1e-12, atol=1e-9, err_msg=repr(row))
        explained = [contribution for _, _, contribution in scorer.explain(row)]
        assert sum(explained) == pytest.approx(np.max(margins), rel=1e-12, abs=1e-9)
        assert explained == sorted(explained, key=abs, reverse=True)


@pytest.fixture(scope="module")
def model():
    return trained(mixed(400, 0), roles=ROLES, cross=CROSS, **EFFECTS).with_threshold(0.5)


@pytest.fixture(scope="module")
def scorer(model):
    return through_a_file(model)


TEXT = (
    st.none()
    | st.text(st.characters(exclude_categories=("Cs", "Cn")))
    | st.text(" \t.-019truefalsTRUE\u03a3\u0130")
)
TIME = st.none() | st.datetimes(dt.datetime(1950, 1, 1), dt.datetime(2037, 1, 1))
ROWS = st.fixed_dictionaries(
    {"flag": st.none() | st.booleans()},
    optional={
        "list": st.none() | st.lists(st.none() | st.floats(-1e3, 1e3), min_size=2, max_size=2),
        "count": st.none() | st.integers(-(2**53), 2**53),
        "age": st.none() | st.floats(allow_infinity=False) | st.floats(-4, 4),
        "born": TIME,
        "naive": TIME,
        **dict.fromkeys(("local", "offset"), TIME.map(lambda time: time and time.replace(tzinfo=dt.UTC))),
        "day": st.none() | st.dates(),
        "clock": st.none() | st.times(),
        "site": TEXT,
        "code": st.none() | st.floats(),
        "note": TEXT,
    },
)
TYPES = {
    "list": pa.list_(pa.float64()),
    **dict.fromkeys(("born", "naive"), pa.timestamp("us")),
    **dict.fromkeys(("local", "offset"), pa.timestamp("us", "UTC")),
    "clock": pa.time64("us"),
    "code": pa.float64(),
}
SCHEMA = pa.schema({field.name: TYPES.get(field.name, field.type) for field in mixed(1, 0).schema})


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(ROWS, min_size=1, max_size=12))
def test_any_row_gets_the_models_margin(model, scorer, rows):
    agree(scorer, rows, model.decision_function(pa.Table.from_pylist(rows, SCHEMA)))


@pytest.mark.parametrize(
    "values",
    [
        [0.25, 1e-7, 1e-6, 1e20, 12345678901.5, 1234567890.5, -0.0, 2.0**63, -np.inf, np.nan],
        list(np.float32([0.1, 1e-7, 3e38, 16777216])),
        [True, False, None],
        [b"\xff 1", b" TRUE\n", b"5.00"],
        [decimal.Decimal("1.50"), decimal.Decimal("-2.00")],
        [dt.date(2024, 1, 31), dt.date(987, 1, 1)],
        [uuid.UUID(int=5), None],
        [["a", "a", None], [], ["b"]],
    ],
)
def test_a_category_of_any_type_is_hashed_as_in_a_column(values):
    table = pa.table({"c": pa.array(values * 2)})
    model = trained(table, roles={"categorical": "c"}, hash_bits=12)
    agree(through_a_file(model), [{"c": value} for value in values * 2], model.decision_function(table))


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {}),
        (2, {"loss": "modified_huber"}),
        (3, {"multiclass": "ovr"}),
        (3, {"multiclass": "ovr", "loss": "modified_huber"}),
        (3, {"multiclass": "softmax"}),
    ],
)
def test_probabilities_and_classes_are_the_models(classes, options):
    model, table = (
        trained(mixed(300, 0), classes, ROLES, cross=CROSS, **EFFECTS, **options),
        mixed(40, 1, reach=3),
    )
    model = model.with_threshold(0.7) if classes == 2 else model
    scorer, rows, expected = Scorer(model), table.to_pylist(), model.predict_proba(table)
    agree(scorer, rows, model.decision_function(table))
    assert [scorer.predict(row) for row in rows] == model.predict(table).tolist()
    for row, each in zip(rows, expected, strict=True):
        assert scorer.probability(row) == pytest.approx(each[1] if classes == 2 else dict(enumerate(each)))


def test_a_loss_without_probabilities_says_so():
    with pytest.raises(fastsgd.SettingError, match="gives no probability"):
        Scorer(trained(np.eye(4), loss="hinge")).probability({})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_columns_without_names_go_by_position(dtype):
    X = np.random.default_rng(0).lognormal(size=(200, 3)).astype(dtype)
    model = trained(X, roles={"ignore": 1}, curves=[0])
    for form in (np.asarray, list, lambda x: dict(enumerate(x)), lambda x: {"c0": x[0], "c2": x[2]}):
        agree(Scorer(model), map(form, X[:20]), model.decision_function(X[:20]))
    with pytest.raises(DataError, match="2 values, but the model expects 3"):
        Scorer(model).margin([1, 2])


def test_sparse_rows_map_indices_or_names_to_values(tmp_path):
    X = sparse.random(50, 30, 0.2, "csr", random_state=0)
    model = trained(X)
    rows = [dict(zip(row.indices, row.data, strict=True)) | {99: 1.0} for row in X]
    agree(through_a_file(model), rows, model.decision_function(X))
    with pytest.raises(DataError, match="-1 is not an index"):
        Scorer(model).margin({-1: 1})
    (path := tmp_path / "a.vw").write_text("1 |user age:3 K\u00f6ln | plain\n-1 |user age:-1\n" * 5)
    model = scrambled(fastsgd.train(path, hash_bits=10))
    rows = [{"user^age": 3, "user^Ko\u0308ln": True, "plain": 1}, {"user^age": -1}]
    agree(through_a_file(model), rows, model.decision_function(path)[:2])
    with pytest.raises(DataError, match=r"user\^age.*infinite"):
        Scorer(model).margin({"user^age": np.inf})


def test_other_spellings_of_a_row_score_alike(scorer):
    row = {
        "age": 1.5,
        "born": dt.datetime(2023, 5, 1, 12),
        "day": dt.date(2024, 2, 3),
        "clock": dt.time(7, 5),
    }
    row |= {"local": dt.datetime(2023, 7, 1, 2, tzinfo=dt.UTC), "code": 2, "site": None}
    texts = {"age": "1.5", "born": "2023-05-01T14:00+02:00", "day": "2024-02-03", "clock": "07:05:00"}
    texts |= {"local": "2023-07-01T02:00:00Z", "code": "2.0", "count": "", "extra": object()}
    typed = {"age": np.float32(1.5), "born": np.datetime64("2023-05-01T12", "ns"), "code": np.int8(2)}
    typed |= {"local": pd.Timestamp(row["local"]), "site": pd.NA, "naive": pd.NaT, "count": np.nan}
    for other in (texts, row | typed, pd.Series(row), {f" {key.upper()}": row[key] for key in row}):
        assert scorer.margin(other) == scorer.margin(row)


@pytest.mark.parametrize("row", [{}, {"Age in years": 3, "id": 7}])
def test_a_row_with_none_of_the_models_columns_is_refused(scorer, row):
    with pytest.raises(DataError, match=r'none of the model.*"age"'):
        scorer.margin(row)


def test_a_field_of_a_struct_is_found_nested_or_by_its_dotted_name():
    table = pa.table({"meta": [{"site": "a"}, {"site": "b"}] * 10})
    model = trained(table, roles={"categorical": "meta.site"})
    agree(Scorer(model), [{"meta": {"Site": "a"}}, {"meta.site": "b"}], model.decision_function(table[:2]))


def test_a_category_is_explained_from_its_columns_mean_effect():
    rng = np.random.default_rng(0)
    table = pa.table(
        {"shop": rng.choice(["a", "b", "c"], 2000, p=[0.7, 0.2, 0.1]), "planet": ["Earth"] * 2000}
    )
    y = rng.random(2000) < np.where(table["shop"].to_numpy() == "a", 0.05, 0.3)
    scorer = Scorer(fastsgd.train(fastsgd.Dataset(table, y)))
    parts = pd.DataFrame({name: part for name, _, part in scorer.explain(row)} for row in table.to_pylist())
    assert parts[["shop", "planet"]].mean().tolist() == pytest.approx([0, 0], abs=0.02)
    assert parts["shop"].std() > 0.5


def test_an_explanation_names_columns_words_and_crosses(scorer):
    found = {
        (name, str(value)) for name, value, _ in scorer.explain({"age": 3, "note": "Red hat", "code": 1})
    }
    assert found >= {
        ("intercept", "None"),
        ("age", "3"),
        ("note", "red"),
        ("note", "hat"),
        ("list[1]", "None"),
    }
    assert ("site & code & note", "(None, 1, 'hat')") in found


@pytest.mark.parametrize(
    ("column", "value", "problem"),
    [
        ("age", "12 USD", "not a number"),
        ("age", [1], "not a number"),
        ("age", dt.date(2024, 1, 1), "not a number"),
        ("age", -np.inf, "infinite"),
        ("count", 10**400, "infinite"),
        ("list", [1], "not a list of 2"),
        ("list", [1, np.inf], "infinite"),
        ("born", 1_700_000_000, "not a date"),
        ("born", "1/2/2024", "ISO"),
        ("local", "2024-01-01T12:00", "no time zone"),
        ("naive", "2024-01-01T12:00+02:00", "has a time zone"),
        ("site", {"a": 1}, "is a dict"),
        ("site", "\ud800", "UTF-8"),
        ("note", b"\xff", "UTF-8"),
    ],
)
def test_a_bad_value_names_its_column(scorer, column, value, problem):
    with pytest.raises(DataError, match=f'^Column "{column}.*{problem}'):
        scorer.margin({column: value})


def test_a_margin_that_overflows_names_its_column():
    scorer = Scorer(trained(pa.table({"tiny": [0, 1e-20] * 9})))
    with pytest.raises(DataError, match=r'"tiny".*too large'):
        scorer.margin({"tiny": 1e308})
    with pytest.raises(DataError, match="mapping"):
        scorer.margin([1])


def test_threads_and_processes_can_share_a_scorer(scorer):
    rows = mixed(200, 2).to_pylist()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(scorer.margin, rows)) == list(
            map(pickle.loads(pickle.dumps(scorer)).margin, rows)
        )


def test_from_a_file_it_imports_neither_numba_nor_pyarrow(model, tmp_path):
    model.save(tmp_path / "m.fsgd")
    script = (
        "import sys; sys.modules.update(fcntl=None, resource=None); import fastsgd;"
        "s = fastsgd.Scorer(sys.argv[1]); r = {'note': '\u00e9', 'local': '2024-01-01T00:00Z'};"
        "s.probability(r); s.explain(r); assert not {'numba', 'pyarrow', 'pandas'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "m.fsgd"], check=True, cwd=Path(__file__).parents[3]
    )


@pytest.mark.parametrize("name", ["hashed", "multiclass", "numeric"])
def test_models_of_format_1_give_their_stored_margins(name):
    stored = json.loads((STORED / f"model-v1-{name}.json").read_text())
    agree(Scorer(STORED / f"model-v1-{name}.fsgd"), pa.table(stored["rows"]).to_pylist(), stored["margins"])


def test_a_new_field_of_features_must_be_taught_to_the_scorer_and_to_onnx():
    known = (
        "kind named columns label weight numeric categorical text cross dates optional slots rules ngrams namespaces "
        "respelled curves calendar slopes na_values literals day_first decimal text_labels held lists widths"
    )
    assert {field.name for field in dataclasses.fields(Features)} == set(known.split())


def test_rows_that_tie_at_a_working_point_are_positive_in_serving_too():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.integers(0, 9, 2000), "b": rng.integers(0, 2, 2000), "c": rng.choice(list("abc"), 2000)}
    )
    frame["y"] = frame["a"] * 0.3 + frame["b"] + (frame["c"] == "a") + rng.logistic(size=2000) > 2
    model, distinct = fastsgd.train(fastsgd.Dataset(frame, label="y")), frame.drop_duplicates(list("abc"))
    for row, margin in zip(distinct.to_dict("records"), model.decision_function(distinct), strict=True):
        assert Scorer(model.with_threshold(margin)).predict(row)
