"""Real embeddings and kernel features with a few rows of each class."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastsgd import Dataset, train


@pytest.fixture(scope="module")
def embeddings(real_data):
    folder = real_data / "embeddings/banking77"
    tables = (pq.read_table(folder / f"{name}.parquet") for name in ("train", "test"))
    return [(np.stack(table.drop("y")[0].to_numpy()) / 400, table["y"].to_numpy()) for table in tables]


def draw(embeddings, classes, each, seed):
    (X, y), (new_X, new_y), rng = *embeddings, np.random.default_rng(seed)
    chosen = rng.choice(np.unique(y), classes, replace=False)
    rows = np.concatenate([rng.choice(np.flatnonzero(y == own), each, replace=False) for own in chosen])
    rows, new = rng.permutation(rows), np.isin(new_y, chosen)
    return X[rows], y[rows], new_X[new], new_y[new]


def share_lost(X, y, new_X, new_y):
    """Of the gain of an exact fit to the unscaled numbers, whose penalty is about the best."""
    best = log_loss(new_y, LogisticRegression(C=300, max_iter=500).fit(X, y).predict_proba(new_X))
    found = log_loss(new_y, train(Dataset(X, y), multiclass="softmax").predict_proba(new_X))
    return (found - best) / (np.log(len(set(y))) - best)


@pytest.mark.parametrize(("classes", "each"), [(5, 8), (30, 3)])
def test_held_out_rows_that_are_right_by_luck_do_not_make_a_model_certain(embeddings, classes, each):
    assert max(share_lost(*draw(embeddings, classes, each, seed)) for seed in range(4)) < 0.07


def test_principal_components_do_as_well_as_the_numbers_that_they_came_from(embeddings):
    X, y, new_X, new_y = draw(embeddings, 30, 15, 0)
    components = PCA(256, svd_solver="full").fit(X)
    assert share_lost(components.transform(X), y, components.transform(new_X), new_y) < 0.02


def test_the_rows_of_a_small_class_are_not_all_taken_for_copies(real_data):
    letters = pd.read_csv(
        max((real_data / "letter").iterdir(), key=lambda path: path.stat().st_size), header=None
    )
    kernel = make_pipeline(StandardScaler(), Nystroem(random_state=0)).fit(letters.iloc[:1000, 1:])
    X, y = kernel.transform(letters.iloc[:4000, 1:]), letters[0].to_numpy(str)[:4000]
    assert share_lost(X[:1000], y[:1000], X[1000:], y[1000:]) < 0.03
