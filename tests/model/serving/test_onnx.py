import os

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from typer.testing import CliRunner

import fastsgd
from fastsgd import SettingError
from fastsgd.app.cli.app import app
from tests.model.serving.problems import DAY, EFFECTS, mixed, trained

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
import onnxruntime

ROLES = {"ignore": "note", "categorical": "code"}


def feed(column, kind):
    if kind == "tensor(string)":
        return np.array([["" if value is None else str(value)] for value in column.to_pylist()], object)
    if pa.types.is_fixed_size_list(column.type):
        return np.array(column.to_pylist())
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.int32() if pa.types.is_time(column.type) else pa.int64())
    return column.cast(pa.float64()).to_numpy()[:, None]


def run(path, data):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    if isinstance(data, pa.Table):
        data = {each.name: feed(data[each.name], each.type) for each in session.get_inputs()}
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, data), strict=True))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {}),
        (2, {"loss": "modified_huber", "cross": []}),
        (3, {"multiclass": "ovr"}),
        (3, {"multiclass": "ovr", "loss": "modified_huber"}),
        (3, {"multiclass": "softmax"}),
    ],
)
def test_the_runtime_gives_the_models_margins_and_probabilities(path, classes, options):
    cross = [("site", "code"), ("count", "site"), ("code", "born", "site")]
    model = trained(mixed(300, 0), classes, ROLES, **EFFECTS, **{"cross": cross} | options)
    model.to_onnx(path, vocabulary=mixed(300, 0).select(["site", "code"]))
    table = mixed(2000, 1, reach=80)
    found, expected = run(path, table), model.predict_proba(table)
    np.testing.assert_allclose(found["margin"], model.decision_function(table), atol=1e-9)
    np.testing.assert_allclose(found["probability"], expected[:, 1] if classes == 2 else expected, atol=1e-9)


def test_every_day_of_four_centuries_is_in_its_month(path):
    table = pa.table(
        {
            "t": pa.array(
                np.arange(-80_000, 80_000).repeat(2) * DAY - np.arange(320_000) % 2, pa.timestamp("s")
            )
        }
    )
    model = trained(table.take(np.arange(0, 320_000, 1001)), calendar="t")
    model.to_onnx(path)
    np.testing.assert_allclose(run(path, table)["margin"], model.decision_function(table), atol=1e-9)


def test_categories_that_the_model_has_names_for_need_not_be_in_the_vocabulary(path):
    table = pa.table({"a": ["x", " y", "z", None] * 5, "b": [1, 2] * 10})
    model = trained(table, roles={"categorical": "b"}, cross=[("a", "b")], hash_bits=20)
    model.to_onnx(path, vocabulary=table.slice(1, 1))
    rows = pa.table({"a": ["y", " y", "", "z", "NA", "new"], "b": ["2", "2.0", "2", "1.0", "true", "9"]})
    np.testing.assert_allclose(run(path, rows)["margin"], model.decision_function(rows))


@pytest.mark.parametrize("cross", [[], [("id", "b")]])
def test_a_vocabulary_that_lacks_a_category_of_the_model_is_refused(path, cross):
    table = pa.table({"id": [f"u{at}" for at in range(300)], "b": ["x", "y"] * 150})
    model = fastsgd.train(fastsgd.Dataset(table, np.arange(300) % 3 == 0), cross=cross, alpha=0.01)
    with pytest.raises(fastsgd.DataError, match=r"lacks 100 of the categories.*vocabulary"):
        model.to_onnx(path, vocabulary=table[:200])
    assert not path.exists()
    model.to_onnx(path, vocabulary=table)


def test_na_values_are_missing_in_the_graph(path):
    table = pa.table({"x": [-1.0, 2.5, 0.5, 7.0] * 10, "c": ["-1", "a", "b", "none"] * 10})
    model = trained(table, roles={"na_values": ["-1", "none"]}, curves="x")
    model.to_onnx(path, vocabulary=table)
    rows = pa.table({"x": [-1.0, None, 2.5], "c": ["none", None, "-1"]})
    margins = run(path, rows)["margin"]
    np.testing.assert_allclose(margins, model.decision_function(rows))
    assert margins[0] == margins[1]


def test_a_model_without_names_takes_one_matrix(path):
    X = np.random.default_rng(0).lognormal(size=(200, 4))
    X[::7, 2] = np.nan
    S = sparse.random(50, 30, 0.2, "csr", random_state=0)
    for data, model in ((X, trained(X, roles={"ignore": 1}, curves=[2])), (S, trained(S, loss="hinge"))):
        model.to_onnx(path)
        found = run(path, {"X": X if data is X else S.toarray()})
        np.testing.assert_allclose(found["margin"], model.decision_function(data), atol=1e-9)
        assert ("probability" in found) == (data is X)


@pytest.mark.parametrize(
    ("column", "roles", "message"),
    [
        ({"note": ["a b", "c"]}, {"text": "note"}, 'the text in "note"'),
        ({"tags": [["a"], ["b"]]}, {}, 'lists of categories in "tags"'),
        ({"id": [b"\xff", b"a"]}, {}, '"id", which are not UTF-8'),
        ({"margin": [1.0, 2.0]}, {}, 'cannot be named "margin"'),
    ],
)
def test_what_the_graph_cannot_express_is_refused_by_name(path, column, roles, message):
    table = pa.concat_tables([pa.table(column)] * 4)
    with pytest.raises(SettingError, match=message):
        trained(table, roles=roles).to_onnx(path, vocabulary=table)
    assert not path.exists()


def test_the_command_needs_a_vocabulary_for_categories(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    pq.write_table(table := mixed(50, 0).select(["age", "site"]), "data.parquet")
    (model := trained(table)).save("m.fsgd")
    refused = CliRunner().invoke(app, ["export", "m.fsgd", "-o", path.name])
    assert (refused.exit_code, '"site"' in refused.output, "--vocabulary" in refused.output) == (
        2,
        True,
        True,
    )
    assert (
        not CliRunner()
        .invoke(app, ["export", "m.fsgd", "-o", path.name, "--vocabulary", "data.parquet"])
        .exit_code
    )
    np.testing.assert_allclose(run(path, table)["margin"], model.decision_function(table))
