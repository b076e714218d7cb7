"""Hard little problems, and the objective written out plainly."""

import numpy as np
import pyarrow as pa
from scipy import sparse

from tests.solve.optimizers.reference import LOSS_FORMULAS


def draw(margins, seed=1):
    return (np.random.default_rng(seed).logistic(size=len(margins)) < margins).astype(int)


def excess(truth, margins):
    """The expected excess loss: 0 for the true margins, and 1 for a constant."""
    p = np.exp(-np.logaddexp(0, -np.asarray(truth, float)))

    def loss(m):
        return np.mean(p * np.logaddexp(0, -m) + (1 - p) * np.logaddexp(0, m))

    return (loss(margins) - loss(truth)) / (loss(np.log(p.mean() / (1 - p.mean()))) - loss(truth))


def correlated(rows, columns=20, condition=1e4, intercept=0.0, seed=0):
    rng = np.random.default_rng(seed)
    turn = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    z = rng.standard_normal((rows, columns), np.float32)
    X = z @ (np.geomspace(1, condition**-0.5, columns)[:, None] * turn).astype(np.float32)
    truth = z @ rng.normal(0, 2 / columns**0.5, columns) + intercept
    return X, draw(truth), truth


def ratings(rows, users=300, items=200, seed=0):
    """One user and one item a row, the items of very unequal popularity."""
    rng = np.random.default_rng(seed)
    indices = np.c_[rng.integers(0, users, rows), users + (rng.random(rows) ** 3 * items).astype(int)]
    X = sparse.csr_matrix(
        (np.ones(2 * rows), indices.ravel(), np.arange(rows + 1) * 2), (rows, users + items)
    )
    truth = X @ rng.normal(size=users + items)
    return X, draw(truth), truth


def ids(rows, spreads, levels=500, intercept=0.0, seed=0):
    """A column of categories for each spread of their true weights."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, levels, (len(spreads), rows))
    truth = intercept + sum(
        rng.normal(0, spread, levels)[own] for spread, own in zip(spreads, codes, strict=True)
    )
    table = pa.table({f"id{at}": pa.array(own).cast(pa.string()) for at, own in enumerate(codes)})
    return table, draw(truth), truth


def objective(X, y, coef, intercept, alpha, l1_ratio=0, loss="log_loss", factors=1, weights=None):
    penalty = np.sum(factors * (l1_ratio * np.abs(coef) + (1 - l1_ratio) / 2 * np.square(coef)))
    losses = LOSS_FORMULAS[loss][0](np.where(y > 0, 1, -1) * (X @ coef + intercept))
    return np.average(losses, weights=weights) + alpha * penalty
