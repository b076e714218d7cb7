"""Rows to train on a day at a time, with new ones to judge by."""

import numpy as np
import pandas as pd

from fastsgd import Dataset, train
from tests.training.truths import draw, excess, spell

NEW = slice(-5000, None)


def orders(rows, kind="numbers", classes=2, seed=0):
    """The last rows, `NEW`, come on top of those asked for."""
    rng, rows = np.random.default_rng(seed), rows + 5000
    shape = () if classes == 2 else (classes,)
    numbers = rng.normal(size=(rows, 12)) + rng.normal(size=(rows, 1))  # They are correlated.
    truth = numbers @ rng.normal(0, 0.25, (12, *shape)) - 0.7
    frame = pd.DataFrame(numbers * np.geomspace(0.01, 100, 12) + 5).add_prefix("n")
    if kind == "categories":
        for name, levels in {"buyer": 1200, "depot": 25}.items():
            codes = (levels * rng.random(rows) ** 2).astype(int)
            frame[name], truth = spell(name, codes), truth + rng.normal(0, 0.5, (levels, *shape))[codes]
    return frame.assign(y=draw(rng, truth)), truth


def rare_ids(rows, levels):
    rng = np.random.default_rng(4)
    codes = rng.integers(levels, size=rows + 5000)
    truth = rng.normal(0, 1, levels)[codes]
    return pd.DataFrame({"user": spell("u", codes), "y": draw(rng, truth)}), truth


def fit(frame, **settings):
    if frame.y.dtype != bool and "init" not in settings:
        settings.setdefault("multiclass", "softmax")
    return train(Dataset(frame, label="y"), **settings)


def excess_of(model, frame, truth):
    return excess(truth[NEW], model.decision_function(frame[NEW].drop(columns="y")))
