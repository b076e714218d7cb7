import dataclasses
import warnings

import numpy as np
import pyarrow as pa

from fastsgd import Dataset, Model, train

NEW_YEAR, DAY = 1_704_067_200, 86_400


def mixed(rows, seed, reach=1):
    rng = np.random.default_rng(seed)

    def gapped(values, kind=None):
        return pa.array(values, kind, mask=rng.random(rows) < 0.1)

    def times(zone):
        return gapped(
            NEW_YEAR + rng.integers(-400 * DAY * reach, 10 * DAY * reach, rows), pa.timestamp("s", zone)
        )

    return pa.table(
        {
            "list": pa.FixedSizeListArray.from_arrays(pa.array(rng.normal(size=2 * rows)), 2),
            "count": gapped(np.floor(reach * rng.lognormal(0, 2, rows)).astype(np.int64)),
            "age": gapped(reach * rng.normal(size=rows)),
            "flag": gapped(rng.random(rows) < 0.3),
            "born": times(None),
            "local": times("America/New_York"),
            "offset": times("+05:30"),
            "naive": times(None),
            "day": gapped(rng.integers(-300 * reach, 300 * reach, rows).astype(np.int32), pa.date32()),
            "clock": gapped(rng.integers(0, DAY, rows).astype(np.int32), pa.time32("s")),
            "site": gapped(rng.choice(["a", " b ", "Ko\u0308ln", "TRUE", "7.0"], rows)),
            "code": gapped(rng.integers(-2, 3, rows)),
            "note": gapped(rng.choice(["red hot, red", "big", "", "\u6771\u4eac"], rows)),
        }
    )


def scrambled(model):
    """With a weight of its own in every slot, so that any wrong hash shows."""
    linear, rng = model._fitted.linear, np.random.default_rng(0)
    linear = dataclasses.replace(linear, sparse=rng.normal(size=linear.sparse.shape))
    return Model(dataclasses.replace(model._fitted, linear=linear))


def trained(table, classes=2, roles=None, **settings):
    labels = np.arange(table.shape[0]) % classes
    with warnings.catch_warnings(action="ignore"):
        return scrambled(train(Dataset(table, labels, **roles or {}), epochs=1, alpha=1e-3, **settings))


EFFECTS = {
    "curves": ["age", "count"],
    "calendar": ["local", "offset", "naive", "day", "clock"],
    "hash_bits": 12,
}
