"""The summary's line on curves and calendar effects appears where they help, and nowhere else."""

import numpy as np
import pyarrow as pa
import pytest

import fastsgd

ROWS = 20_000


def summary(margin_of, **settings):
    rng = np.random.default_rng(0)
    amount, age, hours = rng.lognormal(0, 1, ROWS), rng.normal(size=ROWS), rng.integers(0, 24 * 28, ROWS)
    at = np.datetime64("2024-03-01T00", "s") + hours.astype("timedelta64[h]")
    y = rng.logistic(size=ROWS) < margin_of(amount, age, hours % 24)
    table = pa.table({"amount": amount, "age": age, "at": at, "y": y})
    return repr(fastsgd.train(fastsgd.Dataset(table, label="y"), **settings))


@pytest.mark.parametrize(
    ("margin_of", "setting", "column"),
    [
        (lambda amount, age, hour: amount / 4 + age**2 - 1, "curves", "age"),
        (lambda amount, age, hour: age + 2 * (hour < 6), "calendar", "at"),
    ],
)
def test_the_setting_that_would_help_is_named_until_it_is_given(margin_of, setting, column):
    hint = summary(margin_of).partition("Hint")[2]
    assert setting in hint
    assert f'"{column}"' in hint or f"'{column}'" in hint
    assert "Hint" not in summary(margin_of, **{setting: "auto"})


@pytest.mark.parametrize("strength", [0, 0.2, 5])
def test_a_linear_truth_gets_no_hint(strength):
    assert "Hint" not in summary(lambda amount, age, hour: strength * (age + amount / 2 - 1))
