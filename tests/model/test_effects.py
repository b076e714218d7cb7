"""Curves and calendar effects, as they are shown."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

from fastsgd import Dataset, SettingError, train
from fastsgd.app.inspect_model import inspect_model

ROWS = 5000
RNG = np.random.default_rng(0)
COUNT, AGE = np.floor(RNG.lognormal(1, 2, ROWS)), RNG.normal(40, 10, ROWS)
MISSING, HOURS = RNG.random(ROWS) < 0.1, RNG.integers(0, 24 * 21, ROWS)
TABLE = pa.table(
    {
        "<count>": pa.array(COUNT, mask=MISSING),
        "age": AGE,
        "when": pa.array(3600 * (HOURS + 4 * 24)).cast(pa.timestamp("s")),  # from a Monday
        "y": RNG.random(ROWS) < expit(np.log1p(COUNT) * ~MISSING - AGE / 20 + 2 * (HOURS % 24 == 7)),
    }
)


@pytest.fixture(scope="module")
def model():
    return train(Dataset(TABLE, label="y"), curves=["<count>"], calendar="auto")


def test_the_weights_by_name_add_up_to_the_margin(model):
    weights = {row["name"]: row["weight"] for row in model.weights().to_pylist()}
    curve = {
        float(name.split("=")[1]): each
        for name, each in weights.items()
        if name.startswith("curve(<count>)=")
    }
    margins = weights["intercept"] + weights["age"] * AGE
    margins += np.where(
        MISSING, weights["<count> is missing"], np.interp(COUNT, list(curve), list(curve.values()))
    )
    days = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
    margins += [
        weights[f"hour(when)={at % 24:02}"] + weights[f"weekday(when)={days[at // 24 % 7]}"] for at in HOURS
    ]
    np.testing.assert_allclose(margins, model.decision_function(TABLE), atol=1e-10)
    assert weights["intercept"] == model.intercept
    assert set(model.weights()["kind"].to_pylist()) == {
        "numeric",
        "missing",
        "curve",
        "calendar",
        "intercept",
    }


def test_a_model_with_effects_has_no_coef(model):
    with pytest.raises(
        SettingError, match=r"coef needs one weight a column.*curves for \"<count>\".*weights\(\)"
    ):
        _ = model.coef
    with pytest.raises(SettingError, match="to_sklearn needs one weight a column"):
        model.to_sklearn()
    assert not hasattr(model, "coef")


def test_a_plot_shows_how_the_margin_moves_with_the_column(model):
    from matplotlib.figure import Figure

    for column in ("<count>", "age"):
        x, y = model.plot_curve(column, Figure().subplots()).lines[0].get_data()
        rows = TABLE.take([0] * len(x)).drop_columns(column).append_column(column, pa.array(x))
        np.testing.assert_allclose(np.diff(y), np.diff(model.decision_function(rows)), atol=1e-10)
    hours, weekdays = model.plot_curve(2, Figure().subplots()).lines
    assert (hours.get_ydata().argmax(), len(weekdays.get_ydata())) == (7, 7)
    with pytest.raises(SettingError, match=r'no numeric column "aeg"'):
        model.plot_curve("aeg")


def test_inspect_and_the_page_show_each_effect(model, tmp_path):
    model.save(tmp_path / "m")
    found, summary = inspect_model(str(tmp_path / "m"), 10)
    assert [each["name"] for each in found["effects"]] == ["curve(<count>)", "hour(when)", "weekday(when)"]
    [table] = [each for each in summary.tables if each.title.startswith("Curves")]
    assert {row[0]: row[2] for row in table.rows}["hour(when)"].index("█") == 7
    page = model.evaluate(TABLE)._repr_html_()
    assert "Effect of &lt;count&gt;" in page
    assert "Effect of when" in page


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_hours_that_l1_left_at_zero_stay_there_even_after_a_day_without_them(l1_ratio):
    settings = {"calendar": ["when"], "l1_ratio": l1_ratio, "alpha": 0.004 / l1_ratio}
    first = train(Dataset(TABLE, label="y"), curves=["<count>"], **settings)
    mornings = train(Dataset(TABLE.filter(HOURS % 24 < 9).sort_by("age"), label="y"), init=first)
    alike = TABLE.take(np.zeros(24, int)).set_column(
        2, "when", pa.array(3600 * np.arange(24)).cast("timestamp[s]")
    )
    for model in (first, mornings):
        margins = model.decision_function(Dataset(alike, label="y"))
        assert margins[7] > np.delete(margins, 7).max() + 0.5
