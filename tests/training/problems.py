"""Small problems with a known answer."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def logistic(rows, width=6, intercept=-0.5, seed=0):
    """Features, labels drawn from a logistic model, and its margins. The model is the same for every seed."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, width), np.float32)
    margins = X @ (np.linspace(-3, 3, width) / np.sqrt(width)) + intercept
    return X, rng.random(rows) < 1 / (1 + np.exp(-margins)), margins


def blobs(rows):
    """Three classes that lines can nearly separate."""
    rng = np.random.default_rng(0)
    which = rng.integers(0, 3, rows)
    return (rng.normal(size=(rows, 3)) + 3 * np.eye(3)[which]).astype(np.float32), np.array(list("abc"))[
        which
    ]


def unread():
    """A source that fails the test if it is read."""
    raise AssertionError("the data was read")


def write_passing_ads(path, ads):
    """A log sorted by time, in which 4,000 ads are running at any moment. Every stretch of it shows new ones."""
    rng = np.random.default_rng(4)
    ad = np.arange(1_200_000) * ads // 1_200_000 + rng.integers(0, 4000, 1_200_000)
    table = pa.table({"ad": pa.array(ad).cast(pa.string()), "y": rng.random(len(ad)) < 0.3})
    pq.write_table(table, path, row_group_size=50_000)
    return len(np.unique(ad))
