"""Real embeddings with a few rows of each class, which any fit separates."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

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
    """Of the gain of an exact fit to the raw numbers, whose penalty is about the best."""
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
