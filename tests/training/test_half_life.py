"""`half_life` forgets the earlier rows at a stated pace."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from fastsgd import (
    Dataset,
    SettingError,
    SGDClassifier,
    load,
    train,
    tune,
)
from tests.training.days import fit
from tests.training.problems import unread
from tests.training.truths import draw, spell

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")


def drifted(kind, classes):
    """Four levels whose effects change after 6,000 of 9,000 rows, as a frame and as a design matrix."""
    rng = np.random.default_rng(5)
    shape = () if classes == 2 else (classes,)
    level = rng.integers(0, 4, 9000)
    design = np.eye(4)[level] if kind == "category" else rng.normal(size=(9000, 4))
    old, new = rng.normal(0, 0.5, (2, 4, *shape))
    y = draw(rng, np.concatenate([design[:6000] @ old, design[6000:] @ new]))
    frame = pd.DataFrame({"level": spell("l", level)} if kind == "category" else design).add_prefix("x")
    return frame.assign(y=y), design


@pytest.mark.parametrize(
    ("kind", "classes", "half_life"),
    [
        *itertools.product(["numbers", "category"], [2], [None, 3000, 50]),
        ("numbers", 3, None),
        ("numbers", 3, 1000),
    ],
)
def test_a_half_life_is_a_weight_on_the_earlier_rows(kind, classes, half_life):
    frame, design = drifted(kind, classes)
    weights = np.where(np.arange(9000) < 6000, 0.5 ** (3000 / (half_life or np.inf)), 1)
    exact = LogisticRegression(C=100).fit(design, frame.y, sample_weight=weights).predict_proba(design[:200])
    model = fit(frame[6000:], init=fit(frame[:6000]), half_life=half_life)
    found = model.predict_proba(frame[:200])
    assert np.abs(found - (exact if found.ndim > 1 else exact[:, 1])).mean() < 0.015


def test_a_half_life_without_init_changes_nothing_and_is_kept_until_given_again(tmp_path):
    frame, _ = drifted("numbers", 2)
    plain, history, day = fit(frame[:6000]), frame[:6000], frame[6000:]
    fit(history, half_life=700).save(tmp_path / "model.fsgd")
    first = load(tmp_path / "model.fsgd")
    np.testing.assert_array_equal(first.coef, plain.coef)
    second = fit(day, init=first)
    np.testing.assert_allclose(second.coef, fit(day, init=plain, half_life=700).coef, atol=1e-6)
    assert second.settings["half_life"] == 700
    assert fit(day, init=second, half_life=9000).settings["half_life"] == 9000


@pytest.mark.parametrize("half_life", [0, -250, float("nan"), "a week", True, [100]], ids=str)
def test_a_half_life_that_is_no_positive_number_is_refused_before_any_reading(half_life):
    with pytest.raises(SettingError, match="half_life"):
        train(Dataset(unread), half_life=half_life)
    with pytest.raises(SettingError, match="half_life"):
        tune(Dataset(unread), {"alpha": [0.1]}, validation=0.2, half_life=half_life)
    with pytest.raises(ValueError, match="half_life"):
        SGDClassifier(half_life=half_life).fit([[0.0], [1.0]], [0, 1])
