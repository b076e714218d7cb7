"""What a continued model keeps besides its rows: its threshold, effects, names and columns."""

import os

import numpy as np
import pandas as pd
import pytest

from fastsgd import (
    Dataset,
    FastSGDError,
    load,
    train,
    tune,
)
from tests.training.days import excess_of, fit, orders
from tests.training.truths import draw, excess, spell

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
import onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")


def test_the_threshold_outlives_saving_tuning_and_a_change_of_columns(tmp_path):
    frame, _ = orders(3000, seed=6)
    fit(frame[:2000]).with_threshold(-1.75).save(tmp_path / "model.fsgd")
    day = Dataset(frame[2000:3000], label="y", ignore="n3")
    second = tune(day, {"alpha": [1e-3, 1e-2]}, validation=0.2, init=load(tmp_path / "model.fsgd")).best
    third = train(day, init=second, epochs=1)
    assert second.threshold == third.threshold == -1.75
    np.testing.assert_array_equal(third.predict(frame), third.decision_function(frame) >= -1.75)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_curve_grows_at_both_ends_and_keeps_the_middle_that_new_rows_lack(classes):
    rng = np.random.default_rng(7)

    def readings(low, high):
        degrees = rng.uniform(low, high, 5000)
        truth = 1.5 * np.cos(degrees / 4)
        truth = truth if classes == 2 else np.column_stack([truth, -truth, np.sin(degrees / 5)])
        return pd.DataFrame({"degrees": degrees, "y": draw(rng, truth)}), truth

    model = fit(readings(0, 15)[0], curves=["degrees"])
    for season in ((-18, 2), (13, 34)):
        model = fit(readings(*season)[0], init=model)
    for span in ((-18, 0), (0, 15), (15, 34)):
        assert excess_of(model, *readings(*span)) < 5, span


def test_a_month_that_comes_later_is_learned_and_the_earlier_ones_stay():
    rng, rates = np.random.default_rng(8), np.array([-2.0, 0.5, -1, 1.5, -0.5])

    def months(numbers):
        month = rng.choice(numbers, 4000)
        when = pd.to_datetime({"year": 2021, "month": month + 1, "day": rng.integers(1, 29, 4000)})
        return pd.DataFrame({"when": when, "y": draw(rng, rates[month])}), rates[month]

    model = fit(months([0, 1, 2])[0], calendar=["when"])
    for later in (3, 4):
        model = fit(months([later])[0], init=model)
    assert excess_of(model, *months(range(5))) < 3


def test_onnx_keeps_the_categories_of_earlier_days(tmp_path):
    rng = np.random.default_rng(9)
    port, flag = np.arange(3000) // 1000 * 8 + rng.integers(0, 12, 3000), rng.integers(0, 3, 3000)
    y = draw(rng, rng.normal(size=(28, 3))[port, flag] + rng.normal(size=28)[port])
    frame = pd.DataFrame({"port": spell("p", port), "flag": spell("f", flag), "y": y})
    model = fit(frame[2000:], init=fit(frame[1000:2000], init=fit(frame[:1000], cross=[("port", "flag")])))
    model.to_onnx(tmp_path / "model.onnx", vocabulary=frame[2000:])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    [margins] = session.run(["margin"], {name: frame[[name]].to_numpy(object) for name in ("port", "flag")})
    np.testing.assert_allclose(margins.ravel(), model.decision_function(frame), atol=1e-6)


def test_the_summary_judges_a_column_by_all_the_days():
    frame, _ = orders(9000, "categories", seed=10)
    frame["colour"] = spell("c", np.random.default_rng(0).integers(0, 30, len(frame)))
    model = fit(frame[:6000])
    for depot in ("depot0", "depot1"):
        model = fit(frame[6000:][frame.depot[6000:] == depot], init=model)
    [line] = [line for line in repr(model).splitlines() if "little use" in line]
    assert "colour" in line
    assert "depot" not in line


def test_columns_change_only_when_asked(tmp_path):
    frame, _ = orders(3000, "categories", seed=11)
    first, day = fit(frame[:2000]), frame[2000:3000]
    day.assign(returned=np.where(day.y, "yes", "no")).to_parquet(tmp_path / "wider.parquet", index=False)
    second = train(Dataset(tmp_path / "wider.parquet", label="y"), init=first)
    assert "returned" in repr(second)
    assert excess(fit(day, init=first).decision_function(frame), second.decision_function(frame)) < 0.1
    named = train(Dataset(tmp_path / "wider.parquet", label="y", categorical="returned"), init=first)
    assert "returned=yes" in named.weights()["name"].to_pylist()

    narrower = day.drop(columns="n7")
    with pytest.raises(FastSGDError, match="n7"):
        fit(narrower, init=first)
    for roles in ({"ignore": "n7"}, {"features": list(narrower.columns.drop("y"))}):
        dropped = train(Dataset(narrower, label="y", **roles), init=first)
        assert "n7" not in dropped.weights()["name"].to_pylist()


@pytest.mark.parametrize("day", [30, 3000])
def test_a_lost_column_leaves_the_rate_of_a_rare_label_as_it_was(day):
    rng = np.random.default_rng(0)
    users, x = (200 * rng.random(40_000) ** 4).astype(int), rng.normal(size=40_000)
    effects = rng.normal(0, 1 if day > 100 else 0.3, 200) + 2 * (np.arange(200) < 2)
    frame = pd.DataFrame({"user": spell("u", users), "x": x, "y": draw(rng, effects[users] + x / 2 - 4)})
    chain = train(Dataset(frame[-day:], label="y", ignore="user"), init=fit(frame[:-day]))
    within = 0.15 if day > 100 else 0.4
    assert chain.predict_proba(frame)[:, 1].mean() == pytest.approx(frame.y.mean(), rel=within)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "modified_huber", "perceptron", "squared_error"])
def test_a_model_of_any_loss_may_lose_a_column_of_categories(loss):
    frame, _ = orders(3000, "categories")
    first = fit(frame[:2000], loss=loss)
    chain = train(Dataset(frame[2000:3000], label="y", ignore="depot"), init=first)
    assert not any(name.startswith("depot") for name in chain.weights()["name"].to_pylist())
    assert chain.evaluate(frame[3000:]).roc_auc > first.evaluate(frame[3000:]).roc_auc - 0.1


def test_a_day_on_which_a_namespace_has_one_feature_a_row_leaves_the_other_rows_margins(tmp_path):
    rng = np.random.default_rng(0)
    tags = [rng.choice(20, size, replace=False) for size in (*rng.integers(1, 5, 6000), *[1] * 50)]
    y = draw(rng, np.array([0.8 * len(own) - 2 + own.sum() / 30 for own in tags]))
    lines = [
        f"{2 * own - 1} |a x{rng.integers(5)} |t {' '.join(spell('t', some))}\n"
        for own, some in zip(y, tags, strict=True)
    ]
    (history := tmp_path / "history.vw").write_text("".join(lines[:6000]))
    (day := tmp_path / "day.vw").write_text("".join(lines[6000:]))
    first = train(history)
    np.testing.assert_allclose(
        train(day, init=first).decision_function(history), first.decision_function(history), atol=0.3
    )
